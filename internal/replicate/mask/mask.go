package mask

import (
	"maps"
	"slices"
	"strings"

	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Mask says which columns a copy leaves out, and which it stores as text. Its patterns are
// schema.table.column. One of Exclude that begins with ! lets a column in.
type Mask struct{ Exclude, Text []string }

// Marks are the columns that a list of patterns has matched, each with the full name that it had
// then. A mark outlives renaming, for as long as a pattern matches that name.
type Marks map[schema.ColumnID]string

func anyGlob(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return !strings.HasPrefix(pattern, "!") && glob(pattern, name) })
}

// LetsIn reports whether a pattern with ! matches a column's full name.
func LetsIn(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		rest, negated := strings.CutPrefix(pattern, "!")
		return negated && glob(rest, name)
	})
}

// FullName is schema.table.column.
func FullName(t *schema.Table, c schema.Column) string { return t.Name.String() + "." + c.Name }

// Update returns the marks under these patterns, given versions of the table from the oldest.
func (m Marks) Update(patterns []string, versions ...*schema.Table) Marks {
	next := Marks{}
	for id, name := range m {
		if anyGlob(patterns, name) {
			next[id] = name
		}
	}
	for _, t := range versions {
		for _, c := range t.Columns {
			switch name := FullName(t, c); {
			case LetsIn(patterns, name):
				delete(next, c.ID)
			case next[c.ID] == "" && anyGlob(patterns, name):
				next[c.ID] = name
			}
		}
	}
	return next
}

// Clone returns a copy, which is never nil.
func (m Marks) Clone() Marks {
	same := Marks{}
	maps.Copy(same, m)
	return same
}

// IDs returns the marked columns in order.
func (m Marks) IDs() []schema.ColumnID { return slices.Sorted(maps.Keys(m)) }

// ByName gives the marks by the present names of their columns.
func (m Marks) ByName(t *schema.Table) map[string]string {
	names := map[string]string{}
	for _, c := range t.Columns {
		if m[c.ID] != "" {
			names[c.Name] = m[c.ID]
		}
	}
	return names
}

// MarkByName marks the columns that have these names.
func (m Marks) MarkByName(t *schema.Table, names map[string]string) {
	for _, c := range t.Columns {
		if names[c.Name] != "" {
			m[c.ID] = names[c.Name]
		}
	}
}

// Apply returns the table as the copy stores it, or says why it cannot be copied.
func Apply(source *schema.Table, excluded, text Marks) (*schema.Table, string) {
	t := source.Without(func(c schema.Column) bool { return excluded[c.ID] != "" })
	problem := ""
	for i, c := range t.Columns {
		if text[c.ID] != "" {
			t.Columns[i].Type = schema.Type{Kind: schema.Printed}
		}
		if c.Unlogged && len(t.Key) == 0 {
			problem = "the log leaves out generated column " + c.Name + ", and there is no key to read it by; " +
				"add a primary key, or put the column in exclude_columns"
		}
	}
	for _, c := range source.Columns {
		if excluded[c.ID] != "" && source.IsKey(c.ID) {
			problem = FullName(source, c) + " is part of the key and cannot be excluded; leave the table out, or " + LetInAdvice(source, c)
		}
	}
	if len(t.Columns) == 0 {
		problem = "it has no column to copy; leave it out of tables"
	}
	return t, problem
}

// WithoutExcluded returns a generation less some columns, or nil if that leaves it none. The key
// stays: a pattern that takes it in stops the table, and must not cost it its rows and its history.
func WithoutExcluded(g *contract.Generation, excluded Marks) *contract.Generation {
	next := *g
	next.Excluded = slices.Concat(g.Excluded, slices.DeleteFunc(excluded.IDs(), g.Table.IsKey))
	slices.Sort(next.Excluded)
	next.Excluded = slices.Compact(next.Excluded)
	next.Table = g.Table.Without(func(c schema.Column) bool { return slices.Contains(next.Excluded, c.ID) })
	if len(next.Table.Columns) == 0 {
		return nil
	}
	return &next
}
