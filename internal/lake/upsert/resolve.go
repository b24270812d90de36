package upsert

import (
	"context"

	"instep/internal/lake/content"
	"instep/internal/lake/evolution"
	"instep/internal/lake/keyindex"
)

// Resolve finishes the open files, and deletes the rows that the pending changes have superseded.
func (w *Writer) Resolve(ctx context.Context, s *evolution.Schema) error {
	if err := w.output.Finish(ctx); err != nil {
		return err
	}
	if !w.unresolved {
		return nil
	}
	if err := w.completeIndex(ctx, s); err != nil {
		return err
	}
	resolve := w.resolveKeyless
	if s.Keyed() {
		resolve = w.resolveKeyed
	}
	if err := w.pending.InOrder(ctx, func(sorted []keyindex.Entry) error { return resolve(ctx, sorted) }); err != nil {
		return err
	}
	w.pending.Close()
	w.versions.reset(0)
	w.unresolved = false
	if w.rows.next > keyindex.MostRows/2 { // a run that lasts for months would use up the numbers
		w.ResetIndex()
	}
	return w.stored.Tidy(ctx)
}

// completeIndex reads the keys of the files that the index lacks.
func (w *Writer) completeIndex(ctx context.Context, s *evolution.Schema) error {
	w.stored.Wanted = w.rows.isLive
	w.rows.dropRemovedFiles()
	for _, f := range w.files.Data {
		if f.Indexed || f.Removed || f.Role != content.Plain {
			continue
		}
		if err := w.indexFile(ctx, s, &w.stored, f, liveRows); err != nil {
			return err
		}
		f.Indexed = true
	}
	return nil
}

// resolveKeyed leaves each key with the row of its latest change, or with none.
func (w *Writer) resolveKeyed(ctx context.Context, sorted []keyindex.Entry) error {
	winners := sorted[:0]
	for entries := range keyindex.Keys(sorted) {
		winner, err := w.versions.latest(entries)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if e != winner {
				w.rows.delete(e.Row())
			}
		}
		winners = append(winners, winner)
	}
	if err := w.stored.Find(ctx, winners, func(_ int, row int64) { w.rows.delete(row) }); err != nil {
		return err
	}
	for _, e := range winners {
		if w.rows.isLive(e.Row()) {
			if err := w.stored.Add(ctx, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// resolveKeyless deletes one equal row for each deletion.
func (w *Writer) resolveKeyless(ctx context.Context, sorted []keyindex.Entry) error {
	distinct := sorted[:0]
	var deletions []int
	for entries := range keyindex.Keys(sorted) {
		distinct = append(distinct, entries[0])
		deletions = append(deletions, len(entries))
	}
	return w.stored.Find(ctx, distinct, func(i int, row int64) {
		if deletions[i] == 0 {
			return
		}
		wasLive := w.rows.delete(row)
		if wasLive {
			deletions[i]--
		}
	})
}
