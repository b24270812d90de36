package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/config"
	"instep/internal/migrate"
)

func (a *app) applyCommand() *cobra.Command {
	var flags changeFlags
	var listen string
	cmd := &cobra.Command{
		Use:   "apply TARGET [FILE...|DIR] [-e SQL]",
		Short: "Run schema changes online; the same command resumes an interrupted run",
		Long: `Apply runs each statement once. An ALTER that the server can do in a moment is
sent to it; any other is done on a shadow table, which is checked against the
original and swapped in with its triggers and foreign keys.

The SQL comes from files, from -e, or from standard input (-). With none of
these on a terminal, $EDITOR opens. On a terminal apply shows its plan and asks once.

Given a folder of golang-migrate's, goose's, dbmate's or Flyway's files, it runs
those that have not run, in the order of their versions. A down part never runs.`,
		Example: `  instep apply mysql://root@db1/shop -e 'ALTER TABLE orders MODIFY total DECIMAL(12,2)'
  instep apply 'root:secret@(db1)/shop' change.sql --replica mysql://monitor@db2 --max-lag 5s
  instep apply production change.sql --hold     # then, from anywhere: instep cutover production`,
		Args: targetThen(-1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.readChange(cmd, &flags, args)
			if err != nil {
				return err
			}
			o := &observer{app: a, reporter: a.newReporter(), ask: !flags.yes, piped: c.piped, pipeline: c.pipeline}
			stop, err := serveMetrics(cmd.Context(), listen, o.metrics(), nil)
			if err != nil {
				return err
			}
			defer stop()
			result, err := c.apply(cmd.Context(), o)
			o.close()
			if err != nil {
				c.keep(a.stderr)
				return err
			}
			c.discard()
			if a.json {
				printJSON(a.stdout, migrate.Event{Time: time.Now(), Progress: migrate.Progress{Phase: migrate.Done}, Message: result})
			} else {
				fmt.Fprintln(a.stdout, result)
			}
			return nil
		},
	}
	flags.register(cmd)
	registerListen(cmd, &listen)
	return cmd
}

// observer implements migrate.Observer.
type observer struct {
	*app
	*reporter
	pipeline   *config.Pipeline
	ask, piped bool
}

func (o *observer) Confirm(ctx context.Context, plan *migrate.Plan) error {
	keyboard := o.stdin
	if o.piped && isTerminal(o.stderr) {
		if tty, err := os.Open("/dev/tty"); err == nil {
			defer tty.Close()
			keyboard = tty
		}
	}
	if !isTerminal(keyboard) || !isTerminal(o.stderr) {
		return nil
	}
	printPlan(o.stderr, plan, o.pipeline)
	if !o.ask {
		fmt.Fprintln(o.stderr)
		return nil
	}
	fmt.Fprint(o.stderr, "\nApply? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(keyboard).ReadString('\n') // the end of input is a no
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("not confirmed; nothing was changed")
		}
		return nil
	}
}
