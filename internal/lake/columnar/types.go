// Package columnar writes and reads Parquet files of logical values.
package columnar

import (
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/parquet"
	pq "github.com/apache/arrow-go/v18/parquet/schema"

	"instep/internal/schema"
)

// Field is a column of a file.
type Field struct {
	// ID is its Iceberg field id. The elements of a list have the next one.
	ID   int
	Name string
	Type schema.Type
	// Required is only for the columns that Iceberg itself defines so.
	Required bool
}

// MostDigits is the precision of Iceberg's largest decimal.
const MostDigits = 38

// Stored is the type in which files hold a logical one. Every integer that fits is a long and every
// float a double from the start, since readers mistake the bounds of files from before a widening.
func Stored(t schema.Type) schema.Type {
	stored := schema.Type{Kind: t.Kind, Array: t.Array}
	switch t.Kind {
	case schema.Int, schema.Float:
		stored.Size = 64
	case schema.Uint:
		stored.Kind, stored.Size = schema.Int, 64
		if t.Size == 64 {
			stored.Kind, stored.Size = schema.Decimal, 20
		}
	case schema.Decimal:
		stored = t
		if t.Size > MostDigits {
			stored = schema.Type{Kind: schema.Text, Array: t.Array}
		}
	case schema.Timestamp, schema.Instant:
		stored.Size = 6
	case schema.Printed, schema.Number:
		stored.Kind = schema.Text
	}
	return stored
}

// decimalLength is the fewest bytes that hold so many digits and a sign.
func decimalLength(digits int) int { return int(math.Ceil((float64(digits)*math.Log2(10) + 1) / 8)) }

func physical(stored schema.Type) (_ parquet.Type, length int, _ pq.LogicalType) {
	switch stored.Kind {
	case schema.Bool:
		return parquet.Types.Boolean, -1, pq.NoLogicalType{}
	case schema.Int:
		return parquet.Types.Int64, -1, pq.NoLogicalType{}
	case schema.Float:
		return parquet.Types.Double, -1, pq.NoLogicalType{}
	case schema.Decimal:
		logical := pq.NewDecimalLogicalType(int32(stored.Size), int32(stored.Scale))
		switch stored.Element().Width() {
		case 4:
			return parquet.Types.Int32, -1, logical
		case 8:
			return parquet.Types.Int64, -1, logical
		}
		return parquet.Types.FixedLenByteArray, decimalLength(stored.Size), logical
	case schema.Date:
		return parquet.Types.Int32, -1, pq.DateLogicalType{}
	case schema.Timestamp, schema.Instant:
		return parquet.Types.Int64, -1, pq.NewTimestampLogicalType(stored.Kind == schema.Instant, pq.TimeUnitMicros)
	case schema.UUID:
		return parquet.Types.FixedLenByteArray, 16, pq.UUIDLogicalType{}
	case schema.Text:
		return parquet.Types.ByteArray, -1, pq.StringLogicalType{}
	}
	return parquet.Types.ByteArray, -1, pq.NoLogicalType{}
}

func (f Field) node() (pq.Node, error) {
	kind, length, logical := physical(Stored(f.Type))
	repetition := parquet.Repetitions.Optional
	if f.Required {
		repetition = parquet.Repetitions.Required
	}
	if !f.Type.Array {
		return pq.NewPrimitiveNodeLogical(f.Name, repetition, logical, kind, length, int32(f.ID))
	}
	element, err := pq.NewPrimitiveNodeLogical("element", repetition, logical, kind, length, int32(f.ID+1))
	if err != nil {
		return nil, err
	}
	return pq.ListOfWithName(f.Name, element, repetition, int32(f.ID))
}

// natural returns the logical type that holds a column's values as they are, whoever wrote them.
func natural(c *pq.Column) (schema.Type, error) {
	t := schema.Type{Array: c.MaxRepetitionLevel() > 0}
	switch logical := c.LogicalType().(type) {
	case pq.DecimalLogicalType:
		t.Size, t.Scale = int(logical.Precision()), int(logical.Scale())
		if t.Size <= schema.MaxDecimalDigits {
			t.Kind = schema.Decimal
		}
	case pq.IntLogicalType:
		t.Kind, t.Size = schema.Uint, max(32, int(logical.BitWidth()))
		if logical.IsSigned() {
			t.Kind = schema.Int
		}
	case pq.DateLogicalType:
		t.Kind = schema.Date
	case pq.TimestampLogicalType:
		t.Kind, t.Size = schema.Timestamp, 6
		if logical.IsAdjustedToUTC() {
			t.Kind = schema.Instant
		}
	case pq.UUIDLogicalType:
		t.Kind = schema.UUID
	case pq.StringLogicalType, pq.EnumLogicalType, pq.JSONLogicalType:
		t.Kind = schema.Text
	case pq.NoLogicalType, pq.NullLogicalType:
		switch c.PhysicalType() {
		case parquet.Types.Boolean:
			t.Kind = schema.Bool
		case parquet.Types.Int32, parquet.Types.Int64:
			t.Kind, t.Size = schema.Int, 8*c.PhysicalType().ByteSize()
		case parquet.Types.Float, parquet.Types.Double:
			t.Kind, t.Size = schema.Float, 8*c.PhysicalType().ByteSize()
		case parquet.Types.Int96:
			t.Kind, t.Size = schema.Instant, 6
		default:
			t.Kind = schema.Bytes
		}
	}
	if t.Kind == "" {
		return t, fmt.Errorf("the lake has no type for Parquet's %s", c.LogicalType())
	}
	return t, nil
}
