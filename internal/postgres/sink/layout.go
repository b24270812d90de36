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

func byID(c schema.Column) string { return fmt.Sprint("c", c.ID) }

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

// identity is the clauses that tell rows apart, also to a publication in the copy's database.
func (l *layout) identity() string {
	if len(l.Table.Key) == 0 {
		return "REPLICA IDENTITY FULL"
	}
	return "ADD PRIMARY KEY (" + strings.Join(l.key(byName), ", ") + "), REPLICA IDENTITY DEFAULT"
}

// changeColumns defines a table of changes. Major and minor are the two halves of a version.
func (l *layout) changeColumns() string {
	return " (major bigint, minor bigint, deleted boolean, " + l.definitions(byID) + ")"
}
