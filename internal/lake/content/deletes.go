package content

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/lake/columnar"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

// deleteFields are the columns of a position delete file, as Iceberg defines them.
var deleteFields = []columnar.Field{
	{ID: 2147483546, Name: "file_path", Type: schema.Type{Kind: schema.Text}, Required: true},
	{ID: 2147483545, Name: "pos", Type: schema.Type{Kind: schema.Int, Size: 64}, Required: true},
}

// ReadDeletes marks the rows that some delete files list as deleted in their data files.
func (r Reader) ReadDeletes(ctx context.Context, data, deletes []*File) error {
	return r.readDeletes(ctx, data, deletes, func(f *File) *Bitmap { return &f.Deleted })
}

// readDeletes adds the rows that some delete files list to a set of each data file.
func (r Reader) readDeletes(ctx context.Context, data, deletes []*File, set func(*File) *Bitmap) error {
	if len(deletes) == 0 {
		return nil
	}
	byKey := map[string]*File{}
	for _, f := range data {
		byKey[f.Key] = f
	}
	for _, d := range deletes {
		var location []byte
		var target *File
		d.targets = nil
		err := r.ScanFile(ctx, d, deleteFields, func(_ int64, row []schema.Value) error {
			if !bytes.Equal(row[0], location) {
				key, _ := warehouse.KeyOf(string(row[0])) // then it is no target
				location = append(location[:0], row[0]...)
				target = byKey[key]
				d.targets = append(d.targets, target)
			}
			if target == nil || row[1] == nil || uint64(row[1].Int64()) >= uint64(target.Rows) {
				return r.Warehouse.Damaged(d.Key, errors.New("it deletes a row that the table does not have"))
			}
			set(target).add(row[1].Int64())
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// ownGroup is the number of deletes from which a row group ends with its data file's, so that a reader
// can pass over the others.
const ownGroup = 1024

// staleDeletes returns the delete files that the next one replaces: those that refer to a removed
// file, and the last ones unless they are far larger. So there are only ever a few, which matters
// since some readers open every one for every data file.
func (s *Set) staleDeletes(all bool) (stale []*File) {
	var merged int64
	for _, f := range s.Data {
		merged += f.unlisted.count
	}
	merging := merged > 0
	for _, d := range slices.Backward(s.Deletes) {
		merging = merging && d.Rows <= 3*merged+4*ownGroup
		merged += d.Rows
		if all || merging || slices.ContainsFunc(d.targets, IsRemoved) {
			stale = append(stale, d)
		}
	}
	return stale
}

// WriteDeletes writes one delete file, for the rows that have been deleted since the last, and in place of
// some earlier ones. With replaceAll it replaces all of them.
func (w *Writer) WriteDeletes(ctx context.Context, replaceAll bool) error {
	if err := w.retire(ctx, w.files.staleDeletes(replaceAll)); err != nil {
		return err
	}
	targets := slices.DeleteFunc(slices.Clone(w.files.Data), func(f *File) bool { return f.Removed || f.unlisted.count == 0 })
	if len(targets) == 0 {
		return nil
	}
	slices.SortFunc(targets, func(a, b *File) int { return cmp.Compare(a.Key, b.Key) }) // as Iceberg demands
	f := &File{Key: w.names.DataKey("deletes"), targets: targets}
	out, err := newOutput(ctx, w.warehouse.Store, f, deleteFields)
	if err != nil {
		return err
	}
	defer out.Abandon()
	if err := w.writePositions(out, targets); err != nil {
		return err
	}
	if err := out.Finish(ctx); err != nil {
		return err
	}
	// Readers choose by these which data files a delete file may concern.
	f.Metrics.Lower[deleteFields[0].ID] = []byte(w.warehouse.LocationOf(targets[0].Key))
	f.Metrics.Upper[deleteFields[0].ID] = []byte(w.warehouse.LocationOf(targets[len(targets)-1].Key))
	w.files.Deletes = append(w.files.Deletes, f)
	return nil
}

// retire removes delete files, and leaves their deletes to the next one.
func (w *Writer) retire(ctx context.Context, stale []*File) error {
	var needed []*File
	for _, d := range stale {
		d.Removed = true
		if slices.ContainsFunc(d.targets, func(f *File) bool { return !f.Removed }) {
			needed = append(needed, d)
		}
	}
	return Reader{w.warehouse}.readDeletes(ctx, w.files.Data, needed, func(f *File) *Bitmap { return &f.unlisted })
}

func (w *Writer) writePositions(out *Output, targets []*File) error {
	batch := change.NewBatch(&schema.Table{Columns: []schema.Column{{Type: deleteFields[0].Type}, {Type: deleteFields[1].Type}}})
	row := []schema.Value{nil, make([]byte, 8)}
	for _, f := range targets {
		row[0] = []byte(w.warehouse.LocationOf(f.Key))
		for position := range f.unlisted.all() {
			binary.LittleEndian.PutUint64(row[1], uint64(position))
			batch.Add(change.Insert, change.Version{}, time.Time{}, row)
			if batch.Size() >= RowGroupSize/4 {
				if err := out.Write(batch, nil); err != nil {
					return err
				}
				batch.Reset()
			}
		}
		f.unlisted = Bitmap{}
		if batch.Len() >= ownGroup {
			if err := out.Write(batch, nil); err != nil {
				return err
			}
			batch.Reset()
		}
	}
	return out.Write(batch, nil)
}
