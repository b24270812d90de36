// Package applycmd has the commands that change a schema: plan and apply, and those that steer an apply from elsewhere.
package applycmd

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/metrics"
	"instep/internal/migrate"
)

type applyCommand struct {
	env    *command.Env
	flags  changeFlags
	listen string
}

// Apply returns instep apply.
func Apply(env *command.Env) *cobra.Command {
	c := &applyCommand{env: env}
	cmd := &cobra.Command{
		Use:   "apply TARGET [FILE...|DIR] [-e SQL]",
		Short: "Run schema changes online; the same command resumes an interrupted run",
		Long: `Apply runs each statement once. An ALTER that the server can do in a moment is
sent to it; any other is done on a shadow table, which is checked against the
original and swapped in with its triggers and foreign keys.

The SQL comes from files, from -e, or from standard input (-). With none of
these on a terminal, $EDITOR opens. On a terminal apply shows its plan and asks once.

Given a folder of golang-migrate, goose, dbmate, sql-migrate, Flyway, Prisma or
Drizzle, it runs the files that have not run, and keeps that tool's own history
table up to date. A down part never runs.`,
		Example: `  instep apply mysql://root@db1/shop -e 'ALTER TABLE orders MODIFY total DECIMAL(12,2)'
  instep apply 'root:secret@(db1)/shop' change.sql --replica mysql://monitor@db2 --max-lag 5s
  instep apply production change.sql --hold     # then, from anywhere: instep cutover production`,
		Args: command.TargetThen(-1),
		RunE: c.run,
	}
	c.flags.register(cmd.Flags())
	metrics.RegisterListen(cmd, &c.listen)
	return cmd
}

func (c *applyCommand) run(cmd *cobra.Command, args []string) error {
	change, err := readChange(c.env, cmd, &c.flags, args)
	if err != nil {
		return err
	}
	progress := newReporter(c.env)
	stop, err := metrics.Serve(cmd.Context(), c.listen, metrics.OfApply(progress.latest), nil)
	if err != nil {
		return err
	}
	defer stop()
	user := &observer{env: c.env, progress: progress, pipeline: change.pipeline, ask: !c.flags.yes, piped: change.sql.piped}
	result, err := change.apply(cmd.Context(), user)
	progress.close()
	if err != nil {
		change.sql.keep(c.env.Stderr)
		return err
	}
	change.sql.discard()
	if c.env.JSON {
		c.env.Stdout.JSON(migrate.Event{Time: time.Now(), Progress: migrate.Progress{Phase: migrate.Done}, Message: result})
	} else {
		fmt.Fprintln(c.env.Stdout, result)
	}
	return nil
}
