package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/lake"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

// snapshotTime is a layout that --as-of reads back exactly.
const snapshotTime = "2006-01-02T15:04:05.000Z07:00"

func (a *app) printColumns(rows [][]string) {
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		row[len(row)-1] = cmp.Or(row[len(row)-1], "-")
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // there is nowhere left to report a closed output
}

// lakeState is what a table holds in one snapshot.
type lakeState struct {
	Snapshot int64     `json:"snapshot"`
	Time     time.Time `json:"time,omitzero"`
	Version  int       `json:"version"`
	Rows     int64     `json:"rows"`
	Files    int64     `json:"files"`
	Size     int64     `json:"bytes"`
	Position string    `json:"position,omitempty"`
}

func stateOf(s lake.Snapshot) lakeState {
	return lakeState{s.ID, s.Time(), s.Version, s.Rows(), s.Files(), s.Size(), s.Position()}
}

func (s lakeState) columns() []string {
	return []string{strconv.Itoa(s.Version), grouped(s.Rows), grouped(s.Files), byteSize(s.Size).String(), s.Time.Format(snapshotTime)}
}

type lakeTable struct {
	Name        string    `json:"name"`
	Location    string    `json:"metadata_location"`
	Owner       string    `json:"owner,omitempty"`
	Error       string    `json:"error,omitempty"`
	DroppedFrom string    `json:"dropped_from,omitempty"`
	DroppedAt   time.Time `json:"dropped_at,omitzero"`
	lakeState
}

func (a *lakeApp) tablesCommand() *cobra.Command {
	var dropped bool
	cmd := &cobra.Command{
		Use:   "tables LAKE",
		Short: "List the tables",
		Long:  "With --json it also gives each table's metadata_location, which other engines read it by.",
		Args:  lakeThen(0, 0),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.onLake(cmd.Context(), args[0], reading, func(l *lake.Lake) error {
				tables, err := l.Tables(cmd.Context())
				if err != nil {
					return err
				}
				a.printTables(slices.DeleteFunc(tables, func(t *lake.Table) bool { return (t.Name.Schema == schema.DroppedSchema) != dropped }))
				return nil
			})
		},
	}
	cmd.Flags().BoolVar(&dropped, "dropped", false, "list the tables that their source has dropped, in place of the others")
	return cmd
}

func (a *lakeApp) printTables(tables []*lake.Table) {
	report, rows := []lakeTable{}, [][]string{{"TABLE", "VERSION", "ROWS", "FILES", "SIZE", "CHANGED", "FED BY"}}
	for _, t := range tables {
		entry, row := lakeTable{Name: t.Name.String(), Location: t.Location, Owner: t.Owner()}, []string{"?", "?", "?", "?", "?"}
		if t.Err != nil {
			entry.Error = t.Err.Error()
			fmt.Fprintln(a.stderr, entry.Error)
		} else {
			entry.lakeState = stateOf(t.Current())
			row = entry.columns()
		}
		if d, ok := t.Dropped(); ok {
			entry.DroppedFrom = d.Name.String()
			entry.DroppedAt = d.At
		}
		report, rows = append(report, entry), append(rows, append(append([]string{entry.Name}, row...), entry.Owner))
	}
	if a.json {
		printJSON(a.stdout, report)
	} else {
		a.printColumns(rows)
	}
}

type lakeSnapshot struct {
	lakeState
	Cause lake.Cause `json:"cause"`
}

func (a *lakeApp) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "history LAKE TABLE",
		Short: "List the snapshots that scan --as-of can read",
		Args:  lakeThen(1, 1),
		RunE: a.onTable(func(_ context.Context, t *lake.Table) error {
			var report []lakeSnapshot
			rows := [][]string{{"SNAPSHOT", "CAUSE", "VERSION", "ROWS", "FILES", "SIZE", "TIME", "POSITION"}}
			for _, s := range t.Snapshots() {
				report = append(report, lakeSnapshot{stateOf(s), s.Cause()})
				rows = append(rows, append(append([]string{strconv.FormatInt(s.ID, 10), string(s.Cause())}, stateOf(s).columns()...), s.Position()))
			}
			if a.json {
				printJSON(a.stdout, report)
			} else {
				a.printColumns(rows)
			}
			return nil
		}),
	}
}

type lakeSchema struct {
	Version int          `json:"version"`
	Time    time.Time    `json:"time"`
	Columns []lakeColumn `json:"columns"`
	Key     []string     `json:"key"`
	Changes []string     `json:"changes"`
}

type lakeColumn struct {
	Name    string `json:"name"`
	Type    string `json:"type"`
	NotNull bool   `json:"not_null"`
	Field   int    `json:"field_id"`
}

func schemaOf(s *lake.Schema) lakeSchema {
	described := lakeSchema{Version: s.Version, Time: s.Time, Key: s.KeyNames(), Changes: []string{}}
	for _, c := range s.Columns {
		described.Columns = append(described.Columns, lakeColumn{c.Name, values.TypeName(c.Type), c.NotNull, c.Field})
	}
	return described
}

func (a *lakeApp) schemasCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schemas LAKE TABLE",
		Short: "List the versions of a table's schema, and what changed between them",
		Args:  lakeThen(1, 1),
		RunE: a.onTable(func(_ context.Context, t *lake.Table) error {
			var report []lakeSchema
			for i, s := range t.Schemas {
				report = append(report, schemaOf(s))
				if i > 0 {
					report[i].Changes = s.Changes(t.Schemas[i-1])
				}
			}
			if a.json {
				printJSON(a.stdout, report)
				return nil
			}
			for i, s := range report {
				fmt.Fprintf(a.stdout, "version %d, %s: %s\n", s.Version, s.Time.Format(snapshotTime), t.Schemas[i])
				for _, change := range s.Changes {
					fmt.Fprintln(a.stdout, "  "+change)
				}
			}
			return nil
		}),
	}
}
