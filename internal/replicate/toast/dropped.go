package toast

import (
	"context"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/rowio"
	"instep/internal/schema"
)

// fillDropped writes the partial rows of a table that the source has dropped since, and whose last rows
// the copy will keep. An unchanged value comes from the row's earlier state, also across a change of key.
// A generated one can no longer be known, and is NULL. It must come before the whole rows are written,
// and takes out those that it supersedes.
func (w Writer) fillDropped(ctx context.Context, r *Rows) error {
	d := &droppedWriter{rows: r, keys: r.To.Table.KeyIndexes(), out: w.unlocked(ctx, r.To), written: map[string]bool{}}
	// A mark such as Drop would end every chain.
	unmarked := *r
	unmarked.Whole = only(r.Whole, func(row int) bool { return r.Whole.Ops[row].HasRow() })
	chains := slices.DeleteFunc(unmarked.chains(), func(c *chain) bool { return !c.last })
	if err := d.writeFromCopy(ctx, w.Sink, chains); err != nil {
		return err
	}
	for _, c := range chains {
		var before []schema.Value
		if c.whole >= 0 {
			before = unmarked.Whole.Row(c.whole, nil)
		}
		if err := d.write(c, before); err != nil {
			return err
		}
	}
	r.Whole = only(r.Whole, func(row int) bool {
		return !r.Whole.Ops[row].HasRow() || !d.written[string(r.Whole.AppendKey(nil, row, d.keys))]
	})
	return d.out.Flush()
}

// droppedWriter writes the last row of each chain.
type droppedWriter struct {
	rows    *Rows
	keys    []int
	out     *rowio.Writer
	written map[string]bool // by key
}

// writeFromCopy writes the chains that begin from a row of the copy.
func (d *droppedWriter) writeFromCopy(ctx context.Context, sink contract.TableStore, chains []*chain) error {
	byKey := map[string]*chain{}
	wanted := change.NewBatch(d.rows.To.Table)
	for _, c := range chains {
		if c.storedKey != nil {
			byKey[string(schema.AppendKey(nil, c.storedKey, d.keys))] = c
			wanted.AddValues(c.storedKey)
		}
	}
	return sink.Scan(ctx, d.rows.To, wanted, func(found []schema.Value, _ uint64) error {
		if c := byKey[string(schema.AppendKey(nil, found, d.keys))]; c != nil {
			return d.write(c, found)
		}
		return nil
	})
}

// write writes a chain's last row, unless that has been done. Before is nil if it is not known.
func (d *droppedWriter) write(c *chain, before []schema.Value) error {
	if c.written {
		return nil
	}
	c.written = true
	r := d.rows
	for _, row := range c.rows {
		values := r.partial.Row(row, nil)
		for _, i := range r.unlogged[row] {
			if before != nil && r.To.Table.Columns[i].Formula == "" {
				values[i] = before[i]
			}
		}
		before = values
	}
	d.written[string(schema.AppendKey(nil, before, d.keys))] = true
	return d.out.Add(change.Update, r.partial.Versions[c.end()], r.partial.Time(c.end()), before)
}

// only returns some of a batch's rows.
func only(b *change.Batch, keep func(row int) bool) *change.Batch {
	kept := change.NewBatch(b.Table)
	for row, op := range b.Ops {
		if keep(row) {
			kept.Add(op, b.Versions[row], b.Time(row), b.Row(row, nil))
		}
	}
	return kept
}
