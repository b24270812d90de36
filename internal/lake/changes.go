package lake

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"instep/internal/change"
	"instep/internal/lake/keyindex"
	"instep/internal/schema"
)

// changes turns changes by key into new rows and position deletes.
//
// A new row is written at once. Every change gets the next number, under which its key and version
// are noted. To resolve them, the keys are sorted: of a key's changes the highest version stays, and
// the index finds the row from before. Nothing here grows in memory with the number of changes.
//
// In a table without a key only deletions are noted, and each takes one equal row.
type changes struct {
	// added takes the new rows. gone takes the deletions of a draft.
	added, gone *output

	// next is the first number that no row or deletion has had.
	next  int64
	spans []span
	// index has the rows of the indexed files, and noted the changes that are not resolved.
	index, noted keyindex.Index
	unresolved   bool
	versions     versionLog
}

// span is consecutive rows of a file that have consecutive numbers.
type span struct {
	first, length int64
	file          *file
	place         int64
}

// forget frees the open and the temporary files.
func (c *changes) forget() {
	c.added.abandon()
	c.gone.abandon()
	c.index.Close()
	c.noted.Close()
	c.versions.reset(0)
}

// number gives the next numbers to rows of a file, and returns the first.
func (c *changes) number(f *file, place, length int64) int64 {
	if f != nil && length > 0 {
		c.spans = append(c.spans, span{c.next, length, f, place})
	}
	c.next += length
	return c.next - length
}

// row returns the row that has a number, or no file for a deletion or a row that has been moved.
func (c *changes) row(number int64) (*file, int64) {
	i := sort.Search(len(c.spans), func(i int) bool { return c.spans[i].first > number }) - 1
	if i < 0 || number >= c.spans[i].first+c.spans[i].length || c.spans[i].file.removed {
		return nil, 0
	}
	return c.spans[i].file, c.spans[i].place + number - c.spans[i].first
}

func (c *changes) alive(number int64) bool {
	f, place := c.row(number)
	return f != nil && !f.dead.has(place)
}

// kill reports whether the row was alive.
func (c *changes) kill(number int64) bool {
	f, place := c.row(number)
	if f == nil || f.dead.has(place) {
		return false
	}
	f.kill(place)
	return true
}

// forgetIndex is for when the rows' keys or roles are no longer those that it was made of.
func (w *Writer) forgetIndex() {
	w.index.Close()
	w.spans, w.next = nil, 0
	for _, f := range w.data {
		f.indexed = false
	}
}

// skipping marks the rows of a batch that are not of some operations, and counts the others.
func skipping(b *change.Batch, ops ...change.Op) (skip []bool, count int64) {
	skip = make([]bool, b.Len())
	for i, op := range b.Ops {
		skip[i] = !slices.Contains(ops, op)
		if !skip[i] {
			count++
		}
	}
	return skip, count
}

// Apply takes the inserts, updates and deletes of a batch that has the table's columns. Until the
// writer's next other step they may come in any order; later ones count as later.
func (w *Writer) Apply(ctx context.Context, b *change.Batch) error {
	notRow, rows := skipping(b, change.Insert, change.Update)
	notDeletion, deletions := skipping(b, change.Delete)
	if rows+deletions == 0 {
		return nil
	}
	return w.do(ctx, func() error {
		w.changed = true
		keyed := len(w.Schema().Key) > 0
		if rows > 0 {
			f, err := w.store(ctx, &w.added, plain, b, notRow)
			if err != nil {
				return err
			}
			f.indexed = keyed
			if keyed {
				if err := w.note(ctx, b, notRow, w.number(f, f.rows-rows, rows)); err != nil {
					return err
				}
			}
		}
		if deletions > 0 && w.unsettled() {
			if _, err := w.store(ctx, &w.gone, gone, b, notDeletion); err != nil || !keyed {
				return err
			}
		}
		if deletions > 0 {
			return w.note(ctx, b, notDeletion, w.number(nil, 0, deletions))
		}
		return nil
	})
}

// store adds rows to an open file, or to a new one.
func (w *Writer) store(ctx context.Context, open **output, r role, b *change.Batch, skip []bool) (_ *file, err error) {
	if *open == nil {
		*open, err = w.createData(ctx, w.Schema(), r)
		if err != nil {
			return nil, err
		}
	}
	f := (*open).file
	if err := (*open).write(b, skip); err != nil || f.size < fileSize {
		return f, err
	}
	return f, w.seal(ctx, open)
}

func (w *Writer) seal(ctx context.Context, open **output) error {
	if *open == nil {
		return nil
	}
	if err := (*open).finish(ctx); err != nil {
		return err
	}
	w.data, *open = append(w.data, (*open).file), nil
	return nil
}

func (w *Writer) note(ctx context.Context, b *change.Batch, skip []bool, number int64) error {
	if !w.unresolved {
		w.unresolved = true
		w.versions.reset(number)
	}
	_, places := w.Schema().identity()
	var key []byte
	for row, skipped := range skip {
		if skipped {
			continue
		}
		key = b.AppendKey(key[:0], row, places)
		if err := cmp.Or(w.noted.Add(ctx, keyindex.NewEntry(key, number)), w.versions.add(b.Versions[row])); err != nil {
			return err
		}
		number++
	}
	return nil
}

// indexFile numbers a file's rows, and adds them to an index: the live ones, or all.
func (w *Writer) indexFile(ctx context.Context, x *keyindex.Index, f *file, all bool) error {
	columns, _ := w.Schema().identity()
	first := w.number(f, 0, f.rows)
	var key []byte
	return w.lake.scanFile(ctx, f, fieldsOf(columns), func(place int64, row []schema.Value) error {
		if !all && f.dead.has(place) {
			return nil
		}
		key = appendKey(key[:0], row)
		return x.Add(ctx, keyindex.NewEntry(key, first+place))
	})
}

// resolve finishes the open files, and deletes the rows that the changes have superseded.
func (w *Writer) resolve(ctx context.Context) error {
	if err := cmp.Or(w.seal(ctx, &w.added), w.seal(ctx, &w.gone)); err != nil || !w.unresolved {
		return err
	}
	w.index.Wanted = w.alive
	w.spans = slices.DeleteFunc(w.spans, func(s span) bool { return s.file.removed })
	for _, f := range w.data {
		if !f.indexed && !f.removed && f.role == plain {
			if err := w.indexFile(ctx, &w.index, f, false); err != nil {
				return err
			}
			f.indexed = true
		}
	}
	resolve := w.resolveKeys
	if len(w.Schema().Key) == 0 {
		resolve = w.resolveBag
	}
	if err := w.noted.InOrder(ctx, func(sorted []keyindex.Entry) error { return resolve(ctx, sorted) }); err != nil {
		return err
	}
	w.noted.Close()
	w.versions.reset(0)
	w.unresolved = false
	if w.next > keyindex.MostRows/2 { // a run that lasts for months would use up the numbers
		w.forgetIndex()
	}
	return w.index.Tidy(ctx)
}

func (w *Writer) resolveKeys(ctx context.Context, sorted []keyindex.Entry) error {
	winners := sorted[:0]
	for entries := range keyindex.Keys(sorted) {
		winner, err := w.latest(entries)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e != winner {
				w.kill(e.Row())
			}
		}
		winners = append(winners, winner)
	}
	if err := w.index.Find(ctx, winners, func(_ int, row int64) { w.kill(row) }); err != nil {
		return err
	}
	for _, e := range winners {
		if w.alive(e.Row()) {
			if err := w.index.Add(ctx, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// latest returns the change of the highest version, and of equal ones the last.
func (w *Writer) latest(entries []keyindex.Entry) (winner keyindex.Entry, _ error) {
	if len(entries) == 1 {
		return entries[0], nil
	}
	var highest change.Version
	for _, e := range entries {
		v, err := w.versions.at(e.Row())
		if err != nil {
			return winner, err
		}
		if cmp.Or(cmp.Compare(v.Order, highest.Order), cmp.Compare(v.Ordinal, highest.Ordinal)) >= 0 {
			winner, highest = e, v
		}
	}
	return winner, nil
}

func (w *Writer) resolveBag(ctx context.Context, sorted []keyindex.Entry) error {
	distinct := sorted[:0]
	var owed []int
	for entries := range keyindex.Keys(sorted) {
		distinct, owed = append(distinct, entries[0]), append(owed, len(entries))
	}
	return w.index.Find(ctx, distinct, func(i int, row int64) {
		if owed[i] > 0 && w.kill(row) {
			owed[i]--
		}
	})
}
