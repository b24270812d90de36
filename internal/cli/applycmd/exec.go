package applycmd

import (
	"context"
	"errors"
	"os/exec"
	"slices"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/metrics"
	"instep/internal/cli/render"
	"instep/internal/migrate"
	"instep/internal/migrate/framework"
)

type execCommand struct {
	env    *command.Env
	flags  changeFlags
	listen string
}

// Exec returns instep exec.
func Exec(env *command.Env) *cobra.Command {
	c := &execCommand{env: env}
	cmd := &cobra.Command{
		Use:   "exec TARGET [flags] -- COMMAND...",
		Short: "Run a framework's own migrate command, with its schema changes made online",
		Long: `Exec runs a command whose DATABASE_URL, and whose PG* or MYSQL_* variables, lead to a
port of instep's on this machine. Most statements pass through to the server. Those
that would keep a large table locked are done as apply does them.

The command must read one of those variables. Signals reach it, and exec exits with
its status. After an interruption, the same command carries on. With --json the
events go to standard error.`,
		Example: `  instep exec $DATABASE_URL -- python manage.py migrate
  instep exec production --hold -- bin/rails db:migrate`,
		Args: targetThenCommand,
		RunE: c.run,
	}
	c.flags.registerMethods(cmd.Flags())
	metrics.RegisterListen(cmd, &c.listen)
	return cmd
}

func targetThenCommand(cmd *cobra.Command, args []string) error {
	if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
		return errors.New("a target is needed, then --, then the command, as in: instep exec $DATABASE_URL -- python manage.py migrate")
	}
	return nil
}

func (c *execCommand) run(cmd *cobra.Command, args []string) error {
	env := c.env
	child := framework.Command{Args: args[1:], Stdin: env.Stdin, Stdout: env.Stdout.Unfiltered(), Stderr: env.Stderr.Unfiltered()}
	env.Stdout = env.Stderr // the child owns standard output

	opts, err := c.flags.options(env, cmd.Flags())
	if err != nil {
		return err
	}
	pipeline, open, err := env.Target(args[0])
	if err != nil {
		return err
	}
	openProxy, err := pipeline.Proxy()
	if err != nil {
		return command.Usage(err)
	}
	if _, err := exec.LookPath(child.Args[0]); err != nil {
		return command.Usagef("cannot run %s: %w", child.Name(), errors.Unwrap(err))
	}
	// The child writes to the same terminal, and would tear a bar.
	progress := &reporter{env: env, display: render.NewDisplay(env.Stderr, false)}
	stop, err := metrics.Serve(cmd.Context(), c.listen, metrics.OfApply(progress.latest), nil)
	if err != nil {
		return err
	}
	defer stop()
	status, err := framework.Run(cmd.Context(), child, openProxy, framework.Setup{Open: open, Options: opts, Observer: unasking{env, progress}})
	progress.close()
	return command.WithStatus(status, err)
}

// unasking is the observer of exec. The keyboard is the child's, so it asks nothing.
type unasking struct {
	env      *command.Env
	progress *reporter
}

func (u unasking) Observe(e migrate.Event) { u.progress.observe(e) }

// Confirm shows the steps that take time or hold the application up. The framework has listed the rest.
func (u unasking) Confirm(_ context.Context, plan *migrate.Plan) error {
	brief := []migrate.Method{migrate.AsWritten, migrate.Instant, migrate.Metadata}
	for _, step := range plan.Steps {
		if !u.env.JSON && (step.Blocking || !slices.Contains(brief, step.Method)) {
			printStep(u.env.Stderr, step, false)
		}
	}
	return nil
}
