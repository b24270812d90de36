package evolution

import (
	"github.com/apache/iceberg-go"

	"instep/internal/lake/columnar"
	"instep/internal/schema"
)

// ParquetFields describes columns as data files hold them.
func ParquetFields(columns []Column) (fields []columnar.Field) {
	for _, c := range columns {
		fields = append(fields, columnar.Field{ID: c.Field, Name: c.Name, Type: c.Type})
	}
	return fields
}

// Iceberg is the version as other engines see it. It has no identifier fields, since those must be required.
func (s *Schema) Iceberg() *iceberg.Schema {
	var fields []iceberg.NestedField
	for _, c := range s.Columns {
		t := icebergType(columnar.Stored(c.Type))
		if c.Type.Array {
			t = &iceberg.ListType{ElementID: c.Field + 1, Element: t}
		}
		fields = append(fields, iceberg.NestedField{ID: c.Field, Name: c.Name, Type: t})
	}
	return iceberg.NewSchema(s.Version, fields...)
}

func icebergType(stored schema.Type) iceberg.Type {
	switch types := iceberg.PrimitiveTypes; stored.Kind {
	case schema.Bool:
		return types.Bool
	case schema.Int:
		return types.Int64
	case schema.Float:
		return types.Float64
	case schema.Decimal:
		return iceberg.DecimalTypeOf(stored.Size, stored.Scale)
	case schema.Date:
		return types.Date
	case schema.Timestamp:
		return types.Timestamp
	case schema.Instant:
		return types.TimestampTz
	case schema.UUID:
		return types.UUID
	case schema.Text:
		return types.String
	default:
		return types.Binary
	}
}
