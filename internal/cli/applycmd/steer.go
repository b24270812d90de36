package applycmd

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/migrate"
)

// Pause returns instep pause.
func Pause(env *command.Env) *cobra.Command {
	return steerCommand{
		name:  "pause",
		short: "Stop an apply's copying until resume",
		long: "A paused apply keeps following writes, but does not copy, check or swap. " +
			"The pause is stored on the server, so it outlives a restart.",
		steer: migrate.Pause,
	}.build(env)
}

// Resume returns instep resume.
func Resume(env *command.Env) *cobra.Command {
	return steerCommand{
		name:  "resume",
		short: "Let a paused apply go on",
		long:  "Resume ends a pause. To restart an apply that has exited, run its command again.",
		steer: migrate.Resume,
	}.build(env)
}

// Cutover returns instep cutover.
func Cutover(env *command.Env) *cobra.Command {
	return steerCommand{
		name:  "cutover",
		short: "Let an apply that was started with --hold swap",
		long:  "If the apply is ready, cutover waits for the swap and reports it. Otherwise the apply swaps as soon as it is.",
		steer: migrate.Cutover,
	}.build(env)
}

// Abort returns instep abort.
func Abort(env *command.Env) *cobra.Command {
	var opts migrate.Options
	tell := func(e migrate.Event) {
		if e.Message != "" {
			fmt.Fprintln(env.Stderr, e.Message)
		}
	}
	cmd := steerCommand{
		name:  "abort",
		short: "End an apply and remove its shadow table",
		long:  "Abort works whether or not the apply's process is still running. Statements that had already finished stay applied.",
		steer: func(ctx context.Context, db migrate.Database, table string) (string, error) {
			if err := checkLockFlags(opts); err != nil {
				return "", err
			}
			return migrate.Abort(ctx, db, table, opts, tell)
		},
	}.build(env)
	registerLockFlags(cmd.Flags(), &opts)
	return cmd
}

// steerCommand acts on an apply through its journal, so it works from any machine.
type steerCommand struct {
	name, short, long string
	// steer returns a sentence for the user.
	steer func(ctx context.Context, db migrate.Database, table string) (string, error)
}

type steerReport struct {
	Message string `json:"message"`
}

func (c steerCommand) build(env *command.Env) *cobra.Command {
	return &cobra.Command{
		Use:     c.name + " TARGET [TABLE]",
		Short:   c.short,
		Long:    c.long + " Name the table if several applies are in progress.",
		Example: "  instep " + c.name + " mysql://root@db1/shop orders",
		Args:    command.TargetThen(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), env, args) },
	}
}

func (c steerCommand) run(ctx context.Context, env *command.Env, args []string) error {
	db, err := env.Connect(ctx, args[0])
	if err != nil {
		return err
	}
	defer db.Close()
	table := ""
	if len(args) > 1 {
		table = args[1]
	}
	message, err := c.steer(ctx, db, table)
	if err != nil {
		return err
	}
	if env.JSON {
		env.Stdout.JSON(steerReport{message})
	} else {
		fmt.Fprintln(env.Stdout, message)
	}
	return nil
}
