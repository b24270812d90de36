package sink

import (
	"fmt"
	"maps"
	"strings"

	"instep/internal/postgres"
	"instep/internal/schema"
)

// layout is a version of a table as the copy stores it. It is never modified once it has been shared.
type layout struct {
	Table *schema.Table `json:"table"`
	// Types are the columns' types in the copy, as format_type spells them.
	Types map[schema.ColumnID]string `json:"types"`
	// At is the table that has the rows.
	At schema.Name `json:"at"`
	// Hidden says that readers do not see it yet.
	Hidden bool `json:"hidden,omitempty"`
}

// fills give, as SQL, what earlier rows read in the columns that have been added.
type fills map[schema.ColumnID]string

func (l *layout) sameTable(o *layout) bool {
	return l.Table == o.Table || l.Table.Equal(o.Table) && maps.Equal(l.Types, o.Types)
}

func quoted(n schema.Name) string { return postgres.Ident(n.Schema, n.Table) }

// home is where readers find a table.
func (s *Sink) home(n schema.Name) schema.Name {
	switch n.Schema {
	case s.Home:
		n.Schema = "public"
	case schema.DroppedSchema:
		n.Schema = s.schema
	}
	return n
}

// each joins a text for each column.
func (l *layout) each(text func(schema.Column) string) string {
	parts := make([]string, len(l.Table.Columns))
	for i, c := range l.Table.Columns {
		parts[i] = text(c)
	}
	return strings.Join(parts, ", ")
}

func (l *layout) key(text func(schema.Column) string) []string {
	var parts []string
	for _, i := range l.Table.KeyIndexes() {
		parts = append(parts, text(l.Table.Columns[i]))
	}
	return parts
}

// byName is a column in a table that readers see or will see, and byID the same in a table of
// changes or in a subquery, where no name of the user's can collide with ours.
func byName(c schema.Column) string { return postgres.Ident(c.Name) }
func byID(c schema.Column) string   { return fmt.Sprint("c", c.ID) }

func of(alias string, name func(schema.Column) string) func(schema.Column) string {
	return func(c schema.Column) string { return alias + "." + name(c) }
}

func (l *layout) definitions(name func(schema.Column) string) string {
	return l.each(func(c schema.Column) string { return name(c) + " " + l.Types[c.ID] })
}

// from selects the columns, by id, from rows of this or an earlier version.
func (l *layout) from(earlier *layout, name func(schema.Column) string, added fills) string {
	return l.each(func(c schema.Column) string {
		value := added[c.ID]
		if i := earlier.Table.Index(c.ID); i >= 0 {
			value = name(earlier.Table.Columns[i])
		}
		if earlier.Types[c.ID] != l.Types[c.ID] {
			value += "::" + l.Types[c.ID]
		}
		return value + " AS " + byID(c)
	})
}
