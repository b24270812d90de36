package replicate

import (
	"errors"
	"hash/maphash"
	"slices"
	"time"

	"instep/internal/change"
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

// chain is partial rows that follow one another on one row of the table, even as its key changes.
type chain struct {
	rows []int // places among the partial rows
	// whole is the place of the whole row that they follow, or -1.
	whole int
	// archived is the key under which the log has the row that they follow, if it has.
	archived []schema.Value
	// last says that the batch has no later change to the row.
	last bool

	now     *present
	written bool
}

// present is what is remembered of a row in the source. Its unchanged values may be too large for that.
type present struct {
	hashes    []uint64
	generated []schema.Value
	// exact says that it is the row that the chain's last change wrote.
	exact bool
}

// historian writes one batch's partial rows to a log.
type historian struct {
	follower *follower
	*pending
	table  *schema.Table
	keys   []int
	seed   maphash.Seed
	chains []*chain
	// reshaped says that the source's table has other columns or types by now.
	reshaped bool
	out      *change.Batch
	// unfinished are the changes that need a Load row, by key.
	unfinished map[string]int
}

// completeHistory is complete for a sink with History. It writes every change, even if it fails.
func (f *follower) completeHistory(p *pending) error {
	table := p.to.Table
	h := &historian{follower: f, pending: p, table: table, keys: table.KeyIndexes(), seed: maphash.MakeSeed(), out: change.NewBatch(table), unfinished: map[string]int{}}
	h.chains = p.chains()
	missed := h.askSource()
	if err := h.askLog(); err != nil {
		return err
	}
	for _, c := range h.chains {
		if err := h.write(c, nil, nil); err != nil {
			return err
		}
	}
	if missed == nil && len(h.unfinished) > 0 {
		missed = h.loadUnfinished()
	}
	if err := h.flush(); err != nil {
		return err
	}
	return missed
}

// chains sorts the partial rows.
func (p *pending) chains() (all []*chain) {
	keys := p.to.Table.KeyIndexes()
	latest := map[string]*chain{}
	var key []byte
	var deleted *chain // the last that a Delete has ended. An Insert at the next ordinal is its new key.
	var deletedAt change.Version
	takeWhole := func(row int) {
		op := p.rows.Ops[row]
		if !op.HasRow() {
			clear(latest)
			return
		}
		key = p.rows.AppendKey(key[:0], row, keys)
		if op != change.Delete {
			latest[string(key)] = &chain{whole: row}
			return
		}
		deleted, deletedAt = latest[string(key)], p.rows.Versions[row]
		if deleted == nil {
			deleted = &chain{whole: -1, archived: p.rows.Row(row, nil)}
		}
		delete(latest, string(key))
	}
	next := 0
	for row, version := range p.partial.Versions {
		for ; next < p.rows.Len() && precedes(p.rows.Versions[next], version); next++ {
			takeWhole(next)
		}
		key = p.partial.AppendKey(key[:0], row, keys)
		c := latest[string(key)]
		switch {
		case deleted != nil && version == change.Version{Order: deletedAt.Order, Ordinal: deletedAt.Ordinal + 1}:
			c = deleted
		case p.partial.Ops[row] == change.Insert:
			c = &chain{whole: -1}
		case c == nil:
			c = &chain{whole: -1, archived: p.partial.Row(row, nil)}
		}
		if c.rows == nil {
			all = append(all, c)
		}
		c.rows = append(c.rows, row)
		latest[string(key)] = c
	}
	for ; next < p.rows.Len(); next++ {
		takeWhole(next)
	}
	for _, c := range latest {
		c.last = true
	}
	return all
}

func (c *chain) end() int { return c.rows[len(c.rows)-1] }

// inSource looks up the keys of some partial rows.
func (h *historian) inSource(rows []int, each func(w Witness, key string, found []schema.Value, stamp uint64) error) error {
	if len(rows) == 0 {
		return nil
	}
	wanted := change.NewBatch(h.table)
	var values []schema.Value
	for _, row := range rows {
		values = h.partial.Row(row, values)
		wanted.Add(change.Load, change.Version{}, time.Time{}, values)
	}
	return h.follower.afterWriters(h.pending, func(s Snapshot) error {
		w, ok := s.(Witness)
		if !ok {
			return errors.New("the source's log leaves out values that its snapshots cannot vouch for")
		}
		h.reshaped = !w.Matches()
		var key []byte
		return w.Lookup(h.follower.ctx, wanted, func(found []schema.Value, stamp uint64) error {
			key = appendKey(key[:0], found, h.keys)
			return each(w, string(key), found, stamp)
		})
	})
}

// askSource notes what the source has of each chain, and writes those that then need no more.
func (h *historian) askSource() error {
	byKey := map[string]*chain{}
	var ends []int
	for _, c := range h.chains {
		if c.last {
			byKey[string(h.partial.AppendKey(nil, c.end(), h.keys))] = c
			ends = append(ends, c.end())
		}
	}
	return h.inSource(ends, func(w Witness, key string, found []schema.Value, stamp uint64) error {
		c := byKey[key]
		if c == nil {
			return nil
		}
		tx := h.writerOf(c.end())
		c.now = &present{hashes: make([]uint64, len(found)), generated: make([]schema.Value, len(found))}
		c.now.exact = !h.reshaped && tx != h.unfinishedTx && w.Wrote(tx, stamp)
		for i, v := range found {
			c.now.hashes[i] = h.hash(v)
			if h.generated(i) {
				c.now.generated[i] = slices.Clone(v)
			}
		}
		if !c.now.exact {
			found = nil
		}
		if h.needsLog(c) {
			return nil
		}
		return h.write(c, nil, found)
	})
}

func (h *historian) hash(v schema.Value) uint64 {
	if v == nil {
		return 0
	}
	return maphash.Bytes(h.seed, v)
}

func (h *historian) generated(column int) bool { return h.table.Columns[column].Formula != "" }

// unchangedFrom reports whether a column is left out of all of some partial rows.
func (h *historian) unchangedFrom(rows []int, column int) bool {
	return !slices.ContainsFunc(rows, func(row int) bool { return !slices.Contains(h.unlogged[row], column) })
}

// needsLog reports whether the chain begins with an unchanged value that only the log can give.
func (h *historian) needsLog(c *chain) bool {
	exact := c.now != nil && c.now.exact
	return h.streamed && c.archived != nil && !c.written && slices.ContainsFunc(h.unlogged[c.rows[0]], func(i int) bool {
		return !h.generated(i) && (!exact || !h.unchangedFrom(c.rows, i))
	})
}

// askLog writes the chains whose earlier row the log has.
func (h *historian) askLog() error {
	byKey := map[string]*chain{}
	wanted := change.NewBatch(h.table)
	for _, c := range h.chains {
		if h.needsLog(c) {
			byKey[string(appendKey(nil, c.archived, h.keys))] = c
			wanted.Add(change.Load, change.Version{}, time.Time{}, c.archived)
		}
	}
	archive, ok := h.follower.sink.(Archive)
	if !ok || wanted.Len() == 0 {
		return nil
	}
	first := h.partial.Versions[0]
	if h.rows.Len() > 0 && precedes(h.rows.Versions[0], first) {
		first = h.rows.Versions[0]
	}
	var key []byte
	return archive.Earlier(h.follower.ctx, h.to, wanted, first, func(op change.Op, at time.Time, earlier []schema.Value) error {
		key = appendKey(key[:0], earlier, h.keys)
		c := byKey[string(key)]
		if c == nil || op == change.Delete {
			return nil
		}
		if op == change.Load && at.UnixMicro() >= h.partial.Times[c.rows[0]] {
			return nil // it may have been read after this change
		}
		return h.write(c, earlier, nil)
	})
}

// write writes a chain, unless that has been done. Before and after are the row before its first
// change and after its last, where they are known.
func (h *historian) write(c *chain, before, after []schema.Value) error {
	if c.written {
		return nil
	}
	c.written = true
	if c.whole >= 0 {
		before = h.rows.Row(c.whole, nil)
	}
	// The last place in the chain at which each column is logged, plus one.
	logged := make([]int, len(h.table.Columns))
	for n, row := range c.rows {
		for i := range logged {
			if !slices.Contains(h.unlogged[row], i) {
				logged[i] = n + 1
			}
		}
	}
	for n, row := range c.rows {
		values := h.partial.Row(row, nil)
		var unknown, generated []int
		for _, i := range h.unlogged[row] {
			switch {
			case h.generated(i):
				generated = append(generated, i)
			case after != nil && logged[i] <= n:
				values[i] = after[i]
			case before != nil && len(before[i]) > 0: // a large value is not NULL or empty, unless it is unknown
				values[i] = before[i]
			default:
				unknown = append(unknown, i)
			}
		}
		unknown = append(unknown, h.generate(c, row, values, generated, unknown)...)
		if row == c.end() && len(unknown) > 0 && c.now != nil && !h.hasChanged(c.now, values, unknown) {
			h.unfinished[string(appendKey(nil, values, h.keys))] = row
		}
		h.out.Add(h.partial.Ops[row], h.partial.Versions[row], time.UnixMicro(h.partial.Times[row]), values)
		if err := h.added(unknown); err != nil {
			return err
		}
		before = values
	}
	return nil
}

// generate sets a row's generated values if the source vouches for them, and otherwise returns their places.
func (h *historian) generate(c *chain, row int, values []schema.Value, generated, unknown []int) []int {
	if c.now == nil {
		return generated
	}
	// An excluded column may be among those that they are made from.
	same := !h.reshaped && len(unknown) == 0 && len(h.to.Excluded) == 0
	for i := 0; same && len(generated) > 0 && i < len(values); i++ {
		same = h.generated(i) || h.hash(values[i]) == c.now.hashes[i]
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
func (h *historian) hasChanged(now *present, values []schema.Value, unknown []int) bool {
	for i, v := range values {
		if h.table.Columns[i].Type.Kind != schema.Printed && !slices.Contains(unknown, i) && h.hash(v) != now.hashes[i] {
			return !h.reshaped
		}
	}
	return false
}

// loadUnfinished follows the unfinished changes with their rows as the source has them.
func (h *historian) loadUnfinished() error {
	var rows []int
	for _, row := range h.unfinished {
		rows = append(rows, row)
	}
	return h.inSource(rows, func(w Witness, key string, found []schema.Value, _ uint64) error {
		row, wanted := h.unfinished[key]
		if !wanted {
			return nil
		}
		var gone []int
		for i, v := range found {
			if v == nil && h.reshaped && (h.partial.Columns[i].At(row) != nil || slices.Contains(h.unlogged[row], i)) {
				gone = append(gone, i)
			}
		}
		version := h.partial.Versions[row]
		version.Ordinal++
		h.out.Add(change.Load, version, w.Taken(), found)
		return h.added(gone)
	})
}

// added marks the unknown values of the row that has just been added, and writes a full batch.
func (h *historian) added(unknown []int) error {
	h.out.MarkUnknown(unknown)
	if h.out.Size() < flushSize/writers {
		return nil
	}
	return h.flush()
}

func (h *historian) flush() error {
	if h.out.Len() == 0 {
		return nil
	}
	if err := h.follower.writeLocked(h.follower.ctx, h.to, h.out); err != nil {
		return err
	}
	h.out.Reset()
	return nil
}
