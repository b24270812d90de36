package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/lake/catalog"
	"instep/internal/schema"
)

// Rows gives rows that fit a version of a schema.
type Rows func(s *Schema, each func(row []schema.Value) error) error

// Append adds rows to a table that no copy owns, all or none, and returns how many they were. If the
// table has a key, a row replaces any that has its key.
func (l *Lake) Append(ctx context.Context, name schema.Name, rows Rows) (count int64, _ *Table, err error) {
	t, err := l.unowned(ctx, name)
	if err != nil {
		return 0, nil, err
	}
	w := t.Writer()
	defer w.Close()
	batch := change.NewBatch(t.Schema().Table())
	err = rows(t.Schema(), func(row []schema.Value) error {
		count++
		batch.Add(change.Insert, change.Version{}, time.Time{}, row)
		if batch.Size() < groupSize {
			return nil
		}
		defer batch.Reset()
		return w.Apply(ctx, batch)
	})
	if err == nil {
		err = w.Apply(ctx, batch)
	}
	if err == nil {
		err = w.do(ctx, func() error { return w.resolve(ctx) })
	}
	if err != nil {
		w.discard(ctx)
		return 0, nil, err
	}
	added := slices.DeleteFunc(slices.Clone(w.data), func(f *file) bool { return f.snapshot != 0 })
	committed, err := w.commitAppend(ctx, t, added)
	return count, committed, err
}

// commitAppend commits, and if another writer was first, offers the same files to the table as that
// has left it. It cannot if they are of an earlier schema, or have been swept.
func (w *Writer) commitAppend(ctx context.Context, base *Table, added []*file) (*Table, error) {
	next, err := w, w.CommitAlone(ctx, base.Name, Fence{})
	for i := 0; errors.Is(err, catalog.ErrConflict) && i < 5*attempts; i++ {
		var t *Table
		t, err = w.lake.unowned(ctx, base.Name)
		switch {
		case err != nil:
		case t.Schema().Version != base.Schema().Version:
			err = Mismatch{base.Schema().Version, t.Schema()}
		case t.meta.UUID != base.meta.UUID:
			err = errors.New("another table has taken its name meanwhile")
		case t.meta.number(sweptProperty) != base.meta.number(sweptProperty):
			base, err = t, w.copyFiles(ctx, added)
		}
		if err != nil {
			w.discard(ctx)
			break
		}
		next = t.Writer()
		err = next.do(ctx, func() error { return next.addFiles(ctx, added) })
		if err == nil {
			err = next.CommitAlone(ctx, base.Name, Fence{})
		}
		next.Close()
	}
	return &next.Table, err
}

// copyFiles gives files names that no sweep so far has listed. One that has may yet remove the old.
func (w *Writer) copyFiles(ctx context.Context, added []*file) error {
	for _, f := range added {
		key := w.newKey(dataPart, plain.prefix(), ".parquet")
		if err := w.lake.store.Copy(ctx, f.key, key); errors.Is(err, fs.ErrNotExist) {
			return errors.New("an expiry has removed its files meanwhile\n  nothing was committed; run the same command again")
		} else if err != nil {
			return err
		}
		f.key = key
	}
	return nil
}

// addFiles takes rows that have been written already, as if they were applied in their order.
func (w *Writer) addFiles(ctx context.Context, added []*file) error {
	keyed := len(w.Schema().Key) > 0
	w.unresolved = keyed
	w.versions.reset(w.next)
	for _, f := range added {
		f = &file{key: f.key, rows: f.rows, size: f.size, version: f.version, stats: f.stats, indexed: keyed}
		w.data = append(w.data, f)
		if !keyed {
			continue
		}
		if err := w.indexFile(ctx, &w.noted, f, true); err != nil {
			return err
		}
		for range f.rows {
			if err := w.versions.add(change.Version{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// Maintain does the compaction and the sweep that are due for a table that no copy owns. If another
// writer commits meanwhile, it leaves them to that one.
func (t *Table) Maintain(ctx context.Context) error {
	w := t.Writer()
	defer w.Close()
	_, err := w.CompactSome(ctx, fileSize*2)
	if err == nil {
		err = w.CommitAlone(ctx, t.Name, Fence{})
	}
	if err == nil && w.SweepDue() {
		_, err = w.Sweep(ctx, w.Retention(), Fence{}, nil)
	}
	if errors.Is(err, catalog.ErrConflict) {
		return nil
	}
	return err
}

// Update runs a change that ends in a commit. If another writer was first, it begins again from there.
func (l *Lake) Update(ctx context.Context, name schema.Name, change func(*Writer) error) error {
	for range 3 {
		t, err := l.Table(ctx, name)
		if err != nil {
			return err
		}
		w := t.Writer()
		err = change(w)
		if !errors.Is(err, catalog.ErrConflict) {
			w.Close()
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		}
		w.discard(ctx)
	}
	return fmt.Errorf("%s: %w\n  nothing was changed; whatever writes to it also compacts and expires it", name, catalog.ErrConflict)
}
