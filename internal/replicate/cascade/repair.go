package cascade

import (
	"context"
	"errors"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// Repair is step 2. It comes between two transactions, once all their rows are written. A table that is
// being backfilled stays suspect, and so does one that is locked or has changed in the source. So does one
// that must be compared in full, unless the repair is thorough.
func (tr *Tracker) Repair(ctx context.Context, thorough bool) error {
	writers := &writersWait{source: tr.config.Source}
	if err := tr.fetchAllMoved(ctx, writers); err != nil {
		return err
	}
	for t, s := range tr.suspected {
		var err error
		switch {
		case t.State.Phase == state.Waiting || t.State.Live == nil:
			// Its backfill will read every row.
		case len(t.State.Live.Table.Key) == 0:
			tr.config.Tables.Invalidate(t, "a foreign key may have changed its rows, and it has no key to read them by")
		case t.State.Phase == state.Loading, !thorough && s.allRows:
			continue
		default:
			err = tr.correct(ctx, writers, t, s)
		}
		if isUnreadable(err) {
			continue
		}
		if err := tr.config.Tables.HandleError(t, err); err != nil {
			return err
		}
		delete(tr.suspected, t)
		t.State.Suspect = false
		tr.config.Unsaved.Add(t)
	}
	tr.repairAt = time.Now().Add(tr.config.RepairEvery)
	return nil
}

// isUnreadable reports whether an error says that the source's table cannot be read just now.
func isUnreadable(err error) bool {
	return errors.Is(err, contract.ErrChanged) || errors.Is(err, contract.ErrBusy)
}

// writersWait waits until readers of the source see what the stream has delivered. Once is enough for a repair.
type writersWait struct {
	source contract.Source
	done   bool
}

func (w *writersWait) await(ctx context.Context, t *running.Table) error {
	if w.done {
		return nil
	}
	w.done = true
	return w.source.AwaitWriters(ctx, t.State.Copied.ID, func(string) {})
}

// fetchAllMoved writes the rows that have new keys. Those may lead to more in their children.
func (tr *Tracker) fetchAllMoved(ctx context.Context, writers *writersWait) error {
	for again := true; again; {
		again = false
		for t, s := range tr.suspected {
			for name, set := range s.moved {
				delete(s.moved, name)
				again = true
				err := tr.fetchMoved(ctx, writers, t, set)
				if err != nil {
					tr.reloadRekeyed(t, set.columns())
				}
				if isUnreadable(err) {
					continue
				}
				if err := tr.config.Tables.HandleError(t, err); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (tr *Tracker) fetchMoved(ctx context.Context, writers *writersWait, t *running.Table, set *valueSet) error {
	live := t.State.Live
	if live == nil || live.Table != set.of || len(set.of.Key) == 0 {
		return contract.ErrChanged
	}
	if err := writers.await(ctx, t); err != nil {
		return err
	}
	out := tr.corrector.writer(ctx, live)
	movesKey := slices.ContainsFunc(set.columns(), live.Table.IsKey)
	children := tr.links.updatedWith(t, set.columns())
	tr.remember(t, change.NewBatch(live.Table))
	err := tr.corrector.readAgain(ctx, live.Table, set.keys, func(row []schema.Value, _ uint64) error {
		for _, c := range children {
			if places := c.places(live.Table); places == nil || c.table == t {
				tr.expectValues(c, nil)
			} else if values := picked(row, places); values != nil {
				tr.expectValues(c, values)
			}
		}
		if !movesKey {
			return nil
		}
		return tr.corrector.add(out, change.Insert, row)
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

// correct reads a table's suspect rows again, and writes those that have changed.
func (tr *Tracker) correct(ctx context.Context, writers *writersWait, t *running.Table, s *pendingRepair) error {
	if err := writers.await(ctx, t); err != nil {
		return err
	}
	began := time.Now()
	live := t.State.Live
	s.allRows = s.allRows || s.old.outdated(live.Table)
	wrong, err := tr.corrector.findWrong(ctx, live, s)
	if s.allRows {
		tr.restUntil = time.Now().Add(time.Since(began))
	}
	if err != nil {
		return err
	}
	tr.remember(t, wrong)
	return tr.corrector.rewrite(ctx, live, wrong)
}

// remember notes that a table is being read ahead of the stream. Its rows matter only if it has children.
func (tr *Tracker) remember(t *running.Table, corrected *change.Batch) {
	if len(tr.links.children(t)) == 0 {
		corrected = nil
	}
	tr.rereads.add(t, corrected)
}
