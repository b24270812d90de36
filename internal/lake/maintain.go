package lake

import (
	"context"
	"errors"
	"slices"
	"time"

	"instep/internal/lake/catalog"
	"instep/internal/lake/content"
	"instep/internal/lake/evolution"
	"instep/internal/lake/maintenance"
	"instep/internal/lake/metadata"
	"instep/internal/schema"
)

// Maintain does the compaction and the sweep that are due for a table that no copy owns. If another
// writer commits meanwhile, it leaves them to that one.
func (t *Table) Maintain(ctx context.Context) error {
	err := t.maintain(ctx)
	if errors.Is(err, catalog.ErrConflict) {
		return nil
	}
	return err
}

func (t *Table) maintain(ctx context.Context) error {
	w := t.Writer()
	defer w.Close()
	if _, err := w.CompactSome(ctx, 2*content.TargetFileSize); err != nil {
		return err
	}
	if err := w.CommitAlone(ctx, t.Name, Fence{}); err != nil {
		return err
	}
	if !w.Table.SweepDue() {
		return nil
	}
	_, err := w.Sweep(ctx, w.Table.Retention(), Fence{}, nil)
	return err
}

// Compact leaves no deleted row, and no two small files.
func (w *Writer) Compact(ctx context.Context) error {
	return w.do(ctx, func() error {
		if err := w.flush(ctx); err != nil {
			return err
		}
		return w.tx.compact(ctx, maintenance.FullCompaction(w.tx.files.Data))
	})
}

// CompactSome takes one step of compaction, if one is due that reads at most so many bytes. It
// reports whether it did.
func (w *Writer) CompactSome(ctx context.Context, budget int64) (did bool, err error) {
	if !w.filesRead && !maintenance.MayNeedCompaction(w.Table.Current()) {
		return false, nil
	}
	err = w.do(ctx, func() error {
		if err := w.flush(ctx); err != nil {
			return err
		}
		files := maintenance.CompactionStep(w.tx.files.Data, budget)
		did = len(files) > 0
		return w.tx.compact(ctx, files)
	})
	return did, err
}

// SetRetention says how long the table keeps a state after the next has replaced it.
func (w *Writer) SetRetention(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if d != w.Table.Retention() {
		w.tx.meta.SetNumber(metadata.RetentionProperty, d.Milliseconds())
	}
}

// Swept is what a sweep has removed.
type Swept struct {
	Snapshots, Files int
	Size             int64
}

// Sweep expires the states that were replaced longer ago than some time, commits, and removes the
// files that nothing needs. The copy that owns the table gives its fence and its drafts. Anyone else
// leaves alone what may be a draft.
func (w *Writer) Sweep(ctx context.Context, olderThan time.Duration, fence Fence, drafts []*Writer) (Swept, error) {
	t := &w.Table
	store := w.tx.warehouse.Store
	before := len(t.Snapshots())
	if err := w.Stage(ctx, ""); err != nil {
		return Swept{}, err
	}
	now := time.Now()
	listed, err := store.List(ctx, t.folder)
	if err != nil {
		return Swept{}, err
	}
	w.tx.meta.ExpireSnapshots(now, olderThan)
	reachable, err := maintenance.Reachable(ctx, t.lake.manifests(), &t.meta, t.Location, w.tx.staged)
	if err != nil {
		return Swept{}, err
	}
	orphans := maintenance.Sweep{
		Reachable:    reachable,
		DraftFolders: draftFolders(drafts),
		KnowsDrafts:  fence.Owner != "",
		Generation:   t.Generation(),
		Now:          now,
		OlderThan:    olderThan,
	}.Orphans(listed)
	swept := Swept{Snapshots: max(before-len(t.Snapshots()), 0), Files: len(orphans.Keys), Size: orphans.Size}
	w.tx.meta.MarkSwept(now, orphans.More)
	if err := w.CommitAlone(ctx, t.Name, fence); err != nil {
		return Swept{}, err
	}
	return swept, store.Delete(ctx, orphans.Keys)
}

// Exclude notes the columns of which Purge must leave no value. That is stored, since by then the table
// may follow another of its source, to which the ids mean nothing.
func (w *Writer) Exclude(source schema.TableID, columns []schema.ColumnID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(columns) == 0 {
		return
	}
	fields := w.Table.meta.Fields(metadata.ExcludedProperty)
	for _, s := range w.Table.Schemas {
		for _, c := range s.Columns {
			if s.Source == source && slices.Contains(columns, c.ID) && !slices.Contains(fields, c.Field) {
				fields = append(fields, c.Field)
				w.tx.meta.SetFields(metadata.ExcludedProperty, fields)
			}
		}
	}
}

// Purge leaves no value of the excluded columns in any file. If a version has had one of them, that
// costs the table all its earlier states.
func (w *Writer) Purge(ctx context.Context, fence Fence, drafts []*Writer) error {
	t := &w.Table
	purged := t.meta.Fields(metadata.PurgedProperty)
	fields := slices.DeleteFunc(t.meta.Fields(metadata.ExcludedProperty), func(field int) bool { return slices.Contains(purged, field) })
	if len(fields) == 0 {
		return nil
	}
	hasAny := func(s *evolution.Schema) bool {
		return slices.ContainsFunc(s.Columns, func(c evolution.Column) bool { return slices.Contains(fields, c.Field) })
	}
	if hasAny(t.Schema()) {
		return errors.New("a column that the table shows cannot be purged")
	}
	err := w.do(ctx, func() error {
		files := slices.DeleteFunc(slices.Clone(w.tx.files.Data), func(f *content.File) bool { return !hasAny(t.Schemas[f.Version-1]) })
		if err := w.tx.compact(ctx, files); err != nil {
			return err
		}
		w.tx.manifests.MarkStale() // the entries of removed files hold the bounds of their values
		return w.tx.snapshot(ctx, metadata.Compacted)
	})
	if err != nil {
		return err
	}
	if _, err := w.Sweep(ctx, 0, fence, drafts); err != nil {
		return err
	}
	w.tx.meta.SetFields(metadata.PurgedProperty, append(purged, fields...))
	return w.CommitAlone(ctx, t.Name, fence)
}
