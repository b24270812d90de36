package lakecmd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/lake"
	"instep/internal/lake/evolution"
	"instep/internal/lake/input"
	"instep/internal/schema"
	"instep/internal/words"
)

type appendReport struct {
	Table    string `json:"table"`
	Rows     int64  `json:"rows"`
	Snapshot int64  `json:"snapshot"`
	Version  int    `json:"version"`
}

type appendCommand struct {
	env    *command.Env
	lakes  *opener
	expect int
}

func newAppend(env *command.Env, lakes *opener) *cobra.Command {
	c := &appendCommand{env: env, lakes: lakes}
	cmd := &cobra.Command{
		Use:   "append LAKE TABLE [FILE...]",
		Short: "Add rows from JSON Lines or Parquet to a table that no pipeline feeds",
		Long: "Append commits all rows or none. Without a file it reads standard input. In a table\n" +
			"that has a key, a row replaces the one with its key.",
		Example: "  instep lake append ./lake app.events monday.jsonl tuesday.parquet",
		Args:    lakeThen(1, math.MaxInt),
		RunE:    c.run,
	}
	cmd.Flags().IntVar(&c.expect, "expect", 0, "refuse unless the schema is at this `version`")
	return cmd
}

func (c *appendCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	paths := args[2:]
	if len(paths) == 0 {
		if render.IsTerminal(c.env.Stdin) {
			return command.Usagef("no rows were given: name a file, or pipe them in")
		}
		paths = []string{"-"}
	}
	l, err := c.lakes.open(ctx, args[0], writing)
	if err != nil {
		return err
	}
	defer l.Close()
	name, err := tableName(ctx, l, args[1])
	if err != nil {
		return err
	}
	added, t, err := l.Append(ctx, name, func(s *evolution.Schema, each func([]schema.Value) error) error {
		if cmd.Flags().Changed("expect") && s.Version != c.expect {
			return lake.Mismatch{Expected: c.expect, Current: s}
		}
		for _, path := range paths {
			if err := c.readRows(ctx, path, s, each); err != nil {
				return fmt.Errorf("%w\n  nothing was committed", err)
			}
		}
		return nil
	})
	if errors.Is(err, lake.ErrNoTable) {
		return fmt.Errorf("%w\n  instep lake evolve --expect 0 makes one", err)
	}
	if err != nil {
		return fmt.Errorf("cannot append to %s: %w", name, err)
	}
	if c.env.JSON {
		c.env.Stdout.JSON(appendReport{name.String(), added, t.Current().ID, t.Schema().Version})
	} else {
		fmt.Fprintf(c.env.Stdout, "appended %s to %s, which is at snapshot %d\n", words.Count(added, "row"), name, t.Current().ID)
	}
	// To fail now would have a script append the rows again.
	if err := t.Maintain(ctx); err != nil {
		fmt.Fprintf(c.env.Stderr, "the rows are committed, but %s could not be compacted: %v\n", name, err)
	}
	return nil
}

func (c *appendCommand) readRows(ctx context.Context, path string, s *evolution.Schema, each func([]schema.Value) error) error {
	if path == "-" {
		return input.Read(ctx, "stdin", c.env.Stdin, s, each)
	}
	file, err := os.Open(path)
	if err != nil {
		return command.Usage(err)
	}
	defer file.Close()
	return input.Read(ctx, path, file, s, each)
}
