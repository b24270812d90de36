package columnar

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	pq "github.com/apache/arrow-go/v18/parquet/schema"

	"instep/internal/lake/values"
	"instep/internal/schema"
)

// cursor puts a column's values together again from Parquet's levels.
type cursor struct {
	from    file.ColumnChunkReader
	column  *pq.Column
	logical schema.Type
	list    bool
	// The definition levels of a value, and of a list without elements.
	present, empty int16
	// err is set once the value that was last asked for could not be given.
	err error

	definitions, repetitions []int16
	level, levels            int
	values                   []schema.Value // those still to be given
	unreadable               error          // why values ends early

	read    func() (levels int64, err error)
	decoded []schema.Value
	bytes   []byte
	array   []byte
}

func newCursor(column *pq.Column, t schema.Type, step int) *cursor {
	step = max(step, 16)
	c := &cursor{
		column: column, logical: t.Element(), list: t.Array, present: column.MaxDefinitionLevel(),
		definitions: make([]int16, step), repetitions: make([]int16, step), array: []byte{},
	}
	c.empty = c.present - 1
	if column.SchemaNode().RepetitionType() == parquet.Repetitions.Optional {
		c.empty--
	}
	return c
}

func (c *cursor) next() schema.Value {
	if c.level == c.levels && !c.fill() {
		c.err = cmp.Or(c.err, io.ErrUnexpectedEOF)
		return nil
	}
	if !c.list {
		return c.take()
	}
	if definition := c.definitions[c.level]; definition <= c.empty {
		c.level++
		if definition < c.empty {
			return nil
		}
		return c.array[:0]
	}
	c.array = schema.AppendElement(c.array[:0], c.take())
	for c.err == nil && (c.level < c.levels || c.fill()) && c.repetitions[c.level] > 0 {
		c.array = schema.AppendElement(c.array, c.take())
	}
	return c.array
}

func (c *cursor) take() (v schema.Value) {
	c.level++
	if c.definitions[c.level-1] < c.present {
		return nil
	}
	if len(c.values) == 0 {
		c.err = cmp.Or(c.unreadable, io.ErrUnexpectedEOF)
		return nil
	}
	v = c.values[0]
	c.values = c.values[1:]
	return v
}

// fill reads on, and reports whether there was more. It stays within a page, since text refers to
// the page's own memory.
func (c *cursor) fill() bool {
	if c.read == nil {
		c.read = c.reader()
	}
	levels, err := c.read()
	c.level = 0
	c.levels = int(levels)
	if err != nil || levels == 0 {
		c.levels = 0
		c.err = err
		if err == nil {
			c.err = c.from.Err()
		}
	}
	return c.levels > 0
}

// decoder reads steps of physical values, and converts them. A conversion fails by returning nil.
func decoder[T any](c *cursor, read func(int64, []T, []int16, []int16) (int64, int, error), convert func(T) schema.Value) func() (int64, error) {
	physical := make([]T, len(c.definitions))
	return func() (int64, error) {
		levels, n, err := read(int64(len(physical)), physical, c.definitions, c.repetitions)
		c.decoded = c.decoded[:0]
		c.bytes = c.bytes[:0]
		for _, p := range physical[:n] {
			v := convert(p)
			if v == nil {
				break
			}
			c.decoded = append(c.decoded, v)
		}
		c.values = c.decoded
		return levels, err
	}
}

func (c *cursor) reader() func() (int64, error) {
	width := c.logical.Width()
	integer := func(n int64) schema.Value {
		start := len(c.bytes)
		c.bytes = binary.LittleEndian.AppendUint64(c.bytes, uint64(n))
		for len(c.bytes) < start+width {
			c.bytes = binary.LittleEndian.AppendUint64(c.bytes, uint64(n>>63))
		}
		return c.bytes[start : start+width]
	}
	float := func(f float64) schema.Value {
		if width == 4 {
			return integer(int64(math.Float32bits(float32(f))))
		}
		return integer(int64(math.Float64bits(f)))
	}
	switch c.from.(type) {
	case *file.BooleanColumnChunkReader:
		yes, no := schema.Value{1}, schema.Value{0}
		return decoder(c, batches[*file.BooleanColumnChunkReader](c), func(b bool) schema.Value {
			if b {
				return yes
			}
			return no
		})
	case *file.Int32ColumnChunkReader:
		return decoder(c, batches[*file.Int32ColumnChunkReader](c), func(n int32) schema.Value { return integer(int64(n)) })
	case *file.Int64ColumnChunkReader:
		return decoder(c, batches[*file.Int64ColumnChunkReader](c), c.inMicroseconds(integer))
	case *file.Int96ColumnChunkReader:
		return decoder(c, batches[*file.Int96ColumnChunkReader](c), func(n parquet.Int96) schema.Value {
			const julian1970, day = 2440588, 24 * 60 * 60 * 1e6
			nanoseconds := int64(binary.LittleEndian.Uint64(n[:]))
			if nanoseconds%1000 != 0 {
				return c.fail(errTooFine)
			}
			return integer((int64(binary.LittleEndian.Uint32(n[8:]))-julian1970)*day + nanoseconds/1000)
		})
	case *file.Float32ColumnChunkReader:
		return decoder(c, batches[*file.Float32ColumnChunkReader](c), func(f float32) schema.Value { return float(float64(f)) })
	case *file.Float64ColumnChunkReader:
		return decoder(c, batches[*file.Float64ColumnChunkReader](c), float)
	case *file.FixedLenByteArrayColumnChunkReader:
		convert := c.fromBytes()
		return decoder(c, pages[*file.FixedLenByteArrayColumnChunkReader](c), func(b parquet.FixedLenByteArray) schema.Value {
			return convert(parquet.ByteArray(b))
		})
	}
	return decoder(c, pages[*file.ByteArrayColumnChunkReader](c), c.fromBytes())
}

// batches and pages read from whichever row group the cursor is in.
func batches[R interface {
	ReadBatch(int64, []T, []int16, []int16) (int64, int, error)
}, T any](c *cursor) func(int64, []T, []int16, []int16) (int64, int, error) {
	return func(n int64, into []T, definitions, repetitions []int16) (int64, int, error) {
		return c.from.(R).ReadBatch(n, into, definitions, repetitions)
	}
}

func pages[R interface {
	ReadBatchInPage(int64, []T, []int16, []int16) (int64, int, error)
}, T any](c *cursor) func(int64, []T, []int16, []int16) (int64, int, error) {
	return func(n int64, into []T, definitions, repetitions []int16) (int64, int, error) {
		return c.from.(R).ReadBatchInPage(n, into, definitions, repetitions)
	}
}

var errTooFine = errors.New("the time has nanoseconds, and the lake stores microseconds")

func (c *cursor) fail(err error) schema.Value {
	c.unreadable = err
	return nil
}

func (c *cursor) inMicroseconds(integer func(int64) schema.Value) func(int64) schema.Value {
	timestamp, ok := c.column.LogicalType().(pq.TimestampLogicalType)
	if !ok || timestamp.TimeUnit() == pq.TimeUnitMicros {
		return integer
	}
	millis := timestamp.TimeUnit() == pq.TimeUnitMillis
	return func(n int64) schema.Value {
		switch {
		case millis && n*1000/1000 != n:
			return c.fail(fmt.Errorf("the time of %d milliseconds is out of range", n))
		case millis:
			return integer(n * 1000)
		case n%1000 != 0:
			return c.fail(errTooFine)
		}
		return integer(n / 1000)
	}
}

func (c *cursor) fromBytes() func(parquet.ByteArray) schema.Value {
	if _, decimal := c.column.LogicalType().(pq.DecimalLogicalType); decimal {
		var reversed []byte
		return func(b parquet.ByteArray) schema.Value {
			reversed = append(reversed[:0], b...)
			slices.Reverse(reversed)
			start := len(c.bytes)
			c.bytes = values.AppendResized(c.bytes, reversed, c.logical.Width(), true)
			return c.bytes[start:]
		}
	}
	if c.logical.Kind == schema.Decimal {
		return func(b parquet.ByteArray) schema.Value {
			v, err := values.Parse(c.logical, string(b))
			if err != nil {
				return c.fail(err)
			}
			return v
		}
	}
	return func(b parquet.ByteArray) schema.Value {
		if b == nil {
			return schema.Value{}
		}
		return schema.Value(b)
	}
}
