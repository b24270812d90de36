package lake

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
	"instep/internal/schema"
)

// deleteFields are the columns of a position delete file, as Iceberg defines them.
var deleteFields = []columnar.Field{
	{ID: 2147483546, Name: "file_path", Type: schema.Type{Kind: schema.Text}, Required: true},
	{ID: 2147483545, Name: "pos", Type: schema.Type{Kind: schema.Int, Size: 64}, Required: true},
}

// kill deletes a row, unless it has been.
func (f *file) kill(row int64) {
	if f.dead.add(row) {
		f.killed.add(row)
	}
}

// readDeletes adds the rows that some delete files list to a set of each data file.
func (l *Lake) readDeletes(ctx context.Context, data, deletes []*file, set func(*file) *bitmap) error {
	if len(deletes) == 0 {
		return nil
	}
	byKey := map[string]*file{}
	for _, f := range data {
		byKey[f.key] = f
	}
	for _, d := range deletes {
		var location []byte
		var target *file
		d.targets = nil
		if err := l.scanFile(ctx, d, deleteFields, func(_ int64, row []schema.Value) error {
			if !bytes.Equal(row[0], location) {
				key, _ := keyOf(string(row[0])) // then it is no target
				location, target = append(location[:0], row[0]...), byKey[key]
				d.targets = append(d.targets, target)
			}
			if target == nil || row[1] == nil || uint64(row[1].Int64()) >= uint64(target.rows) {
				return Damage{l.locationOf(d.key), errors.New("it deletes a row that the table does not have")}
			}
			set(target).add(row[1].Int64())
			return nil
		}); err != nil {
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
func (w *Writer) staleDeletes(all bool) (stale []*file) {
	var merged int64
	for _, f := range w.data {
		merged += f.killed.count
	}
	merging := merged > 0
	for _, d := range slices.Backward(w.deletes) {
		merging = merging && d.rows <= 3*merged+4*ownGroup
		merged += d.rows
		if all || merging || slices.ContainsFunc(d.targets, isRemoved) {
			stale = append(stale, d)
		}
	}
	return stale
}

// writeDeletes writes one delete file, for the rows that have been killed and in place of some others.
func (w *Writer) writeDeletes(ctx context.Context, stale []*file) error {
	var unread []*file
	for _, d := range stale {
		d.removed = true
		if slices.ContainsFunc(d.targets, func(f *file) bool { return !f.removed }) {
			unread = append(unread, d)
		}
	}
	if err := w.lake.readDeletes(ctx, w.data, unread, func(f *file) *bitmap { return &f.killed }); err != nil {
		return err
	}
	targets := slices.DeleteFunc(slices.Clone(w.data), func(f *file) bool { return f.removed || f.killed.count == 0 })
	if len(targets) == 0 {
		return nil
	}
	slices.SortFunc(targets, func(a, b *file) int { return cmp.Compare(a.key, b.key) }) // as Iceberg demands
	out, err := w.lake.create(ctx, &file{key: w.newKey(dataPart, "deletes", ".parquet"), targets: targets}, deleteFields)
	if err != nil {
		return err
	}
	defer out.abandon()
	batch := change.NewBatch(&schema.Table{Columns: []schema.Column{{Type: deleteFields[0].Type}, {Type: deleteFields[1].Type}}})
	row := []schema.Value{nil, make([]byte, 8)}
	for _, f := range targets {
		row[0] = []byte(w.lake.locationOf(f.key))
		for place := range f.killed.all() {
			binary.LittleEndian.PutUint64(row[1], uint64(place))
			batch.Add(change.Insert, change.Version{}, time.Time{}, row)
			if batch.Size() >= groupSize/4 {
				if err := out.write(batch, nil); err != nil {
					return err
				}
				batch.Reset()
			}
		}
		f.killed = (bitmap{})
		if batch.Len() >= ownGroup {
			if err := out.write(batch, nil); err != nil {
				return err
			}
			batch.Reset()
		}
	}
	if err := cmp.Or(out.write(batch, nil), out.finish(ctx)); err != nil {
		return err
	}
	// Readers choose by these which data files a delete file may concern.
	out.stats.low[deleteFields[0].ID], out.stats.high[deleteFields[0].ID] = []byte(w.lake.locationOf(targets[0].key)), row[0]
	w.deletes = append(w.deletes, out.file)
	return nil
}
