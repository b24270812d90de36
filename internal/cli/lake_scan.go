package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"instep/internal/lake"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

func (a *lakeApp) scanCommand() *cobra.Command {
	var format, asOf string
	var raw bool
	cmd := &cobra.Command{
		Use:     "scan LAKE TABLE",
		Short:   "Print a table's rows, as they are or as they were",
		Long:    "Scan prints the rows in no particular order, with the columns that the table had at the time.",
		Example: "  instep lake scan ./lake public.orders --format csv\n  instep lake scan ./lake public.orders --as-of 2025-01-31T12:00:00Z",
		Args:    lakeThen(1, 1),
	}
	scan := a.onName(func(ctx context.Context, name schema.Name, holders lake.Holders) (err error) {
		t := holders.Last()
		snapshot := t.Current()
		switch {
		case cmd.Flags().Changed("as-of"):
			t, snapshot, err = a.snapshotAsOf(holders, asOf)
			if err != nil {
				return err
			}
			if t.Name != name {
				fmt.Fprintln(a.stderr, droppedNotice(t))
			}
		case t.Name != name:
			return fmt.Errorf("%w: %s\n  --as-of %d reads its last rows", lake.ErrNoTable, droppedNotice(t), snapshot.ID)
		}
		columns := t.Schemas[snapshot.Version-1].Columns
		layout := jsonLayout(columns)
		if format == "csv" && raw {
			layout = csvLayout(columns, values.AppendCSV)
		} else if format == "csv" {
			layout = csvLayout(columns, values.AppendGuardedCSV)
		}
		return a.printRows(ctx, t, snapshot, layout)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		format = strings.ToLower(format)
		if format != "jsonl" && format != "json" && (format != "csv" || a.json) {
			return usageError{errors.New("--format is jsonl, or csv without --json")}
		}
		return scan(cmd, args)
	}
	cmd.Flags().StringVar(&format, "format", "jsonl", "jsonl or csv")
	cmd.Flags().BoolVar(&raw, "raw", false, "in CSV, put no apostrophe before text that a spreadsheet would run as a formula")
	cmd.Flags().StringVar(&asOf, "as-of", "", "a `snapshot`'s id, or a time, which is in UTC unless it says otherwise")
	return cmd
}

func (a *lakeApp) snapshotAsOf(holders lake.Holders, text string) (*lake.Table, lake.Snapshot, error) {
	if id, err := strconv.ParseInt(text, 10, 64); err == nil {
		t := holders.With(id)
		s, err := t.Snapshot(id)
		return t, s, err
	}
	at, _, err := values.ParseTime(text, time.UTC)
	if err != nil {
		return nil, lake.Snapshot{}, usageError{errors.New("--as-of is a snapshot's id, or a time such as 2025-01-31T12:00:00Z")}
	}
	t := holders.At(at)
	s, exact, err := t.AsOf(at)
	if err == nil && !exact {
		fmt.Fprintf(a.stderr, "this is %s as of %s; the snapshots just after that have been thinned out\n", t.Name, s.Time().Format(snapshotTime))
	}
	return t, s, err
}

// rowLayout is how rows are printed.
type rowLayout struct {
	columns []lake.Column
	header  []byte
	before  [][]byte // each value
	end     string
	value   valueWriter
}

type valueWriter func([]byte, schema.Type, schema.Value) []byte

func jsonLayout(columns []lake.Column) rowLayout {
	l := rowLayout{columns: columns, end: "}\n", value: values.AppendJSON}
	for _, c := range columns {
		l.before = append(l.before, append(values.AppendString([]byte{','}, []byte(c.Name)), ':'))
	}
	l.before[0][0] = '{'
	return l
}

func csvLayout(columns []lake.Column, field valueWriter) rowLayout {
	l := rowLayout{columns: columns, end: "\n", value: field}
	var comma []byte
	for _, c := range columns {
		l.header = field(append(l.header, comma...), schema.Type{Kind: schema.Text}, schema.Value(c.Name))
		l.before, comma = append(l.before, comma), []byte{','}
	}
	l.header = append(l.header, l.end...)
	return l
}

func (a *lakeApp) printRows(ctx context.Context, t *lake.Table, s lake.Snapshot, l rowLayout) error {
	to := io.Writer(a.stdout)
	if !isTerminal(to) { // a program needs the values byte for byte
		to = unfiltered(to)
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
	if flushed := out.Flush(); err == nil {
		return flushed
	}
	return fmt.Errorf("cannot read all of %s: %w", t.Name, err)
}
