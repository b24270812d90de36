package toast

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/rowio"
	"instep/internal/schema"
)

// A mirror can take a value that the source's log leaves out from the source as it is now, since any
// later change follows. A log shows each change for good, so it takes a value only on one of these proofs.
//
//   - The row in the source is the very one that the change wrote.
//   - The value is unchanged, and the row's previous change has it, in the batch or in the log.
//   - The value is generated, and the row in the source has the same values in all other columns.
//
// Any other value is marked as unknown. If no later change is sure to bring it, the change is
// followed by a Load row, so that a key's last row is still the whole row.

// present is what is remembered of a row in the source. Its unchanged values may be too large for that.
type present struct {
	hashes    []uint64
	generated []schema.Value
	// exact says that it is the row that the chain's last change wrote.
	exact bool
}

// logWriter writes one batch's partial rows to a log.
type logWriter struct {
	source contract.Source
	log    contract.ChangeLog
	rows   *Rows
	table  *schema.Table
	keys   []int
	seed   maphash.Seed
	chains []*chain
	out    *rowio.Writer
	// reshaped says that the source's table has other columns or types by now.
	reshaped bool
	// unfinished are the changes that need a Load row, by key.
	unfinished map[string]int
}

// writeToLog writes every partial row, even if the source cannot be read. It then returns that error.
func (w Writer) writeToLog(ctx context.Context, log contract.ChangeLog, r *Rows) error {
	table := r.To.Table
	l := &logWriter{
		source: w.Source, log: log, rows: r, table: table, keys: table.KeyIndexes(), seed: maphash.MakeSeed(),
		chains: r.chains(), unfinished: map[string]int{},
		out: rowio.NewWriter(table, func(b *change.Batch) error { return rowio.WriteLocked(ctx, w.Sink, r.To, b) }),
	}
	missed := l.askSource(ctx)
	if err := l.askLog(ctx); err != nil {
		return err
	}
	for _, c := range l.chains {
		if err := l.write(c, nil, nil); err != nil {
			return err
		}
	}
	if missed == nil && len(l.unfinished) > 0 {
		missed = l.loadUnfinished(ctx)
	}
	if err := l.out.Flush(); err != nil {
		return err
	}
	return missed
}

// foundInSource receives a row of the source, with its key as AppendKey gives it.
type foundInSource func(s contract.StampedSnapshot, key string, found []schema.Value, stamp uint64) error

// inSource looks up the keys of some partial rows.
func (l *logWriter) inSource(ctx context.Context, rows []int, each foundInSource) error {
	if len(rows) == 0 {
		return nil
	}
	wanted := change.NewBatch(l.table)
	var values []schema.Value
	for _, row := range rows {
		values = l.rows.partial.Row(row, values)
		wanted.AddValues(values)
	}
	snapshot, err := openAfterWriters(ctx, l.source, l.rows)
	if errors.Is(err, errDropped) {
		return nil
	}
	if err != nil {
		return err
	}
	defer snapshot.Close()
	stamped, ok := snapshot.(contract.StampedSnapshot)
	if !ok {
		return errors.New("the source's log leaves out values that its snapshots cannot vouch for")
	}
	l.reshaped = !stamped.Matches()
	var key []byte
	return stamped.Lookup(ctx, wanted, func(found []schema.Value, stamp uint64) error {
		key = schema.AppendKey(key[:0], found, l.keys)
		return each(stamped, string(key), found, stamp)
	})
}

// askSource notes what the source has of each chain, and writes those that then need no more.
func (l *logWriter) askSource(ctx context.Context) error {
	byKey := map[string]*chain{}
	var ends []int
	for _, c := range l.chains {
		if c.last {
			byKey[string(l.rows.partial.AppendKey(nil, c.end(), l.keys))] = c
			ends = append(ends, c.end())
		}
	}
	return l.inSource(ctx, ends, func(s contract.StampedSnapshot, key string, found []schema.Value, stamp uint64) error {
		c := byKey[key]
		if c == nil {
			return nil
		}
		tx := l.rows.writerOf(c.end())
		c.now = &present{hashes: make([]uint64, len(found)), generated: make([]schema.Value, len(found))}
		c.now.exact = !l.reshaped && tx != l.rows.OpenTx && s.Wrote(tx, stamp)
		for i, v := range found {
			c.now.hashes[i] = l.hash(v)
			if l.generated(i) {
				c.now.generated[i] = slices.Clone(v)
			}
		}
		if !c.now.exact {
			found = nil
		}
		if l.needsLog(c) {
			return nil
		}
		return l.write(c, nil, found)
	})
}

func (l *logWriter) hash(v schema.Value) uint64 {
	if v == nil {
		return 0
	}
	return maphash.Bytes(l.seed, v)
}

func (l *logWriter) generated(column int) bool { return l.table.Columns[column].Formula != "" }

// unchangedFrom reports whether a column is left out of all of some partial rows.
func (l *logWriter) unchangedFrom(rows []int, column int) bool {
	return !slices.ContainsFunc(rows, func(row int) bool { return !slices.Contains(l.rows.unlogged[row], column) })
}

// needsLog reports whether the chain begins with an unchanged value that only the log can give.
func (l *logWriter) needsLog(c *chain) bool {
	exact := c.now != nil && c.now.exact
	return l.rows.Streamed && c.storedKey != nil && !c.written && slices.ContainsFunc(l.rows.unlogged[c.rows[0]], func(i int) bool {
		return !l.generated(i) && (!exact || !l.unchangedFrom(c.rows, i))
	})
}

// askLog writes the chains whose earlier row the log has.
func (l *logWriter) askLog(ctx context.Context) error {
	byKey := map[string]*chain{}
	wanted := change.NewBatch(l.table)
	for _, c := range l.chains {
		if l.needsLog(c) {
			byKey[string(schema.AppendKey(nil, c.storedKey, l.keys))] = c
			wanted.AddValues(c.storedKey)
		}
	}
	if wanted.Len() == 0 {
		return nil
	}
	first := l.rows.partial.Versions[0]
	if l.rows.Whole.Len() > 0 && l.rows.Whole.Versions[0].Before(first) {
		first = l.rows.Whole.Versions[0]
	}
	var key []byte
	return l.log.Earlier(ctx, l.rows.To, wanted, first, func(op change.Op, at time.Time, earlier []schema.Value) error {
		key = schema.AppendKey(key[:0], earlier, l.keys)
		c := byKey[string(key)]
		if c == nil || op == change.Delete {
			return nil
		}
		if op == change.Load && at.UnixMicro() >= l.rows.partial.Times[c.rows[0]] {
			return nil // it may have been read after this change
		}
		return l.write(c, earlier, nil)
	})
}

// write writes a chain, unless that has been done. Before and after are the row before its first
// change and after its last, where they are known.
func (l *logWriter) write(c *chain, before, after []schema.Value) error {
	if c.written {
		return nil
	}
	c.written = true
	if c.whole >= 0 {
		before = l.rows.Whole.Row(c.whole, nil)
	}
	// The last place in the chain at which each column is logged, plus one.
	logged := make([]int, len(l.table.Columns))
	for n, row := range c.rows {
		for i := range logged {
			if !slices.Contains(l.rows.unlogged[row], i) {
				logged[i] = n + 1
			}
		}
	}
	partial := l.rows.partial
	for n, row := range c.rows {
		values := partial.Row(row, nil)
		var unknown, generated []int
		for _, i := range l.rows.unlogged[row] {
			switch {
			case l.generated(i):
				generated = append(generated, i)
			case after != nil && logged[i] <= n:
				values[i] = after[i]
			case before != nil && len(before[i]) > 0: // a large value is not NULL or empty, unless it is unknown
				values[i] = before[i]
			default:
				unknown = append(unknown, i)
			}
		}
		unknown = append(unknown, l.generate(c, row, values, generated, unknown)...)
		if row == c.end() && len(unknown) > 0 && c.now != nil && !l.hasChanged(c.now, values, unknown) {
			l.unfinished[string(schema.AppendKey(nil, values, l.keys))] = row
		}
		if err := l.out.Add(partial.Ops[row], partial.Versions[row], partial.Time(row), values, unknown...); err != nil {
			return err
		}
		before = values
	}
	return nil
}

// generate sets a row's generated values if the source vouches for them, and otherwise returns their places.
func (l *logWriter) generate(c *chain, row int, values []schema.Value, generated, unknown []int) []int {
	if c.now == nil {
		return generated
	}
	// An excluded column may be among those that they are made from.
	same := !l.reshaped && len(unknown) == 0 && len(l.rows.To.Excluded) == 0
	for i := 0; same && len(generated) > 0 && i < len(values); i++ {
		same = l.generated(i) || l.hash(values[i]) == c.now.hashes[i]
	}
	if !same && (row != c.end() || !c.now.exact) {
		return generated
	}
	for _, i := range generated {
		values[i] = c.now.generated[i]
	}
	return nil
}

// hasChanged reports whether the source's row shows that a later change is on its way. A Printed
// value does not, since one such as a table's name can change without a write.
func (l *logWriter) hasChanged(now *present, values []schema.Value, unknown []int) bool {
	for i, v := range values {
		if l.table.Columns[i].Type.Kind != schema.Printed && !slices.Contains(unknown, i) && l.hash(v) != now.hashes[i] {
			return !l.reshaped
		}
	}
	return false
}

// loadUnfinished follows the unfinished changes with their rows as the source has them.
func (l *logWriter) loadUnfinished(ctx context.Context) error {
	var rows []int
	for _, row := range l.unfinished {
		rows = append(rows, row)
	}
	return l.inSource(ctx, rows, func(s contract.StampedSnapshot, key string, found []schema.Value, _ uint64) error {
		row, wanted := l.unfinished[key]
		if !wanted {
			return nil
		}
		var gone []int
		for i, v := range found {
			if v == nil && l.reshaped && (l.rows.partial.Columns[i].At(row) != nil || slices.Contains(l.rows.unlogged[row], i)) {
				gone = append(gone, i)
			}
		}
		version := l.rows.partial.Versions[row]
		version.Ordinal++
		return l.out.Add(change.Load, version, s.Taken(), found, gone...)
	})
}
