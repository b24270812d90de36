package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/spf13/cobra"

	"instep/internal/lake"
	lakeinput "instep/internal/lake/input"
	"instep/internal/schema"
)

type appendReport struct {
	Table    string `json:"table"`
	Rows     int64  `json:"rows"`
	Snapshot int64  `json:"snapshot"`
	Version  int    `json:"version"`
}

func (a *lakeApp) appendCommand() *cobra.Command {
	var expect int
	cmd := &cobra.Command{
		Use:   "append LAKE TABLE [FILE...]",
		Short: "Add rows from JSON Lines or Parquet to a table that no pipeline feeds",
		Long: "Append commits all rows or none. Without a file it reads standard input. In a table\n" +
			"that has a key, a row replaces the one with its key.",
		Example: "  instep lake append ./lake app.events monday.jsonl tuesday.parquet",
		Args:    lakeThen(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, paths := cmd.Context(), args[2:]
			if len(paths) == 0 {
				paths = []string{"-"}
				if isTerminal(a.stdin) {
					return usageError{errors.New("no rows were given: name a file, or pipe them in")}
				}
			}
			return a.onLake(ctx, args[0], writing, func(l *lake.Lake) error {
				return a.appendTo(ctx, l, args[1], func(s *lake.Schema, each func([]schema.Value) error) (err error) {
					if cmd.Flags().Changed("expect") && s.Version != expect {
						return lake.Mismatch{Expected: expect, Current: s}
					}
					for i := 0; err == nil && i < len(paths); i++ {
						err = a.readRows(ctx, paths[i], s, each)
					}
					if err != nil {
						return fmt.Errorf("%w\n  nothing was committed", err)
					}
					return nil
				})
			})
		},
	}
	cmd.Flags().IntVar(&expect, "expect", 0, "refuse unless the schema is at this `version`")
	return cmd
}

func (a *lakeApp) readRows(ctx context.Context, path string, s *lake.Schema, each func([]schema.Value) error) error {
	if path == "-" {
		return lakeinput.Read(ctx, "stdin", a.stdin, s, each)
	}
	file, err := os.Open(path)
	if err != nil {
		return usageError{err}
	}
	defer file.Close()
	return lakeinput.Read(ctx, path, file, s, each)
}

func (a *lakeApp) appendTo(ctx context.Context, l *lake.Lake, table string, rows lake.Rows) error {
	name, err := tableName(ctx, l, table)
	if err != nil {
		return err
	}
	added, t, err := l.Append(ctx, name, rows)
	if errors.Is(err, lake.ErrNoTable) {
		return fmt.Errorf("%w\n  instep lake evolve --expect 0 makes one", err)
	} else if err != nil {
		return fmt.Errorf("cannot append to %s: %w", name, err)
	}
	if a.json {
		printJSON(a.stdout, appendReport{name.String(), added, t.Current().ID, t.Schema().Version})
	} else {
		fmt.Fprintf(a.stdout, "appended %s to %s, which is at snapshot %d\n", count(int(added), "row"), name, t.Current().ID)
	}
	// To fail now would have a script append the rows again.
	if err := t.Maintain(ctx); err != nil {
		fmt.Fprintf(a.stderr, "the rows are committed, but %s could not be compacted: %v\n", name, err)
	}
	return nil
}
