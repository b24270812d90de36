package lakecmd

import (
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/lake/metadata"
)

type snapshotReport struct {
	tableState                // flattened in JSON
	Cause      metadata.Cause `json:"cause"`
}

type historyCommand struct {
	env   *command.Env
	lakes *opener
}

func newHistory(env *command.Env, lakes *opener) *cobra.Command {
	c := &historyCommand{env: env, lakes: lakes}
	return &cobra.Command{
		Use:   "history LAKE TABLE",
		Short: "List the snapshots that scan --as-of can read",
		Args:  lakeThen(1, 1),
		RunE:  c.run,
	}
}

func (c *historyCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	l, err := c.lakes.open(ctx, args[0], reading)
	if err != nil {
		return err
	}
	defer l.Close()
	t, err := lastTableNamed(ctx, l, args[1], c.env.Stderr)
	if err != nil {
		return err
	}
	var reports []snapshotReport
	for _, s := range t.Snapshots() {
		reports = append(reports, snapshotReport{stateOf(s), s.Cause()})
	}
	if c.env.JSON {
		c.env.Stdout.JSON(reports)
		return nil
	}
	var rows [][]string
	for _, s := range reports {
		rows = append(rows, slices.Concat([]string{strconv.FormatInt(s.Snapshot, 10), string(s.Cause)}, s.cells(), []string{s.Position}))
	}
	c.env.Stdout.Table([]string{"SNAPSHOT", "CAUSE", "VERSION", "ROWS", "FILES", "SIZE", "TIME", "POSITION"}, rows)
	return nil
}
