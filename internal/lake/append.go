package lake

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/lake/catalog"
	"instep/internal/lake/content"
	"instep/internal/lake/evolution"
	"instep/internal/lake/metadata"
	"instep/internal/schema"
)

// Rows gives rows that fit a version of a schema.
type Rows func(s *evolution.Schema, each func(row []schema.Value) error) error

// Append adds rows to a table that no copy owns, all or none, and returns how many they were. If the
// table has a key, a row replaces any that has its key.
func (l *Lake) Append(ctx context.Context, name schema.Name, rows Rows) (count int64, _ *Table, err error) {
	t, err := l.unowned(ctx, name)
	if err != nil {
		return 0, nil, err
	}
	a := &appender{base: t, writer: t.Writer()}
	defer a.writer.Close()
	count, err = a.write(ctx, rows)
	if err != nil {
		a.writer.discard(ctx)
		return 0, nil, err
	}
	committed, err := a.commit(ctx)
	return count, committed, err
}

// appender writes rows once, and offers their files to the table until a commit succeeds.
type appender struct {
	// base is a state of the table since which no sweep can have listed the files.
	base   *Table
	writer *Writer
	files  []*content.File
}

func (a *appender) write(ctx context.Context, rows Rows) (count int64, err error) {
	w := a.writer
	s := a.base.Schema()
	batch := change.NewBatch(s.Table())
	err = rows(s, func(row []schema.Value) error {
		count++
		batch.Add(change.Insert, change.Version{}, time.Time{}, row)
		if batch.Size() < content.RowGroupSize {
			return nil
		}
		defer batch.Reset()
		return w.Apply(ctx, batch)
	})
	if err != nil {
		return 0, err
	}
	if err := w.Apply(ctx, batch); err != nil {
		return 0, err
	}
	if err := w.do(ctx, func() error { return w.upserts.Resolve(ctx, s) }); err != nil {
		return 0, err
	}
	a.files = slices.DeleteFunc(slices.Clone(w.tx.files.Data), func(f *content.File) bool { return !f.IsNew() })
	return count, nil
}

// commit returns the table with the rows. If another writer was first, it tries again from that one's commit.
func (a *appender) commit(ctx context.Context) (*Table, error) {
	table := &a.writer.Table
	err := a.writer.CommitAlone(ctx, a.base.Name, Fence{})
	for i := 0; errors.Is(err, catalog.ErrConflict) && i < 5*attempts; i++ {
		table, err = a.rebase(ctx)
		if err != nil {
			a.writer.discard(ctx)
			return nil, err
		}
		table, err = a.commitOn(ctx, table)
	}
	return table, err
}

// rebase returns the table as it is now, if the files can still join it.
func (a *appender) rebase(ctx context.Context) (*Table, error) {
	t, err := a.base.lake.unowned(ctx, a.base.Name)
	switch {
	case err != nil:
		return nil, err
	case t.Schema().Version != a.base.Schema().Version:
		return nil, Mismatch{a.base.Schema().Version, t.Schema()}
	case t.meta.UUID != a.base.meta.UUID:
		return nil, errors.New("another table has taken its name meanwhile")
	case t.meta.Number(metadata.SweptProperty) != a.base.meta.Number(metadata.SweptProperty):
		a.base = t
		return t, a.copyFiles(ctx)
	}
	return t, nil
}

// copyFiles gives the files names that no sweep so far has listed. One that has may yet remove the old.
func (a *appender) copyFiles(ctx context.Context) error {
	for _, f := range a.files {
		key, err := a.writer.tx.output.Copy(ctx, f)
		if errors.Is(err, fs.ErrNotExist) {
			return errors.New("an expiry has removed its files meanwhile\n  nothing was committed; run the same command again")
		}
		if err != nil {
			return err
		}
		f.Key = key
	}
	return nil
}

func (a *appender) commitOn(ctx context.Context, t *Table) (*Table, error) {
	w := t.Writer()
	defer w.Close()
	if err := w.do(ctx, func() error { return w.upserts.UpsertFiles(ctx, t.Schema(), a.files) }); err != nil {
		return nil, err
	}
	return &w.Table, w.CommitAlone(ctx, t.Name, Fence{})
}
