package content

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"instep/internal/blob"
	"instep/internal/change"
	"instep/internal/lake/columnar"
	"instep/internal/schema"
)

// Output is a Parquet file that is being written. It must end with Finish or Abandon.
type Output struct {
	File    *File
	fields  []columnar.Field
	upload  blob.Upload
	parquet *columnar.Writer
}

func newOutput(ctx context.Context, store blob.Store, f *File, fields []columnar.Field) (*Output, error) {
	upload, err := store.Create(ctx, f.Key)
	if err != nil {
		return nil, err
	}
	o := &Output{File: f, fields: fields, upload: upload}
	o.parquet, err = columnar.NewWriter(upload, fields)
	if err != nil {
		o.Abandon()
		return nil, err
	}
	return o, nil
}

// Write adds a row group: the rows of a batch, less those for which skip, if it is not nil, is true.
func (o *Output) Write(b *change.Batch, skip []bool) error {
	if b.Len() == 0 || skip != nil && !slices.Contains(skip, false) {
		return nil
	}
	err := o.parquet.Write(b, skip)
	o.File.Rows = o.parquet.Rows
	o.File.Size = o.parquet.Size()
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", o.File.Key, err)
	}
	return nil
}

// Abandon removes the file, unless it is finished.
func (o *Output) Abandon() {
	if o.upload != nil {
		o.upload.Abandon()
		o.upload = nil
	}
}

// Finish stores the file, and gives File its final size and its metrics.
func (o *Output) Finish(ctx context.Context) error {
	if err := o.parquet.Close(); err != nil {
		return fmt.Errorf("cannot write %s: %w", o.File.Key, err)
	}
	o.File.Size = o.parquet.Size()
	o.File.Metrics = o.metrics()
	upload := o.upload
	o.upload = nil
	return upload.Finish(ctx)
}

func (o *Output) metrics() Metrics {
	m := Metrics{Values: map[int]int64{}, Nulls: map[int]int64{}, Lower: map[int][]byte{}, Upper: map[int][]byte{}}
	for i, f := range o.fields {
		if f.Type.Array {
			continue
		}
		s := o.parquet.Stats[i]
		m.Values[f.ID] = o.File.Rows
		m.Nulls[f.ID] = s.Nulls
		if stored := columnar.Stored(f.Type); s.Low <= s.High && stored.Kind != schema.Decimal {
			m.Lower[f.ID] = binary.LittleEndian.AppendUint64(nil, uint64(s.Low))[:stored.Width()]
			m.Upper[f.ID] = binary.LittleEndian.AppendUint64(nil, uint64(s.High))[:stored.Width()]
		}
	}
	return m
}
