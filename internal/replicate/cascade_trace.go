package replicate

import (
	"maps"
	"slices"

	"instep/internal/schema"
)

// trace is step 1 of following cascades: it carries suspicions down to the children's children.
func (f *follower) trace() error {
	if len(f.suspected) == 0 {
		return nil
	}
	if err := f.endFlush(); err != nil { // each row is then in hand or in the copy
		return err
	}
	for again := true; again; {
		again = false
		for t, s := range f.suspected {
			if s.fresh {
				s.fresh, again = false, true
				if err := f.blame(t, f.traceFrom(t, s)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (f *follower) traceFrom(t *table, s *suspicion) error {
	var told []child
	var places [][]int
	known := !s.any && t.Phase == Streaming && t.Live != nil && !s.replayed && !t.forgetful() && !s.old.outdated(t.Live.Table)
	for _, c := range f.childrenOf(t) {
		deleted, updated := s.removes && c.link.OnDelete != "", c.link.OnUpdate != "" && c.refersTo(t, s.alters)
		if deleted {
			f.suspect(c.table, c.link, true)
		}
		if updated {
			f.suspect(c.table, c.link, false)
		}
		// A child that was read ahead of the stream may hold values that this table has since
		// left behind, and that its copy never had. So its rows do not lead to that child.
		ahead := updated && (len(c.table.rereads) > 0 || c.table.Phase != Streaming)
		switch {
		case !deleted && !updated:
		case known && !ahead && c.places(t.Live.Table) != nil:
			told, places = append(told, c), append(places, c.places(t.Live.Table))
		default:
			f.suspectValues(c.table, c.link, nil)
		}
	}
	if told == nil {
		return nil
	}
	err := f.candidates(t, s, func(row []schema.Value, _ uint64) error {
		for i, c := range told {
			if values := picked(row, places[i]); values != nil {
				f.suspectValues(c.table, c.link, values)
			}
		}
		return nil
	})
	for i := 0; err != nil && i < len(told); i++ {
		f.suspectValues(told[i].table, told[i].link, nil)
	}
	return err
}

// candidates passes every row that may have been a child, in the version of the live generation.
func (f *follower) candidates(t *table, s *suspicion, each Emit) error {
	var row []schema.Value
	for _, r := range t.rereads {
		for i := 0; r.rows != nil && i < r.rows.Len(); i++ {
			row = r.rows.Row(i, row)
			_ = each(row, 0) // it cannot fail
		}
	}
	for _, set := range slices.Collect(maps.Values(s.old)) {
		// A copy, since a table that is its own child adds to the set meanwhile.
		keys, places := set.Clone(), set.Table.KeyIndexes()
		var key []byte
		for i := 0; t.to != nil && t.to.Table == set.of && i < t.rows.Len(); i++ {
			key = t.rows.AppendKey(key[:0], i, places)
			if set.seen[string(key)] {
				row = t.rows.Row(i, row)
				_ = each(row, 0)
			}
		}
		if err := f.sink.Scan(f.ctx, t.Live, keys, each); err != nil {
			return err
		}
	}
	return nil
}
