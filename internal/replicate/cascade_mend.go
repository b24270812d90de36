package replicate

import (
	"errors"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
)

const (
	// correctionOrdinal puts a correction after the changes and the loads that precede its boundary.
	correctionOrdinal = loadOrdinal + loadOrdinal/2
	// mostWrong bounds the rows that are corrected at once. A table with more is loaded again.
	mostWrong = 32 << 20
	// mostRemembered bounds the corrected rows that a table remembers.
	mostRemembered = 4 << 20
)

// reread is a reading of the source that the stream has not passed yet.
type reread struct {
	until uint64 // or 0, if that is not known yet
	// rows are those that it corrected, as the copy had them, or nil if they are forgotten.
	rows *change.Batch
}

// forgetful reports whether the table may have corrected rows that it does not remember.
func (t *table) forgetful() bool {
	return slices.ContainsFunc(t.rereads, func(r *reread) bool { return r.rows == nil || r.rows.Table != t.Live.Table })
}

// mend is step 2 of following cascades. It comes between transactions. A table that is being
// loaded, or whose source is ahead by a schema change, stays suspect. So does one that needs a
// sweep, unless the mending is thorough.
func (f *follower) mend(thorough bool) error {
	if len(f.suspected) == 0 {
		return nil
	}
	if err := f.flush(); err != nil {
		return err
	}
	settled := false
	settle := func(t *table) (err error) { // readers of the source must see what the stream has delivered
		if !settled {
			settled, err = true, f.source.Settle(f.ctx, t.Copied.ID, func(string) {})
		}
		return err
	}
	if err := f.fetchMoved(settle); err != nil {
		return err
	}
	for t, s := range f.suspected {
		var err error
		switch {
		case t.Phase == Waiting || t.Live == nil:
		case len(t.Live.Table.Key) == 0:
			f.invalidate(t, "a foreign key may have changed its rows, and it has no key to read them by")
		case t.Phase == Loading, !thorough && s.any:
			continue
		default:
			err = settle(t)
			if err == nil {
				err = f.correct(t, s)
			}
		}
		if errors.Is(err, ErrChanged) || isBusy(err) {
			continue
		} else if err := f.blame(t, err); err != nil {
			return err
		}
		delete(f.suspected, t)
		t.Suspect, f.touched[t] = false, true
	}
	f.flushAt = time.Now().Add(flushEvery)
	return nil
}

// fetchMoved writes the rows that have new keys.
func (f *follower) fetchMoved(settle func(*table) error) error {
	for again := true; again; {
		again = false
		for t, s := range f.suspected {
			for name, set := range s.moved {
				delete(s.moved, name)
				again = true
				err := ErrChanged
				if t.Live != nil && t.Live.Table == set.of && len(set.of.Key) > 0 {
					err = settle(t)
					if err == nil {
						err = f.fetch(t, set)
					}
				}
				if err != nil {
					f.loseTrack(f.rekeyed(t, set.Table.Key, nil))
				}
				if !errors.Is(err, ErrChanged) && !isBusy(err) {
					if err := f.blame(t, err); err != nil {
						return err
					}
				}
			}
		}
	}
	return nil
}

func (f *follower) fetch(t *table, set *valueSet) error {
	g, columns := t.Live, set.Table.Key
	out := f.corrections(t)
	moves := slices.ContainsFunc(columns, g.Table.IsKey)
	followers := f.followers(t, columns)
	f.remember(t, change.NewBatch(g.Table))
	err := f.readAgain(g.Table, set.Batch, func(row []schema.Value, _ uint64) error {
		for _, c := range followers {
			if places := c.places(g.Table); places == nil || c.table == t {
				f.expect(c.table, change.Link{Columns: c.link.Columns, Indirect: true}, nil)
			} else if values := picked(row, places); values != nil {
				f.expect(c.table, c.link, values)
			}
		}
		if !moves {
			return nil
		}
		return out.add(change.Insert, row)
	})
	if err != nil {
		return err
	}
	return out.write()
}

func (f *follower) readAgain(t *schema.Table, keys *change.Batch, emit Emit) error {
	if keys.Len() == 0 {
		return nil
	}
	snapshot, err := openNow(f.ctx, f.source, t)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	return snapshot.Lookup(f.ctx, keys, emit)
}

// correct reads the suspects again, and writes those that have changed.
func (f *follower) correct(t *table, s *suspicion) error {
	began, table := time.Now(), t.Live.Table
	s.any = s.any || s.old.outdated(table)
	wrong, err := f.findWrong(t, s)
	if s.any {
		f.restUntil = time.Now().Add(time.Since(began))
	}
	if err != nil {
		return err
	}
	out, keys := f.corrections(t), table.KeyIndexes()
	gone := map[string]int{}
	for row := range wrong.Len() {
		gone[string(wrong.AppendKey(nil, row, keys))] = row
	}
	f.remember(t, wrong)
	err = f.readAgain(table, wrong, func(row []schema.Value, _ uint64) error {
		delete(gone, string(appendKey(nil, row, keys)))
		return out.add(change.Update, row)
	})
	for _, row := range gone {
		if err == nil {
			err = out.add(change.Delete, wrong.Row(row, nil))
		}
	}
	if err != nil {
		return err
	}
	return out.write()
}

// findWrong returns the copy's suspect rows that the source lacks, or has with other parents.
func (f *follower) findWrong(t *table, s *suspicion) (*change.Batch, error) {
	table := t.Live.Table
	narrow := table.Without(func(c schema.Column) bool { return !table.IsKey(c.ID) && !slices.Contains(s.alters, c.ID) })
	var wide, all []int // the narrow table's columns, in either table
	for i, c := range narrow.Columns {
		wide, all = append(wide, table.Index(c.ID)), append(all, i)
	}
	wrong, suspects := change.NewBatch(table), change.NewBatch(table)
	var key []byte
	var values []schema.Value
	compare := func() error {
		defer suspects.Reset()
		right := make(map[string]bool, suspects.Len())
		err := f.readAgain(narrow, suspects, func(row []schema.Value, _ uint64) error {
			right[string(appendKey(nil, row, all))] = true
			return nil
		})
		for row := 0; row < suspects.Len() && err == nil; row++ {
			key = suspects.AppendKey(key[:0], row, wide)
			if !right[string(key)] {
				values = suspects.Row(row, values)
				wrong.Add(change.Load, change.Version{}, time.Time{}, values)
				if wrong.Size() > mostWrong {
					err = Reloadf("a foreign key has changed more of its rows than are worth reading one by one")
				}
			}
		}
		return err
	}
	collect := func(row []schema.Value, _ uint64) error {
		suspects.Add(change.Load, change.Version{}, time.Time{}, row)
		if suspects.Len() < compareRows && suspects.Size() < compareSize {
			return nil
		}
		return compare()
	}
	if s.any {
		s.old = valueSets{"": {of: table}}
	}
	for _, set := range s.old {
		if err := f.sink.Scan(f.ctx, t.Live, set.Batch, collect); err != nil {
			return nil, err
		}
	}
	return wrong, compare()
}

// corrector writes rows that were read at the present boundary.
type corrector struct {
	*follower
	to    *Generation
	batch *change.Batch
}

func (f *follower) corrections(t *table) *corrector {
	return &corrector{f, t.Live, change.NewBatch(t.Live.Table)}
}

func (c *corrector) add(op change.Op, row []schema.Value) error {
	c.corrected++
	version := change.Version{Order: c.checkpoint.Era<<eraShift | (c.order - 1), Ordinal: correctionOrdinal + uint64(c.epoch)<<32 + uint64(c.corrected)}
	c.copy.Stats.Changes.Add(1)
	c.batch.Add(op, version, c.tx.Time, row)
	if c.batch.Size() < flushSize/writers {
		return nil
	}
	return c.write()
}

func (c *corrector) write() error {
	if c.batch.Len() == 0 {
		return nil
	}
	defer c.batch.Reset()
	if err := c.frontier.noteReread(c.ctx, c.sink, c.to.Table.ID); err != nil {
		return err
	}
	return c.writeLocked(c.ctx, c.to, c.batch)
}

// remember notes that the table is being read ahead of the stream, and which rows are corrected.
func (f *follower) remember(t *table, rows *change.Batch) {
	size := rows.Size()
	for _, r := range t.rereads {
		if r.rows != nil {
			size += r.rows.Size()
		}
	}
	r := &reread{rows: rows}
	if size > mostRemembered || len(f.childrenOf(t)) == 0 {
		r.rows = nil
	}
	t.rereads = append(t.rereads, r)
	t.Ahead = true
	f.touched[t] = true
	f.reading[t] = true
}

// expire forgets the readings that the stream has passed, and finds out when it will pass the others.
func (f *follower) expire() {
	var unknown []*reread
	for t := range f.reading {
		if s := f.suspected[t]; s == nil || !s.fresh {
			t.rereads = slices.DeleteFunc(t.rereads, func(r *reread) bool { return r.until != 0 && r.until <= f.order })
		}
		for _, r := range t.rereads {
			if r.until == 0 {
				unknown = append(unknown, r)
			}
		}
		if len(t.rereads) == 0 {
			delete(f.reading, t)
			t.Ahead, f.touched[t] = false, true
		}
	}
	if unknown == nil || f.asking {
		return
	}
	f.asking = true
	f.tasks.Go(func() {
		until, err := f.source.Now(f.ctx)
		f.post(f.ctx, func() error {
			for _, r := range unknown {
				r.until = until
			}
			f.asking = false
			return err
		})
	})
}

// sameNames reports whether a table and all its columns have kept their names. Otherwise a reading
// that was ahead of the stream may have found others under them.
func sameNames(before, after *schema.Table) bool {
	return before.Name == after.Name && !slices.ContainsFunc(before.Columns, func(c schema.Column) bool {
		at := after.Index(c.ID)
		return at < 0 || after.Columns[at].Name != c.Name
	})
}

// resumeSuspicions takes up what an earlier run had left undone, of which only the fact is stored.
func (f *follower) resumeSuspicions(t *table) {
	if t.Ahead {
		t.rereads, f.reading[t] = []*reread{{}}, true
	}
	if t.Suspect {
		s := f.suspicionOf(t)
		for _, link := range t.Source.Links {
			s.alters = append(s.alters, link.Columns...)
		}
		s.any = true
	}
}

// needsMending reports whether a table that readers see is suspect, and if it needs a sweep.
func (f *follower) needsMending() (suspect, sweep bool) {
	for t, s := range f.suspected {
		if t.Phase == Streaming {
			suspect, sweep = true, sweep || s.any
		}
	}
	return suspect, sweep
}

// forgoMoved comes before a commit for which the source cannot be read. Only a load finds moved rows afterwards.
func (f *follower) forgoMoved() {
	for t, s := range f.suspected {
		for _, set := range s.moved {
			f.loseTrack(f.rekeyed(t, set.Table.Key, nil))
		}
	}
}
