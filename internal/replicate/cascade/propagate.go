package cascade

import (
	"context"
	"maps"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/running"
	"instep/internal/schema"
)

// Propagate is step 1: it carries pending repairs down to the children's children. No write may be under
// way, so that each row is either in hand or in the copy.
func (tr *Tracker) Propagate(ctx context.Context) error {
	for again := true; again; {
		again = false
		for t, s := range tr.suspected {
			if !s.fresh {
				continue
			}
			s.fresh = false
			again = true
			err := tr.propagateFrom(ctx, t, s)
			if err := tr.config.Tables.HandleError(t, err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (tr *Tracker) propagateFrom(ctx context.Context, t *running.Table, s *pendingRepair) error {
	live := t.State.Live
	rowsAreKnown := !s.allRows && !s.replayed && t.IsStreaming() && live != nil && tr.rereads.remembersAll(t) && !s.old.outdated(live.Table)
	var byValue []child
	var places [][]int
	for _, c := range tr.links.children(t) {
		deleted := s.removes && c.link.OnDelete != ""
		updated := c.link.OnUpdate != "" && c.refersTo(t, s.alters)
		if deleted {
			tr.suspectAction(c, true)
		}
		if updated {
			tr.suspectAction(c, false)
		}
		// A child that was read ahead of the stream may hold values that this table has since
		// left behind, and that its copy never had. So its rows do not lead to that child.
		ahead := updated && (tr.rereads.isAhead(c.table) || !c.table.IsStreaming())
		switch {
		case !deleted && !updated:
		case rowsAreKnown && !ahead && c.places(live.Table) != nil:
			byValue = append(byValue, c)
			places = append(places, c.places(live.Table))
		default:
			tr.suspectValues(c, nil)
		}
	}
	if byValue == nil {
		return nil
	}
	err := tr.candidates(ctx, t, s, func(row []schema.Value) {
		for i, c := range byValue {
			if values := picked(row, places[i]); values != nil {
				tr.suspectValues(c, values)
			}
		}
	})
	if err != nil {
		for _, c := range byValue {
			tr.suspectValues(c, nil)
		}
	}
	return err
}

// candidates passes every row that a cascade may have changed, in the version of the live generation.
func (tr *Tracker) candidates(ctx context.Context, t *running.Table, s *pendingRepair, each func([]schema.Value)) error {
	tr.rereads.eachRow(t, each)
	for _, set := range slices.Collect(maps.Values(s.old)) {
		keys := set.keys.Clone() // a table that is its own child adds to the set meanwhile
		if t.Rows.To != nil && t.Rows.To.Table == set.of {
			set.eachMatch(t.Rows.Whole, each)
		}
		err := tr.config.Sink.Scan(ctx, t.State.Live, keys, func(row []schema.Value, _ uint64) error {
			each(row)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eachMatch passes those of a batch's rows that have values of the set.
func (s *valueSet) eachMatch(rows *change.Batch, each func([]schema.Value)) {
	places := s.keys.Table.KeyIndexes()
	var key []byte
	var row []schema.Value
	for i := range rows.Len() {
		key = rows.AppendKey(key[:0], i, places)
		if s.seen[string(key)] {
			row = rows.Row(i, row)
			each(row)
		}
	}
}
