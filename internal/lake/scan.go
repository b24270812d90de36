package lake

import (
	"cmp"
	"context"
	"errors"
	"hash/fnv"
	"io/fs"
	"slices"

	"instep/internal/blob"
	"instep/internal/change"
	"instep/internal/lake/columnar"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

// Emit receives a row, which is valid until it returns. The stamp tells where the row is stored.
type Emit func(values []schema.Value, stamp uint64) error

// watched remembers the failure of a read, which tells a store that is down from a damaged file.
type watched struct {
	blob.File
	err error
}

func (w *watched) ReadAt(into []byte, at int64) (int, error) {
	n, err := w.File.ReadAt(into, at)
	if _, failed := errors.AsType[*fs.PathError](err); failed { // a connection that ends is an io.EOF too
		w.err = err
	}
	return n, err
}

// scanFile gives all rows of a file, deleted or not.
func (l *Lake) scanFile(ctx context.Context, f *file, fields []columnar.Field, each func(place int64, row []schema.Value) error) error {
	opened, err := l.store.Open(ctx, f.key)
	if err != nil {
		return l.missing(f.key, err)
	}
	defer func() { _ = opened.Close() }() // it was only read
	from := &watched{File: opened}
	var stopped error
	var wants []columnar.Want
	r, err := columnar.NewReader(from)
	if err == nil && r.Rows() != f.rows {
		err = errors.New("it has another number of rows than its manifest gives")
	}
	if err == nil {
		wants, err = r.ByID(fields)
	}
	if err == nil {
		err = r.Scan(ctx, wants, func(place int64, row []schema.Value) error {
			stopped = each(place, row)
			return stopped
		})
	}
	if err == nil {
		return nil
	}
	return cmp.Or[error](stopped, ctx.Err(), l.missing(f.key, from.err), Damage{l.locationOf(f.key), err})
}

// scanLive gives the rows of some files that are not deleted.
func (l *Lake) scanLive(ctx context.Context, data []*file, columns []Column, emit Emit) error {
	for _, f := range data {
		if err := l.scanSome(ctx, f, columns, nil, emit); err != nil {
			return err
		}
	}
	return nil
}

var errEnough = errors.New("no later row is wanted")

// scanSome gives the live rows of a file that are in a set, or all if it is nil.
func (l *Lake) scanSome(ctx context.Context, f *file, columns []Column, only *bitmap, emit Emit) error {
	if f.removed || f.dead.count == f.rows || only != nil && only.count == 0 {
		return nil
	}
	name := fnv.New64a()
	name.Write([]byte(f.key))
	stamp := name.Sum64()
	err := l.scanFile(ctx, f, fieldsOf(columns), func(place int64, row []schema.Value) error {
		switch {
		case only != nil && place/64 >= int64(len(only.words)):
			return errEnough
		case f.dead.has(place) || only != nil && !only.has(place):
			return nil
		}
		return emit(row, stamp+uint64(place))
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// scanKeys gives the live rows that equal one of a batch's in the key of the batch's table.
func (l *Lake) scanKeys(ctx context.Context, data []*file, s *Schema, keys *change.Batch, emit Emit) error {
	columns, places := (&Schema{Columns: s.Columns, Key: keys.Table.Key}).identity()
	wanted := map[string]bool{}
	for row := range keys.Len() {
		wanted[string(keys.AppendKey(nil, row, places))] = true
	}
	var key []byte
	for _, f := range data {
		if !f.mayHold(columns[0], &keys.Columns[places[0]]) {
			continue
		}
		var found bitmap
		if err := l.scanFile(ctx, f, fieldsOf(columns), func(place int64, row []schema.Value) error {
			key = appendKey(key[:0], row)
			if wanted[string(key)] && !f.dead.has(place) {
				found.add(place)
			}
			return nil
		}); err != nil {
			return err
		}
		if err := l.scanSome(ctx, f, s.Columns, &found, emit); err != nil {
			return err
		}
	}
	return nil
}

// mayHold reports whether one of some values lies within the file's bounds for a column.
func (f *file) mayHold(c Column, wanted *change.Vector) bool {
	low, high := f.stats.low[c.Field], f.stats.high[c.Field]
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

func appendKey(to []byte, row []schema.Value) []byte {
	for _, v := range row {
		to = schema.AppendElement(to, v)
	}
	return to
}

// Scan gives the rows of a snapshot, in the schema that the table had then.
func (t *Table) Scan(ctx context.Context, s Snapshot, emit Emit) error {
	c, err := t.lake.contents(ctx, s)
	if err != nil {
		return err
	}
	return t.lake.scanLive(ctx, c.data, t.Schemas[s.Version-1].Columns, emit)
}

// Has reports whether the table's rows have exactly the columns of another's, whatever they are called.
func (t *Table) Has(table *schema.Table) bool {
	return slices.EqualFunc(t.Schema().Columns, table.Columns, func(a Column, b schema.Column) bool { return a.ID == b.ID && a.Type == b.Type })
}

// Scan gives the rows as the writer has left them, committed or not: those that have the keys of a
// batch's rows, or all if it is nil. Emit may use the writer.
func (w *Writer) Scan(ctx context.Context, keys *change.Batch, emit Emit) error {
	data, s, err := w.visible(ctx)
	if err != nil {
		return err
	}
	if keys == nil {
		return w.overtaken(ctx, w.lake.scanLive(ctx, data, s.Columns, emit))
	}
	return w.overtaken(ctx, w.lake.scanKeys(ctx, data, s, keys, emit))
}

// ScanColumns is Scan for the columns at some places, of all rows.
func (w *Writer) ScanColumns(ctx context.Context, places []int, emit Emit) error {
	data, s, err := w.visible(ctx)
	if err != nil {
		return err
	}
	var columns []Column
	for _, i := range places {
		columns = append(columns, s.Columns[i])
	}
	return w.overtaken(ctx, w.lake.scanLive(ctx, data, columns, emit))
}

// visible returns the files that have rows, as they are now, and their schema.
func (w *Writer) visible(ctx context.Context) (data []*file, s *Schema, _ error) {
	err := w.do(ctx, func() error {
		err := w.reconcile(ctx)
		for _, f := range w.data {
			if !f.removed && f.role != gone {
				data = append(data, &file{key: f.key, rows: f.rows, stats: f.stats, dead: bitmap{slices.Clone(f.dead.words), f.dead.count}})
			}
		}
		s = w.Schema()
		return err
	})
	return data, s, err
}
