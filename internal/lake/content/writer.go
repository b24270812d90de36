package content

import (
	"context"
	"time"

	"instep/internal/change"
	"instep/internal/lake/evolution"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

const (
	// RowGroupSize is the memory that the rows of a row group may take.
	RowGroupSize = 16 << 20
	// TargetFileSize is the size at which a data file ends. It bounds one step of compaction too.
	TargetFileSize = 64 << 20
)

// Writer adds files to a set. It keeps one data file of each role open, until that is full or finished.
type Writer struct {
	warehouse *warehouse.Warehouse
	names     *warehouse.Namer
	files     *Set
	open      [len(kinds)]*Output
}

// NewWriter returns a writer that takes its keys from names.
func NewWriter(w *warehouse.Warehouse, names *warehouse.Namer, files *Set) *Writer {
	return &Writer{warehouse: w, names: names, files: files}
}

// Create begins a data file that is the caller's to write, to finish and to add to the set.
func (w *Writer) Create(ctx context.Context, s *evolution.Schema, role Role) (*Output, error) {
	f := &File{Key: w.names.DataKey(kinds[role]), Version: s.Version, Role: role}
	return newOutput(ctx, w.warehouse.Store, f, evolution.ParquetFields(s.Columns))
}

// Append adds a row group to the open file of a role, or to a new one, and returns that file.
func (w *Writer) Append(ctx context.Context, s *evolution.Schema, role Role, b *change.Batch, skip []bool) (*File, error) {
	if w.open[role] == nil {
		out, err := w.Create(ctx, s, role)
		if err != nil {
			return nil, err
		}
		w.open[role] = out
	}
	out := w.open[role]
	if err := out.Write(b, skip); err != nil {
		return nil, err
	}
	if out.File.Size < TargetFileSize {
		return out.File, nil
	}
	return out.File, w.finish(ctx, role)
}

// Finish ends the open files, and adds them to the set.
func (w *Writer) Finish(ctx context.Context) error {
	if err := w.finish(ctx, Plain); err != nil {
		return err
	}
	return w.finish(ctx, Tombstones)
}

func (w *Writer) finish(ctx context.Context, role Role) error {
	out := w.open[role]
	if out == nil {
		return nil
	}
	if err := out.Finish(ctx); err != nil {
		return err
	}
	w.files.Data = append(w.files.Data, out.File)
	w.open[role] = nil
	return nil
}

// Abandon removes the open files.
func (w *Writer) Abandon() {
	for role, out := range w.open {
		if out != nil {
			out.Abandon()
			w.open[role] = nil
		}
	}
}

// Copy gives a data file's bytes a new key, and does not add that to the set.
func (w *Writer) Copy(ctx context.Context, f *File) (key string, err error) {
	key = w.names.DataKey(kinds[Plain])
	return key, w.warehouse.DamageIfMissing(f.Key, w.warehouse.Store.Copy(ctx, f.Key, key))
}

// Rewrite replaces data files by new ones that hold their live rows. It reads them in one version and
// writes them in another, through convert unless that is nil.
func (w *Writer) Rewrite(ctx context.Context, files []*File, from, to *evolution.Schema, convert evolution.Converter) error {
	batch := change.NewBatch(to.Table())
	write := func() error {
		defer batch.Reset()
		_, err := w.Append(ctx, to, Plain, batch, nil)
		return err
	}
	err := Reader{w.warehouse}.ScanLive(ctx, files, from.Columns, func(row []schema.Value, _ uint64) (err error) {
		if convert != nil {
			row, err = convert(row)
			if err != nil {
				return err
			}
		}
		batch.Add(change.Insert, change.Version{}, time.Time{}, row)
		if batch.Size() < RowGroupSize {
			return nil
		}
		return write()
	})
	if err != nil {
		return err
	}
	if batch.Len() > 0 {
		if err := write(); err != nil {
			return err
		}
	}
	for _, f := range files {
		f.Removed = true
	}
	return w.finish(ctx, Plain)
}
