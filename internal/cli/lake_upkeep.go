package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/config"
	"instep/internal/lake"
	"instep/internal/schema"
)

// updateEach runs a change on the table that the arguments name, or on all of instep's. One that fails
// does not stop the others.
func (a *lakeApp) updateEach(ctx context.Context, args []string, change func(*lake.Writer) error) error {
	return a.onLake(ctx, args[0], writing, func(l *lake.Lake) error {
		names, err := chosenTables(ctx, l, args[1:])
		for _, name := range names {
			err = errors.Join(err, l.Update(ctx, name, change))
		}
		return err
	})
}

func chosenTables(ctx context.Context, l *lake.Lake, args []string) (names []schema.Name, err error) {
	if len(args) > 0 {
		name, err := tableName(ctx, l, args[0])
		if err != nil {
			return nil, err
		}
		return []schema.Name{name}, nil
	}
	tables, err := l.Tables(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		if !t.Foreign() {
			names = append(names, t.Name)
		}
	}
	return names, nil
}

type compactReport struct {
	Table       string `json:"table"`
	FilesBefore int64  `json:"files_before"`
	FilesAfter  int64  `json:"files_after"`
}

func (a *lakeApp) compactCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "compact LAKE [TABLE]",
		Short: "Merge small files, and write those with deleted rows again",
		Long:  "Run and append compact as they go. This does all of it now.",
		Args:  lakeThen(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, reports := cmd.Context(), []compactReport{}
			err := a.updateEach(ctx, args, func(w *lake.Writer) error {
				before := w.Current().Files()
				if err := w.Compact(ctx); err != nil {
					return err
				}
				if err := w.CommitAlone(ctx, w.Name, lake.Fence{}); err != nil {
					return err
				}
				reports = append(reports, compactReport{w.Name.String(), before, w.Current().Files()})
				if !a.json {
					fmt.Fprintf(a.stdout, "%s had %s, and has %d\n", w.Name, count(int(before), "file"), w.Current().Files())
				}
				return nil
			})
			if a.json && err == nil {
				printJSON(a.stdout, reports)
			}
			return err
		},
	}
}

type expireReport struct {
	Table     string `json:"table"`
	Snapshots int    `json:"snapshots"`
	Files     int    `json:"files"`
	Size      int64  `json:"bytes"`
}

func (a *lakeApp) expireCommand() *cobra.Command {
	var olderThan, retention *time.Duration
	cmd := &cobra.Command{
		Use:     "expire LAKE [TABLE]",
		Short:   "Forget old snapshots, and remove the files that nothing needs",
		Long:    "Run and append expire what is past a table's retention as they go. This does it now.",
		Example: "  instep lake expire ./lake --older-than 0\n  instep lake expire ./lake app.events --retention 30d",
		Args:    lakeThen(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, reports := cmd.Context(), []expireReport{}
			err := a.updateEach(ctx, args, func(w *lake.Writer) error {
				swept, err := expire(ctx, w, olderThan, retention)
				if err != nil {
					return err
				}
				reports = append(reports, expireReport{w.Name.String(), swept.Snapshots, swept.Files, swept.Size})
				if !a.json {
					fmt.Fprintf(a.stdout, "%s: expired %s, and removed %s (%s)\n", w.Name, count(swept.Snapshots, "snapshot"), count(swept.Files, "file"), byteSize(swept.Size))
				}
				return nil
			})
			if a.json && err == nil {
				printJSON(a.stdout, reports)
			}
			return err
		},
	}
	duration := func(into **time.Duration) func(string) error {
		return func(text string) error {
			d, err := config.ParseDuration(text)
			*into = &d
			return err
		}
	}
	cmd.Flags().Func("older-than", "forget what was replaced more than this `time` ago, as in 12h or 0 (default: the table's retention)", duration(&olderThan))
	cmd.Flags().Func("retention", "set the table's retention to this `time`, as in 30d", duration(&retention))
	return cmd
}

func expire(ctx context.Context, w *lake.Writer, olderThan, retention *time.Duration) (lake.Swept, error) {
	if retention != nil {
		if w.Owner() != "" {
			return lake.Swept{}, fmt.Errorf("it is fed by %s; set retention in that pipeline's file", w.Owner())
		}
		w.SetRetention(*retention)
	}
	if olderThan == nil {
		olderThan = new(w.Retention())
	}
	return w.Sweep(ctx, *olderThan, lake.Fence{}, nil)
}
