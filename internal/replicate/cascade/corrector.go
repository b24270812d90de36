package cascade

import (
	"context"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/rowio"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// mostWrong bounds the size of the rows that are corrected at once. A table with more is backfilled again.
const mostWrong = 32 << 20

// corrector compares rows of the copy with the source, and writes the source's over them.
type corrector struct {
	source     contract.Source
	sink       contract.Sink
	cursor     *running.Cursor
	writeAhead *state.WriteAhead
	stats      *progress.Stats
}

// readAgain looks keys up in the source as it is now.
func (c corrector) readAgain(ctx context.Context, t *schema.Table, keys *change.Batch, emit contract.Emit) error {
	if keys.Len() == 0 {
		return nil
	}
	snapshot, err := rowio.OpenNow(ctx, c.source, t)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	return snapshot.Lookup(ctx, keys, emit)
}

// findWrong returns the copy's suspect rows that the source lacks, or has with other parents.
func (c corrector) findWrong(ctx context.Context, live *contract.Generation, s *pendingRepair) (*change.Batch, error) {
	table := live.Table
	narrow := table.Without(func(c schema.Column) bool { return !table.IsKey(c.ID) && !slices.Contains(s.alters, c.ID) })
	wrong, suspects := change.NewBatch(table), change.NewBatch(table)
	collect := func(row []schema.Value, _ uint64) error {
		suspects.AddValues(row)
		if !rowio.FillsLookup(suspects) {
			return nil
		}
		defer suspects.Reset()
		return c.compare(ctx, narrow, suspects, wrong)
	}
	if s.allRows {
		s.old = valueSets{"": {of: table}} // with no keys, which scans all
	}
	for _, set := range s.old {
		if err := c.sink.Scan(ctx, live, set.keys, collect); err != nil {
			return nil, err
		}
	}
	return wrong, c.compare(ctx, narrow, suspects, wrong)
}

// compare adds to wrong the suspects that the source does not have with the same values in the narrow table's columns.
func (c corrector) compare(ctx context.Context, narrow *schema.Table, suspects, wrong *change.Batch) error {
	var inNarrow, inSuspects []int
	for i, column := range narrow.Columns {
		inNarrow = append(inNarrow, i)
		inSuspects = append(inSuspects, suspects.Table.Index(column.ID))
	}
	right := make(map[string]bool, suspects.Len())
	err := c.readAgain(ctx, narrow, suspects, func(row []schema.Value, _ uint64) error {
		right[string(schema.AppendKey(nil, row, inNarrow))] = true
		return nil
	})
	if err != nil {
		return err
	}
	var key []byte
	var values []schema.Value
	for row := range suspects.Len() {
		key = suspects.AppendKey(key[:0], row, inSuspects)
		if right[string(key)] {
			continue
		}
		values = suspects.Row(row, values)
		wrong.AddValues(values)
		if wrong.Size() > mostWrong {
			return contract.Reloadf("a foreign key has changed more of its rows than are worth reading one by one")
		}
	}
	return nil
}

// rewrite gives each wrong row the source's values, or deletes it if the source lacks it.
func (c corrector) rewrite(ctx context.Context, live *contract.Generation, wrong *change.Batch) error {
	keys := live.Table.KeyIndexes()
	gone := map[string]int{}
	for row := range wrong.Len() {
		gone[string(wrong.AppendKey(nil, row, keys))] = row
	}
	out := c.writer(ctx, live)
	err := c.readAgain(ctx, live.Table, wrong, func(row []schema.Value, _ uint64) error {
		delete(gone, string(schema.AppendKey(nil, row, keys)))
		return c.add(out, change.Update, row)
	})
	if err != nil {
		return err
	}
	for _, row := range gone {
		if err := c.add(out, change.Delete, wrong.Row(row, nil)); err != nil {
			return err
		}
	}
	return out.Flush()
}

func (c corrector) writer(ctx context.Context, live *contract.Generation) *rowio.Writer {
	return rowio.NewWriter(live.Table, func(b *change.Batch) error {
		if err := c.writeAhead.NoteReread(ctx, c.sink, live.Table.ID); err != nil {
			return err
		}
		return rowio.WriteLocked(ctx, c.sink, live, b)
	})
}

// add versions a row that was read at the present boundary.
func (c corrector) add(out *rowio.Writer, op change.Op, row []schema.Value) error {
	c.stats.Changes.Add(1)
	return out.Add(op, c.cursor.NextCorrectionVersion(), c.cursor.Tx.Time, row)
}
