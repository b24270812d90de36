package shape

import (
	"cmp"
	"fmt"
	"slices"

	"instep/internal/mysql/syntax"
)

// Outcome is what a change has made of a table.
type Outcome struct {
	Table *Table
	// Unsure, if set, says why the table may not be as Table has it. Only the catalog can then tell.
	Unsure string
	// Doubt, if set, says why rows or values may have changed.
	Doubt string
	// Added are the new columns that are neither generated nor numbered.
	Added []Added
}

// Added is a new column.
type Added struct {
	Column Column
	// Default is what follows that word, or nil.
	Default syntax.Tokens
}

func (o *Outcome) unsure(format string, args ...any) {
	o.Unsure = cmp.Or(o.Unsure, fmt.Sprintf(format, args...))
}

func (o *Outcome) doubt(format string, args ...any) {
	o.Doubt = cmp.Or(o.Doubt, fmt.Sprintf(format, args...))
}

// compareWith compares the outcome's table with the one before.
func (o *Outcome) compareWith(before *Table, strict bool) {
	retyped := false
	for _, c := range o.Table.Columns {
		i := before.Index(c.ID)
		if i < 0 {
			if !c.Generated && !c.AutoIncrement {
				o.Added = append(o.Added, Added{c, o.Table.defaults[c.ID]})
			}
			continue
		}
		old := before.Columns[i]
		retyped = retyped || !old.Equal(c.Type)
		switch {
		case old.Charset != c.Charset && old.String() == c.String() && !keeps(old.Type, c.Type):
			o.doubt("column %s went from %s to %s", c.Name, old.Charset, c.Charset)
		case !keeps(old.Type, c.Type):
			o.doubt("column %s went from %s to %s", c.Name, old.Type, c.Type)
		case c.AutoIncrement && !old.AutoIncrement:
			o.doubt("column %s became AUTO_INCREMENT, which numbers its zeros", c.Name)
		case c.NotNull && !old.NotNull && (!strict || c.Base == "timestamp"):
			o.doubt("column %s became NOT NULL, which may have replaced its NULLs", c.Name)
		}
	}
	if retyped && slices.ContainsFunc(o.Table.Columns, func(c Column) bool { return c.Generated }) {
		o.doubt("a type changed, on which its generated columns may depend")
	}
	o.Table.dropStrayLinks()
}

// Rebuilt gives the outcome of a rebuild that failed rather than cut or replace a value. Sources
// has, for each of the new table's columns, the name of the one that filled it, or "".
func (t *Table) Rebuilt(after *Table, sources []string, recomputed bool) Outcome {
	if len(after.Columns) != len(sources) {
		return Outcome{Table: t.Clone(), Unsure: "another table took its name"}
	}
	o := Outcome{Table: after.WithIDsOf(t, func(index int) string { return sources[index] })}
	o.Table.Links = slices.Clone(t.Links)
	if recomputed {
		o.doubt("its generated columns may have other values")
	}
	o.compareWith(t, true)
	return o
}
