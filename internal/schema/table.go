// Package schema describes tables apart from any server, and says what a change to one means for
// the rows that a copy already holds.
//
// A column is an id, not a name. It keeps its id through renames, and no id is used twice.
package schema

import (
	"cmp"
	"maps"
	"slices"
)

// TableID identifies a table in its source, whatever it is called.
type TableID string

// ColumnID identifies a column in its table. Later columns have higher ids.
type ColumnID int

// Name is a table's name in its source.
type Name struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
}

func (n Name) String() string { return n.Schema + "." + n.Table }

// Table is one version of a table. It is never modified once it has been shared.
type Table struct {
	ID      TableID  `json:"id"`
	Name    Name     `json:"name"`
	Columns []Column `json:"columns"`
	// Key identifies a row. A table without one is keyless, and may have equal rows.
	Key []ColumnID `json:"key,omitempty"`
	// LastID is the highest id that any column has had, listed here or not.
	LastID ColumnID `json:"last_id"`
}

// Column is a column of one version of a table.
type Column struct {
	ID      ColumnID `json:"id"`
	Name    string   `json:"name"`
	Type    Type     `json:"type"`
	NotNull bool     `json:"not_null,omitempty"`
	// Native is the type as the source spells it.
	Native string `json:"native"`
	// Form stays the same for as long as the source prints a stored value in the same way.
	Form string `json:"form"`
	// Number, if set, is the declared type of numbers that the source gives as Printed. It follows from Form.
	Number Type `json:"number,omitzero"`
	// Required says that a date column has no NULL in the source, so that in a copy NULL can only stand
	// for a zero date. It is not compared.
	Required bool `json:"required,omitempty"`
	// RefusesZeroDates says that a zero date must not read as NULL where the source has NULLs of its own.
	RefusesZeroDates bool `json:"refuses_zero_dates,omitempty"`
	// Labels are the enum labels that values can hold, by an id that outlives their renaming.
	Labels map[string]string `json:"labels,omitempty"`
	// Formula identifies the expression of a generated column.
	Formula string `json:"formula,omitempty"`
	// Unlogged says that the source's log leaves the values out, so they must be read by key.
	Unlogged bool `json:"unlogged,omitempty"`
}

// Declared is the type that the source has declared, where Type may be only how the values are held.
func (c Column) Declared() Type { return cmp.Or(c.Number, c.Type) }

// Index returns the place of a column among Columns, or -1.
func (t *Table) Index(id ColumnID) int {
	return slices.IndexFunc(t.Columns, func(c Column) bool { return c.ID == id })
}

// IsKey reports whether a column is part of the key.
func (t *Table) IsKey(id ColumnID) bool { return slices.Contains(t.Key, id) }

// KeyIndexes returns the places of the key's columns, in the key's order.
func (t *Table) KeyIndexes() []int {
	indexes := make([]int, len(t.Key))
	for i, id := range t.Key {
		indexes[i] = t.Index(id)
	}
	return indexes
}

// Without returns the table less some columns.
func (t *Table) Without(drop func(Column) bool) *Table {
	less := *t
	less.Columns = slices.DeleteFunc(slices.Clone(t.Columns), drop)
	return &less
}

// Equal reports whether two versions are the same in every respect.
func (t *Table) Equal(o *Table) bool {
	return t.ID == o.ID && t.Name == o.Name && t.LastID == o.LastID && slices.Equal(t.Key, o.Key) &&
		slices.EqualFunc(t.Columns, o.Columns, func(a, b Column) bool {
			return a.ID == b.ID && a.Name == b.Name && a.Type == b.Type && a.NotNull == b.NotNull && a.Native == b.Native &&
				a.Form == b.Form && a.Formula == b.Formula && a.Unlogged == b.Unlogged &&
				a.RefusesZeroDates == b.RefusesZeroDates && maps.Equal(a.Labels, b.Labels)
		})
}

// Describes reports whether a table, as a catalog has it, is this version. If the catalog has no
// ids to give, the table's is empty, and its columns are known by their places.
func (t *Table) Describes(version *Table) bool {
	if t.ID != "" || len(t.Columns) != len(version.Columns) {
		return t.Equal(version)
	}
	same := Table{ID: version.ID, Name: t.Name, Columns: slices.Clone(t.Columns), LastID: version.LastID}
	for i := range same.Columns {
		same.Columns[i].ID = version.Columns[i].ID
	}
	for _, i := range t.KeyIndexes() {
		same.Key = append(same.Key, same.Columns[i].ID)
	}
	return same.Equal(version)
}
