package lake

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"instep/internal/lake/columnar"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

// Schema is one version of a table's schema. It is never modified once it has been shared.
type Schema struct {
	Version int       `json:"-"`
	Time    time.Time `json:"time"`
	// Source is the table within which the columns' ids have their meaning.
	Source  schema.TableID    `json:"source,omitempty"`
	Columns []Column          `json:"columns"`
	Key     []schema.ColumnID `json:"key,omitempty"`
	LastID  schema.ColumnID   `json:"last_id"`
}

// Column is a column of one version.
type Column struct {
	ID      schema.ColumnID `json:"id"`
	Name    string          `json:"name"`
	Type    schema.Type     `json:"type"`
	NotNull bool            `json:"not_null,omitempty"`
	// Field is its id in Iceberg and Parquet, which changes when its stored type does.
	Field int `json:"field"`
}

// Table is the version as the rest of instep describes tables.
func (s *Schema) Table() *schema.Table {
	t := &schema.Table{ID: s.Source, Key: slices.Clone(s.Key), LastID: s.LastID}
	for _, c := range s.Columns {
		t.Columns = append(t.Columns, schema.Column{ID: c.ID, Name: c.Name, Type: c.Type, NotNull: c.NotNull})
	}
	return t
}

func (s *Schema) column(id schema.ColumnID) (Column, bool) {
	if i := slices.IndexFunc(s.Columns, func(c Column) bool { return c.ID == id }); i >= 0 {
		return s.Columns[i], true
	}
	return Column{}, false
}

// counterpart finds a column of another version: by its id, or by name if another table has taken over.
func (s *Schema) counterpart(source schema.TableID, id schema.ColumnID, name string) (Column, bool) {
	if source == s.Source {
		return s.column(id)
	}
	if i := slices.IndexFunc(s.Columns, func(c Column) bool { return c.Name == name }); i >= 0 {
		return s.Columns[i], true
	}
	return Column{}, false
}

func (s *Schema) equal(o *Schema) bool {
	return s.Source == o.Source && slices.Equal(s.Columns, o.Columns) && slices.Equal(s.Key, o.Key)
}

func fieldsOf(columns []Column) (fields []columnar.Field) {
	for _, c := range columns {
		fields = append(fields, columnar.Field{ID: c.Field, Name: c.Name, Type: c.Type})
	}
	return fields
}

// identity is the columns that tell rows apart: the key, or else all.
func (s *Schema) identity() (columns []Column, places []int) {
	for i, c := range s.Columns {
		if len(s.Key) == 0 || slices.Contains(s.Key, c.ID) {
			columns, places = append(columns, c), append(places, i)
		}
	}
	return columns, places
}

// KeyNames names the key's columns.
func (s *Schema) KeyNames() []string {
	names := []string{}
	for _, id := range s.Key {
		c, _ := s.column(id)
		names = append(names, c.Name)
	}
	return names
}

// iceberg has no identifier fields, since those must be required.
func (s *Schema) iceberg() *iceberg.Schema {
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

func (c Column) String() string {
	if c.NotNull {
		return c.Name + " " + values.TypeName(c.Type) + " not null"
	}
	return c.Name + " " + values.TypeName(c.Type)
}

func (s *Schema) String() string {
	var parts []string
	for _, c := range s.Columns {
		parts = append(parts, c.String())
	}
	if len(s.Key) > 0 {
		parts = append(parts, "key ("+strings.Join(s.KeyNames(), ", ")+")")
	}
	return strings.Join(parts, ", ")
}

// Changes says in a line each how the version differs from another.
func (s *Schema) Changes(before *Schema) []string {
	changes := []string{}
	note := func(format string, args ...any) { changes = append(changes, fmt.Sprintf(format, args...)) }
	if s.Source != before.Source {
		note("another table of the source took the name")
	}
	var kept, keptBefore []int
	for _, old := range before.Columns {
		if _, ok := s.counterpart(before.Source, old.ID, old.Name); ok {
			keptBefore = append(keptBefore, old.Field)
		} else {
			note("drop %s", old.Name)
		}
	}
	for _, c := range s.Columns {
		old, ok := before.counterpart(s.Source, c.ID, c.Name)
		if !ok {
			note("add %s", c)
			continue
		}
		kept = append(kept, old.Field)
		if old.Name != c.Name {
			note("rename %s to %s", old.Name, c.Name)
		}
		if from, to := values.TypeName(old.Type), values.TypeName(c.Type); from != to {
			note("change %s from %s to %s", c.Name, from, to)
		}
		if c.NotNull && !old.NotNull {
			note("make %s not null", c.Name)
		} else if old.NotNull && !c.NotNull {
			note("make %s nullable", c.Name)
		}
	}
	if !slices.Equal(kept, keptBefore) {
		note("reorder the columns")
	}
	if s.Source == before.Source && !slices.Equal(s.Key, before.Key) || s.Source != before.Source && !slices.Equal(s.KeyNames(), before.KeyNames()) {
		note("set the key to (%s)", strings.Join(s.KeyNames(), ", "))
	}
	return changes
}
