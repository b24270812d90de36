package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"instep/internal/migrate"
)

type steerReport struct {
	Message string `json:"message"`
}

// steerCommands are the commands that act on an apply from anywhere.
func (a *app) steerCommands() []*cobra.Command {
	var opts migrate.Options
	abort := a.steerCommand("abort", "End an apply and remove its shadow table",
		"Abort works whether or not the apply's process is still running. Statements that\nhad already finished stay applied.",
		func(ctx context.Context, db migrate.Database, table string) (string, error) {
			if err := checkLockFlags(opts); err != nil {
				return "", err
			}
			return migrate.Abort(ctx, db, table, opts, func(e migrate.Event) {
				if e.Message != "" {
					fmt.Fprintln(a.stderr, e.Message)
				}
			})
		})
	registerLockFlags(abort.Flags(), &opts)
	return []*cobra.Command{
		abort,
		a.steerCommand("cutover", "Let an apply that was started with --hold swap",
			"If the apply is ready, cutover waits for the swap and reports it. Otherwise the\napply swaps as soon as it is.", migrate.Cutover),
		a.steerCommand("pause", "Stop an apply's copying until resume",
			"A paused apply keeps following writes, but does not copy, check or swap. The pause\nis stored on the server, so it outlives a restart.", migrate.Pause),
		a.steerCommand("resume", "Let a paused apply go on", "Resume ends a pause. To restart an apply that has exited, run its command again.", migrate.Resume),
	}
}

func (a *app) steerCommand(name, short, long string, steer func(context.Context, migrate.Database, string) (string, error)) *cobra.Command {
	return &cobra.Command{
		Use:     name + " TARGET [TABLE]",
		Short:   short,
		Long:    long + " Name the table if several applies are in progress.",
		Example: "  instep " + name + " mysql://root@db1/shop orders",
		Args:    targetThen(1),
		RunE: a.onTarget(func(ctx context.Context, db migrate.Database, args []string) error {
			table := ""
			if len(args) > 0 {
				table = args[0]
			}
			message, err := steer(ctx, db, table)
			switch {
			case err != nil:
				return err
			case a.json:
				printJSON(a.stdout, steerReport{message})
			default:
				fmt.Fprintln(a.stdout, message)
			}
			return nil
		}),
	}
}
