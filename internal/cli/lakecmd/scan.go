package lakecmd

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/lake"
	"instep/internal/lake/evolution"
	"instep/internal/lake/metadata"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

type scanCommand struct {
	env          *command.Env
	lakes        *opener
	format, asOf string
	raw          bool
}

func newScan(env *command.Env, lakes *opener) *cobra.Command {
	c := &scanCommand{env: env, lakes: lakes}
	cmd := &cobra.Command{
		Use:     "scan LAKE TABLE",
		Short:   "Print a table's rows, as they are or as they were",
		Long:    "Scan prints the rows in no particular order, with the columns that the table had at the time.",
		Example: "  instep lake scan ./lake public.orders --format csv\n  instep lake scan ./lake public.orders --as-of 2025-01-31T12:00:00Z",
		Args:    lakeThen(1, 1),
		RunE:    c.run,
	}
	cmd.Flags().StringVar(&c.format, "format", "jsonl", "jsonl or csv")
	cmd.Flags().BoolVar(&c.raw, "raw", false, "in CSV, put no apostrophe before text that a spreadsheet would run as a formula")
	cmd.Flags().StringVar(&c.asOf, "as-of", "", "a `snapshot`'s id, or a time, which is in UTC unless it says otherwise")
	return cmd
}

func (c *scanCommand) run(cmd *cobra.Command, args []string) error {
	ctx := cmd.Context()
	c.format = strings.ToLower(c.format)
	if c.format != "jsonl" && c.format != "json" && (c.format != "csv" || c.env.JSON) {
		return command.Usagef("--format is jsonl, or csv without --json")
	}
	l, err := c.lakes.open(ctx, args[0], reading)
	if err != nil {
		return err
	}
	defer l.Close()
	name, history, err := nameHistory(ctx, l, args[1])
	if err != nil {
		return err
	}
	t := history.Last()
	snapshot := t.Current()
	switch {
	case cmd.Flags().Changed("as-of"):
		t, snapshot, err = c.snapshotAsOf(history)
		if err != nil {
			return err
		}
		if t.Name != name {
			fmt.Fprintln(c.env.Stderr, droppedNotice(t))
		}
	case t.Name != name:
		return fmt.Errorf("%w: %s\n  --as-of %d reads its last rows", lake.ErrNoTable, droppedNotice(t), snapshot.ID)
	}
	return printRows(ctx, c.env.Stdout, t, snapshot, c.layout(t.Schemas[snapshot.Version-1].Columns))
}

func (c *scanCommand) layout(columns []evolution.Column) rowLayout {
	switch {
	case c.format != "csv":
		return jsonLayout(columns)
	case c.raw:
		return csvLayout(columns, values.AppendCSV)
	}
	return csvLayout(columns, values.AppendGuardedCSV)
}

func (c *scanCommand) snapshotAsOf(history lake.NameHistory) (*lake.Table, metadata.Snapshot, error) {
	if id, err := strconv.ParseInt(c.asOf, 10, 64); err == nil {
		t := history.With(id)
		s, err := t.Snapshot(id)
		return t, s, err
	}
	at, _, err := values.ParseTime(c.asOf, time.UTC)
	if err != nil {
		return nil, metadata.Snapshot{}, command.Usagef("--as-of is a snapshot's id, or a time such as 2025-01-31T12:00:00Z")
	}
	t := history.At(at)
	s, exact, err := t.AsOf(at)
	if err == nil && !exact {
		fmt.Fprintf(c.env.Stderr, "this is %s as of %s; the snapshots just after that have been thinned out\n",
			t.Name, s.Time().Format(snapshotTime))
	}
	return t, s, err
}

// rowLayout is how rows are printed.
type rowLayout struct {
	columns []evolution.Column
	header  []byte
	before  [][]byte // each value
	end     string
	value   valueWriter
}

type valueWriter func([]byte, schema.Type, schema.Value) []byte

func jsonLayout(columns []evolution.Column) rowLayout {
	l := rowLayout{columns: columns, end: "}\n", value: values.AppendJSON}
	for _, c := range columns {
		l.before = append(l.before, append(values.AppendString([]byte{','}, []byte(c.Name)), ':'))
	}
	l.before[0][0] = '{'
	return l
}

func csvLayout(columns []evolution.Column, field valueWriter) rowLayout {
	l := rowLayout{columns: columns, end: "\n", value: field}
	var comma []byte
	for _, c := range columns {
		l.header = field(append(l.header, comma...), schema.Type{Kind: schema.Text}, schema.Value(c.Name))
		l.before = append(l.before, comma)
		comma = []byte{','}
	}
	l.header = append(l.header, l.end...)
	return l
}

func printRows(ctx context.Context, stdout *render.Output, t *lake.Table, s metadata.Snapshot, l rowLayout) error {
	to := io.Writer(stdout)
	if !stdout.IsTerminal() { // a program needs the values byte for byte
		to = stdout.Unfiltered()
	}
	out := bufio.NewWriterSize(to, 1<<16)
	_, _ = out.Write(l.header) // Flush reports it
	var line []byte
	err := t.Scan(ctx, s, func(row []schema.Value, _ uint64) error {
		line = line[:0]
		for i, v := range row {
			line = l.value(append(line, l.before[i]...), l.columns[i].Type, v)
		}
		line = append(line, l.end...)
		_, err := out.Write(line)
		return err
	})
	flushErr := out.Flush()
	if err != nil {
		return fmt.Errorf("cannot read all of %s: %w", t.Name, err)
	}
	return flushErr
}
