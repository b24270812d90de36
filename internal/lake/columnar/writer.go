package columnar

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	pq "github.com/apache/arrow-go/v18/parquet/schema"

	"instep/internal/change"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

const (
	// pageSize is small, since a reader holds a page of every column.
	pageSize = 256 << 10
	// A column is encoded in steps of at most so many values, or about a page.
	stepValues = 2048
)

// Writer writes a file, a row group at a time.
type Writer struct {
	file   *file.Writer
	fields []Field
	// Rows and Stats describe what has been written. Stats has an entry for each field.
	Rows  int64
	Stats []Stats
}

// Stats describe a column that is not a list.
type Stats struct {
	Nulls int64
	// Low and High bound the values of a column that is stored as an integer, if Low <= High.
	Low, High int64
}

// NewWriter begins a file.
func NewWriter(to io.Writer, fields []Field) (*Writer, error) {
	w := &Writer{fields: fields}
	properties := []parquet.WriterProperty{
		parquet.WithCreatedBy("instep"),
		parquet.WithCompression(compress.Codecs.Zstd),
		parquet.WithCompressionLevel(1),
		parquet.WithDataPageSize(pageSize),
		parquet.WithBatchSize(stepValues),
		parquet.WithStats(false),
		parquet.WithDictionaryDefault(false),
		parquet.WithDictionaryPageSizeLimit(pageSize / 4),
	}
	var nodes pq.FieldList
	for _, f := range fields {
		node, err := f.node()
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", f.Name, err)
		}
		nodes = append(nodes, node)
		w.Stats = append(w.Stats, Stats{Low: math.MaxInt64, High: math.MinInt64})
		if f.Type.Element().Width() == 0 {
			properties = append(properties, parquet.WithDictionaryFor(f.Name, true))
		}
		// ClickHouse passes over row groups by the bounds of the column that had a name when the file was
		// written, so after a name is used again a filter would lose rows. Iceberg's own columns keep theirs.
		if f.Required {
			properties = append(properties, parquet.WithStatsFor(f.Name, true))
		}
	}
	root, err := pq.NewGroupNode("table", parquet.Repetitions.Required, nodes, -1)
	if err != nil {
		return nil, err
	}
	// The library would close a writer that can be closed.
	to = struct{ io.Writer }{to}
	w.file, err = file.NewParquetWriterWithError(to, root, file.WithWriterProps(parquet.NewWriterProperties(properties...)))
	return w, err
}

// Size is the number of bytes written.
func (w *Writer) Size() int64 { return w.file.TotalBytesWritten() }

// Close writes the footer.
func (w *Writer) Close() error { return w.file.Close() }

// Write adds a row group: the rows of a batch, less those for which skip, if it is not nil, is true.
func (w *Writer) Write(b *change.Batch, skip []bool) error {
	group, err := w.file.AppendRowGroupChecked()
	if err != nil {
		return err
	}
	var e encoder
	for i, f := range w.fields {
		e.to, err = group.NextColumn()
		if err != nil {
			return err
		}
		e.logical = f.Type.Element()
		e.stats = &w.Stats[i]
		if err := e.column(&b.Columns[i], f.Type.Array, skip); err != nil {
			return fmt.Errorf("column %s: %w", f.Name, err)
		}
	}
	rows, err := group.NumRows()
	w.Rows += int64(rows)
	if err != nil {
		return err
	}
	return group.Close()
}

// encoder takes a column apart into Parquet's levels and values.
type encoder struct {
	to      file.ColumnChunkWriter
	logical schema.Type
	stats   *Stats

	definitions, repetitions []int16
	present                  []schema.Value

	bools  []bool
	int32s []int32
	int64s []int64
	floats []float64
	arrays []parquet.ByteArray
	fixed  []parquet.FixedLenByteArray
	bytes  []byte
}

// The definition levels of a list.
const (
	nullList = iota
	emptyList
	nullElement
	presentElement
)

func (e *encoder) column(vector *change.Vector, list bool, skip []bool) error {
	size := 0
	for row := range vector.Nulls {
		if skip != nil && skip[row] {
			continue
		}
		switch v := vector.At(row); {
		case list:
			e.list(v)
			size += len(v)
		case v == nil:
			e.definitions = append(e.definitions, 0)
			e.stats.Nulls++
		default:
			e.definitions = append(e.definitions, 1)
			e.present = append(e.present, v)
			size += len(v)
		}
		if len(e.definitions) >= stepValues || size >= pageSize {
			if err := e.flush(); err != nil {
				return err
			}
			size = 0
		}
	}
	return e.flush()
}

func (e *encoder) list(v schema.Value) {
	add := func(definition, repetition int16) {
		e.definitions = append(e.definitions, definition)
		e.repetitions = append(e.repetitions, repetition)
	}
	if v == nil {
		add(nullList, 0)
	} else if len(v) == 0 {
		add(emptyList, 0)
	}
	var repetition int16
	for element := range schema.Elements(v) {
		if element == nil {
			add(nullElement, repetition)
		} else {
			add(presentElement, repetition)
			e.present = append(e.present, element)
		}
		repetition = 1
	}
}

func (e *encoder) integer(v schema.Value) int64 {
	n := values.Integer(v, e.logical.Kind != schema.Uint)
	e.stats.Low, e.stats.High = min(e.stats.Low, n), max(e.stats.High, n)
	return n
}

func encode[T any](into *[]T, e *encoder, write func([]T, []int16, []int16) (int64, error), convert func(schema.Value) T) error {
	converted := slices.Grow((*into)[:0], len(e.present)+1)
	for _, v := range e.present {
		converted = append(converted, convert(v))
	}
	repetitions := e.repetitions
	if len(repetitions) == 0 {
		repetitions = nil
	}
	*into = converted
	_, err := write(converted, e.definitions, repetitions)
	e.definitions = e.definitions[:0]
	e.repetitions = e.repetitions[:0]
	e.present = e.present[:0]
	e.bytes = e.bytes[:0]
	return err
}

func (e *encoder) flush() error {
	if len(e.definitions) == 0 {
		return nil
	}
	switch to := e.to.(type) {
	case *file.BooleanColumnChunkWriter:
		return encode(&e.bools, e, to.WriteBatch, func(v schema.Value) bool { return v[0] != 0 })
	case *file.Int32ColumnChunkWriter:
		return encode(&e.int32s, e, to.WriteBatch, func(v schema.Value) int32 { return int32(e.integer(v)) })
	case *file.Int64ColumnChunkWriter:
		return encode(&e.int64s, e, to.WriteBatch, e.integer)
	case *file.Float64ColumnChunkWriter:
		return encode(&e.floats, e, to.WriteBatch, func(v schema.Value) float64 {
			if len(v) == 4 {
				return float64(math.Float32frombits(binary.LittleEndian.Uint32(v)))
			}
			return math.Float64frombits(binary.LittleEndian.Uint64(v))
		})
	case *file.FixedLenByteArrayColumnChunkWriter:
		length := to.Descr().TypeLength()
		return encode(&e.fixed, e, to.WriteBatch, func(v schema.Value) parquet.FixedLenByteArray {
			if e.logical.Kind == schema.UUID {
				return parquet.FixedLenByteArray(v)
			}
			start := len(e.bytes)
			e.bytes = values.AppendResized(e.bytes, v, length, e.logical.Kind != schema.Uint)
			slices.Reverse(e.bytes[start:])
			return e.bytes[start:]
		})
	case *file.ByteArrayColumnChunkWriter:
		return encode(&e.arrays, e, to.WriteBatch, func(v schema.Value) parquet.ByteArray {
			if e.logical.Kind == schema.Decimal {
				return parquet.ByteArray(e.logical.Format(v))
			}
			return parquet.ByteArray(v)
		})
	}
	return fmt.Errorf("no values are stored as %s", e.to.Type())
}
