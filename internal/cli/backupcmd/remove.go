package backupcmd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/clickhouse/backup/store"
)

func newDelete(env *command.Env) *cobra.Command {
	return &cobra.Command{
		Use:     "delete STORE NAME",
		Short:   "Remove a backup, and the parts that no other needs",
		Example: "  instep backup delete /backups monday",
		Args:    argsAsInUse,
		RunE: func(cmd *cobra.Command, args []string) error {
			st, name, err := openStore(args)
			if err != nil {
				return err
			}
			removal, err := st.Delete(cmd.Context(), name)
			if err != nil {
				return err
			}
			printRemoval(env, removal)
			return nil
		},
	}
}

type pruneCommand struct {
	env  *command.Env
	opts store.PruneOptions
}

func newPrune(env *command.Env) *cobra.Command {
	c := &pruneCommand{env: env}
	cmd := &cobra.Command{
		Use:   "prune STORE",
		Short: "Remove all but the newest backups of each database",
		Long: `Prune removes a backup once each of its databases is in --keep newer ones that hold at
least as much of it. It is safe beside a running create, and also removes a backup that
has been incomplete for a day.`,
		Example: "  instep backup prune /backups --keep 7",
		Args:    argsAsInUse,
		RunE:    c.run,
	}
	cmd.Flags().IntVar(&c.opts.Keep, "keep", 0, "how many backups of each database stay")
	cmd.Flags().BoolVar(&c.opts.DryRun, "dry-run", false, "say what would be removed, and change nothing")
	return cmd
}

func (c *pruneCommand) run(cmd *cobra.Command, args []string) error {
	st, _, err := openStore(args)
	if err != nil {
		return err
	}
	if c.opts.Keep < 1 {
		return command.Usagef("--keep must say how many backups stay: 1 or more")
	}
	removal, err := st.Prune(cmd.Context(), c.opts)
	if err != nil {
		return err
	}
	printRemoval(c.env, removal)
	return nil
}

func printRemoval(env *command.Env, removal store.Removal) {
	names := cmp.Or(strings.Join(removal.Backups, ", "), "no backup")
	switch {
	case env.JSON:
		env.Stdout.JSON(removal)
	case removal.DryRun:
		fmt.Fprintf(env.Stdout, "would remove %s; would free %s\n", names, render.Size(removal.Freed))
	default:
		fmt.Fprintf(env.Stdout, "removed %s; freed %s\n", names, render.Size(removal.Freed))
	}
}
