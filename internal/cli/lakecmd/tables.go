package lakecmd

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/lake"
	"instep/internal/lake/metadata"
	"instep/internal/schema"
	"instep/internal/words"
)

// tableState is what a table holds in one snapshot.
type tableState struct {
	Snapshot int64     `json:"snapshot"`
	Time     time.Time `json:"time,omitzero"`
	Version  int       `json:"version"`
	Rows     int64     `json:"rows"`
	Files    int64     `json:"files"`
	Size     int64     `json:"bytes"`
	Position string    `json:"position,omitempty"`
}

func stateOf(s metadata.Snapshot) tableState {
	return tableState{s.ID, s.Time(), s.Version, s.Rows(), s.Files(), s.Size(), s.Position()}
}

// cells gives the columns from VERSION to the time.
func (s tableState) cells() []string {
	return []string{strconv.Itoa(s.Version), words.Number(s.Rows), words.Number(s.Files), render.Size(s.Size), s.Time.Format(snapshotTime)}
}

type tableReport struct {
	Name        string    `json:"name"`
	Location    string    `json:"metadata_location"`
	Owner       string    `json:"owner,omitempty"`
	Error       string    `json:"error,omitempty"`
	DroppedFrom string    `json:"dropped_from,omitempty"`
	DroppedAt   time.Time `json:"dropped_at,omitzero"`
	tableState            // flattened in JSON
}

type tablesCommand struct {
	env     *command.Env
	lakes   *opener
	dropped bool
}

func newTables(env *command.Env, lakes *opener) *cobra.Command {
	c := &tablesCommand{env: env, lakes: lakes}
	cmd := &cobra.Command{
		Use:   "tables LAKE",
		Short: "List the tables",
		Long:  "With --json it also gives each table's metadata_location, which other engines read it by.",
		Args:  lakeThen(0, 0),
		RunE:  c.run,
	}
	cmd.Flags().BoolVar(&c.dropped, "dropped", false, "list the tables that their source has dropped, in place of the others")
	return cmd
}

func (c *tablesCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	l, err := c.lakes.open(ctx, args[0], reading)
	if err != nil {
		return err
	}
	defer l.Close()
	tables, err := l.Tables(ctx)
	if err != nil {
		return err
	}
	reports := []tableReport{}
	for _, t := range tables {
		if isDropped := t.Name.Schema == schema.DroppedSchema; isDropped != c.dropped {
			continue
		}
		if t.Err != nil {
			fmt.Fprintln(c.env.Stderr, t.Err)
		}
		reports = append(reports, reportOf(t))
	}
	if c.env.JSON {
		c.env.Stdout.JSON(reports)
	} else {
		printTables(c.env.Stdout, reports)
	}
	return nil
}

func reportOf(t *lake.Table) tableReport {
	report := tableReport{Name: t.Name.String(), Location: t.Location, Owner: t.Owner()}
	if t.Err != nil {
		report.Error = t.Err.Error()
	} else {
		report.tableState = stateOf(t.Current())
	}
	if d, ok := t.Dropped(); ok {
		report.DroppedFrom = d.Name.String()
		report.DroppedAt = d.At
	}
	return report
}

func printTables(out *render.Output, reports []tableReport) {
	var rows [][]string
	for _, t := range reports {
		state := t.cells()
		if t.Error != "" {
			state = slices.Repeat([]string{"?"}, len(state))
		}
		rows = append(rows, slices.Concat([]string{t.Name}, state, []string{t.Owner}))
	}
	out.Table([]string{"TABLE", "VERSION", "ROWS", "FILES", "SIZE", "CHANGED", "FED BY"}, rows)
}
