// Package evolution holds the versions of a table's schema, and decides what a change from one to the next takes.
//
// Each version is stored twice: as an Iceberg schema of that number, in which every field is optional,
// and as a table property that gives the logical types, NOT NULL and the key. A field id is never given
// to other values, so a data file of any version is read by its ids.
package evolution

import (
	"slices"
	"time"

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

// Equal reports whether two versions describe the same table, whatever their numbers.
func (s *Schema) Equal(o *Schema) bool {
	return s.Source == o.Source && slices.Equal(s.Columns, o.Columns) && slices.Equal(s.Key, o.Key)
}

// Identity returns the columns that tell rows apart, which are the key or else all, and their places in a row.
func (s *Schema) Identity() (columns []Column, places []int) {
	for i, c := range s.Columns {
		if len(s.Key) == 0 || slices.Contains(s.Key, c.ID) {
			columns = append(columns, c)
			places = append(places, i)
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

// Keyed reports whether the table has a key.
func (s *Schema) Keyed() bool { return len(s.Key) > 0 }

// SameIdentity reports whether a row has the same encoded key in two versions.
func (s *Schema) SameIdentity(other *Schema) bool {
	ours, _ := s.Identity()
	theirs, _ := other.Identity()
	return slices.EqualFunc(ours, theirs, func(a, b Column) bool { return a.Field == b.Field && a.Type == b.Type })
}

// Has reports whether the version has exactly the columns of a table, whatever they are called.
func (s *Schema) Has(table *schema.Table) bool {
	return slices.EqualFunc(s.Columns, table.Columns, func(a Column, b schema.Column) bool { return a.ID == b.ID && a.Type == b.Type })
}

// NewlyRequired returns the NOT NULL columns in which rows of an earlier version may have a NULL.
func (s *Schema) NewlyRequired(before *Schema) []Column {
	return slices.DeleteFunc(slices.Clone(s.Columns), func(c Column) bool {
		old, _ := before.column(c.ID)
		return !c.NotNull || old.NotNull && old.Type == c.Type
	})
}
