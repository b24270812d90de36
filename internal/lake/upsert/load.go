package upsert

import (
	"context"
	"slices"

	"instep/internal/lake/content"
	"instep/internal/lake/evolution"
	"instep/internal/lake/keyindex"
)

// Loaded rows are only written down, so a load costs little more than its Parquet. They may repeat,
// and may be older than a change that came before them. ReconcileLoad sorts that out.

// ReconcileLoad deletes the rows loaded so far that do not count. It must follow Resolve. It can be
// repeated, and the load can go on.
func (w *Writer) ReconcileLoad(ctx context.Context, s *evolution.Schema) error {
	reconcile := w.rows.applyTombstones
	needed := content.Tombstones
	if s.Keyed() {
		reconcile = w.rows.deduplicateLoaded
		needed = content.Loaded
	}
	if !slices.ContainsFunc(w.files.Data, func(f *content.File) bool { return f.Role == needed }) {
		return nil
	}
	w.ResetIndex()
	return w.eachRepeatedKey(ctx, s, allRows, reconcile)
}

// CountRepeatedKeys returns how many keys have several live rows.
func (w *Writer) CountRepeatedKeys(ctx context.Context, s *evolution.Schema) (count int, err error) {
	err = w.eachRepeatedKey(ctx, s, liveRows, func([]keyindex.Entry) { count++ })
	return count, err
}

// eachRepeatedKey gives the rows of each key that has several.
func (w *Writer) eachRepeatedKey(ctx context.Context, s *evolution.Schema, which scope, each func([]keyindex.Entry)) error {
	var index keyindex.Index
	defer index.Close()
	spans := len(w.rows.spans)
	defer func() { w.rows.spans = w.rows.spans[:spans] }()
	for _, f := range w.files.Data {
		if !f.Removed {
			if err := w.indexFile(ctx, s, &index, f, which); err != nil {
				return err
			}
		}
	}
	return index.InOrder(ctx, func(sorted []keyindex.Entry) error {
		for entries := range keyindex.Keys(sorted) {
			if len(entries) > 1 {
				each(entries)
			}
		}
		return nil
	})
}

// deduplicateLoaded keeps one loaded row of a key, and none if the key has changed during the load.
func (n *numbering) deduplicateLoaded(entries []keyindex.Entry) {
	taken := slices.ContainsFunc(entries, func(e keyindex.Entry) bool { return n.role(e) != content.Loaded })
	for _, e := range entries {
		if n.role(e) != content.Loaded {
			continue
		}
		if taken {
			n.delete(e.Row())
		}
		taken = taken || n.isLive(e.Row())
	}
}

// applyTombstones has each tombstone of a keyless table delete one of the equal rows, and be used up by that.
func (n *numbering) applyTombstones(entries []keyindex.Entry) {
	var unused []keyindex.Entry
	for _, e := range entries {
		if n.role(e) == content.Tombstones && n.isLive(e.Row()) {
			unused = append(unused, e)
		}
	}
	for _, e := range entries {
		if len(unused) > 0 && n.role(e) != content.Tombstones && n.isLive(e.Row()) {
			n.delete(e.Row())
			n.delete(unused[0].Row())
			unused = unused[1:]
		}
	}
}
