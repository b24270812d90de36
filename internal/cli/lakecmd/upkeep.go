package lakecmd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/config"
	"instep/internal/lake"
	"instep/internal/schema"
	"instep/internal/words"
)

// updateEach runs a change on the table that args names, or with none on all of instep's. One that fails
// does not stop the others.
func updateEach(ctx context.Context, l *lake.Lake, args []string, change func(*lake.Writer) error) error {
	names, err := chosenTables(ctx, l, args)
	if err != nil {
		return err
	}
	errs := make([]error, len(names))
	for i, name := range names {
		errs[i] = l.Update(ctx, name, change)
	}
	return errors.Join(errs...)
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

type compactCommand struct {
	env   *command.Env
	lakes *opener
}

func newCompact(env *command.Env, lakes *opener) *cobra.Command {
	c := &compactCommand{env: env, lakes: lakes}
	return &cobra.Command{
		Use:   "compact LAKE [TABLE]",
		Short: "Merge small files, and write those with deleted rows again",
		Long:  "Run and append compact as they go. This does all of it now.",
		Args:  lakeThen(0, 1),
		RunE:  c.run,
	}
}

func (c *compactCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	l, err := c.lakes.open(ctx, args[0], writing)
	if err != nil {
		return err
	}
	defer l.Close()
	reports := []compactReport{}
	err = updateEach(ctx, l, args[1:], func(w *lake.Writer) error {
		report, err := compact(ctx, w)
		if err != nil {
			return err
		}
		reports = append(reports, report)
		if !c.env.JSON {
			fmt.Fprintf(c.env.Stdout, "%s had %s, and has %s\n",
				report.Table, words.Count(report.FilesBefore, "file"), words.Number(report.FilesAfter))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if c.env.JSON {
		c.env.Stdout.JSON(reports)
	}
	return nil
}

func compact(ctx context.Context, w *lake.Writer) (compactReport, error) {
	before := w.Table.Current().Files()
	if err := w.Compact(ctx); err != nil {
		return compactReport{}, err
	}
	if err := w.CommitAlone(ctx, w.Table.Name, lake.Fence{}); err != nil {
		return compactReport{}, err
	}
	return compactReport{w.Table.Name.String(), before, w.Table.Current().Files()}, nil
}

type expireReport struct {
	Table     string `json:"table"`
	Snapshots int    `json:"snapshots"`
	Files     int    `json:"files"`
	Size      int64  `json:"bytes"`
}

type expireCommand struct {
	env                  *command.Env
	lakes                *opener
	olderThan, retention *time.Duration // nil unless given
}

func newExpire(env *command.Env, lakes *opener) *cobra.Command {
	c := &expireCommand{env: env, lakes: lakes}
	cmd := &cobra.Command{
		Use:     "expire LAKE [TABLE]",
		Short:   "Forget old snapshots, and remove the files that nothing needs",
		Long:    "Run and append expire what is past a table's retention as they go. This does it now.",
		Example: "  instep lake expire ./lake --older-than 0\n  instep lake expire ./lake app.events --retention 30d",
		Args:    lakeThen(0, 1),
		RunE:    c.run,
	}
	duration := func(into **time.Duration) func(string) error {
		return func(text string) error {
			d, err := config.ParseDuration(text)
			*into = &d
			return err
		}
	}
	cmd.Flags().Func("older-than", "forget what was replaced more than this `time` ago, as in 12h or 0 (default: the table's retention)",
		duration(&c.olderThan))
	cmd.Flags().Func("retention", "set the table's retention to this `time`, as in 30d", duration(&c.retention))
	return cmd
}

func (c *expireCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	l, err := c.lakes.open(ctx, args[0], writing)
	if err != nil {
		return err
	}
	defer l.Close()
	reports := []expireReport{}
	err = updateEach(ctx, l, args[1:], func(w *lake.Writer) error {
		report, err := c.expire(ctx, w)
		if err != nil {
			return err
		}
		reports = append(reports, report)
		if !c.env.JSON {
			fmt.Fprintf(c.env.Stdout, "%s: expired %s, and removed %s (%s)\n",
				report.Table, words.Count(report.Snapshots, "snapshot"), words.Count(report.Files, "file"), render.Size(report.Size))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if c.env.JSON {
		c.env.Stdout.JSON(reports)
	}
	return nil
}

func (c *expireCommand) expire(ctx context.Context, w *lake.Writer) (expireReport, error) {
	if c.retention != nil {
		if owner := w.Table.Owner(); owner != "" {
			return expireReport{}, fmt.Errorf("it is fed by %s; set retention in that pipeline's file", owner)
		}
		w.SetRetention(*c.retention)
	}
	olderThan := w.Table.Retention()
	if c.olderThan != nil {
		olderThan = *c.olderThan
	}
	swept, err := w.Sweep(ctx, olderThan, lake.Fence{}, nil)
	return expireReport{w.Table.Name.String(), swept.Snapshots, swept.Files, swept.Size}, err
}
