package content

import (
	"context"
	"errors"
	"hash/fnv"
	"io/fs"

	"instep/internal/blob"
	"instep/internal/change"
	"instep/internal/lake/columnar"
	"instep/internal/lake/evolution"
	"instep/internal/lake/values"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

// Emit receives a row, which is valid until it returns. The stamp tells where the row is stored.
type Emit func(values []schema.Value, stamp uint64) error

// Reader reads content files. It is safe for concurrent use.
type Reader struct{ Warehouse *warehouse.Warehouse }

// watched remembers the failure of a read, which tells a store that is down from a damaged file.
type watched struct {
	file blob.File
	err  error
}

func (w *watched) ReadAt(into []byte, at int64) (int, error) {
	n, err := w.file.ReadAt(into, at)
	if _, failed := errors.AsType[*fs.PathError](err); failed { // a connection that ends is an io.EOF too
		w.err = err
	}
	return n, err
}

func (w *watched) Seek(offset int64, whence int) (int64, error) { return w.file.Seek(offset, whence) }

// ScanFile gives all rows of a file, deleted or not. A file that cannot be decoded is a warehouse.Damage.
func (r Reader) ScanFile(ctx context.Context, f *File, fields []columnar.Field, each func(position int64, row []schema.Value) error) error {
	opened, err := r.Warehouse.Store.Open(ctx, f.Key)
	if err != nil {
		return r.Warehouse.DamageIfMissing(f.Key, err)
	}
	defer func() { _ = opened.Close() }() // it was only read
	from := &watched{file: opened}
	var stopped error
	err = decode(ctx, from, f.Rows, fields, func(position int64, row []schema.Value) error {
		stopped = each(position, row)
		return stopped
	})
	switch {
	case err == nil:
		return nil
	case stopped != nil:
		return stopped
	case ctx.Err() != nil:
		return ctx.Err()
	case from.err != nil:
		return r.Warehouse.DamageIfMissing(f.Key, from.err)
	}
	return r.Warehouse.Damaged(f.Key, err)
}

func decode(ctx context.Context, from *watched, rows int64, fields []columnar.Field, each func(int64, []schema.Value) error) error {
	parquet, err := columnar.NewReader(from)
	if err != nil {
		return err
	}
	if parquet.Rows() != rows {
		return errors.New("it has another number of rows than its manifest gives")
	}
	wants, err := parquet.ByID(fields)
	if err != nil {
		return err
	}
	return parquet.Scan(ctx, wants, each)
}

// Probe reads the footer and the first row of a data file.
func (r Reader) Probe(ctx context.Context, f *File, columns []evolution.Column) error {
	err := r.ScanFile(ctx, f, evolution.ParquetFields(columns), func(int64, []schema.Value) error { return errEnough })
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// ScanLive gives the rows of some files that are not deleted.
func (r Reader) ScanLive(ctx context.Context, data []*File, columns []evolution.Column, emit Emit) error {
	for _, f := range data {
		if err := r.scanSome(ctx, f, columns, nil, emit); err != nil {
			return err
		}
	}
	return nil
}

var errEnough = errors.New("no later row is wanted")

// scanSome gives the live rows of a file that are in a set, or all if it is nil.
func (r Reader) scanSome(ctx context.Context, f *File, columns []evolution.Column, only *Bitmap, emit Emit) error {
	if !f.HasLiveRows() || only != nil && only.count == 0 {
		return nil
	}
	name := fnv.New64a()
	name.Write([]byte(f.Key))
	stamp := name.Sum64()
	err := r.ScanFile(ctx, f, evolution.ParquetFields(columns), func(position int64, row []schema.Value) error {
		switch {
		case only != nil && only.endsBefore(position):
			return errEnough
		case f.Deleted.Has(position) || only != nil && !only.Has(position):
			return nil
		}
		return emit(row, stamp+uint64(position))
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// ScanKeys gives the live rows that equal one of a batch's in the key of the batch's table.
func (r Reader) ScanKeys(ctx context.Context, data []*File, s *evolution.Schema, keys *change.Batch, emit Emit) error {
	columns, places := (&evolution.Schema{Columns: s.Columns, Key: keys.Table.Key}).Identity()
	wanted := map[string]bool{}
	for row := range keys.Len() {
		wanted[string(keys.AppendKey(nil, row, places))] = true
	}
	var key []byte
	for _, f := range data {
		if !f.mayHold(columns[0], &keys.Columns[places[0]]) {
			continue
		}
		var found Bitmap
		if err := r.ScanFile(ctx, f, evolution.ParquetFields(columns), func(position int64, row []schema.Value) error {
			key = AppendKey(key[:0], row)
			if wanted[string(key)] && !f.Deleted.Has(position) {
				found.add(position)
			}
			return nil
		}); err != nil {
			return err
		}
		if err := r.scanSome(ctx, f, s.Columns, &found, emit); err != nil {
			return err
		}
	}
	return nil
}

// mayHold reports whether one of some values lies within the file's bounds for a column.
func (f *File) mayHold(c evolution.Column, wanted *change.Vector) bool {
	low, high := f.Metrics.Lower[c.Field], f.Metrics.Upper[c.Field]
	for row := range wanted.Nulls {
		v := wanted.At(row)
		if v == nil || low == nil || high == nil {
			return true
		}
		if n := values.Integer(v, c.Type.Kind != schema.Uint); n >= values.Integer(low, true) && n <= values.Integer(high, true) {
			return true
		}
	}
	return false
}

// AppendKey encodes the values of a key as change.Batch.AppendKey does.
func AppendKey(to []byte, row []schema.Value) []byte {
	for _, v := range row {
		to = schema.AppendElement(to, v)
	}
	return to
}
