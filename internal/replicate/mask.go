package replicate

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

// marks are the columns that a list of patterns has matched, each with the full name that it had
// then. A mark outlives renaming, for as long as a pattern matches that name.
type marks map[schema.ColumnID]string

func anyGlob(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return !strings.HasPrefix(pattern, "!") && glob(pattern, name) })
}

func letsIn(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		rest, negated := strings.CutPrefix(pattern, "!")
		return negated && glob(rest, name)
	})
}

func fullName(t *schema.Table, c schema.Column) string { return t.Name.String() + "." + c.Name }

// update returns the marks under these patterns, given versions of the table from the oldest.
func (m marks) update(patterns []string, versions ...*schema.Table) marks {
	next := marks{}
	for id, name := range m {
		if anyGlob(patterns, name) {
			next[id] = name
		}
	}
	for _, t := range versions {
		for _, c := range t.Columns {
			switch name := fullName(t, c); {
			case letsIn(patterns, name):
				delete(next, c.ID)
			case next[c.ID] == "" && anyGlob(patterns, name):
				next[c.ID] = name
			}
		}
	}
	return next
}

// clone never returns nil.
func (m marks) clone() marks {
	same := marks{}
	maps.Copy(same, m)
	return same
}

func (m marks) ids() []schema.ColumnID { return slices.Sorted(maps.Keys(m)) }

// masked returns the table as the copy stores it, or says why it cannot be copied.
func masked(source *schema.Table, excluded, text marks) (*schema.Table, string) {
	t := source.Without(func(c schema.Column) bool { return excluded[c.ID] != "" })
	problem := ""
	for i, c := range t.Columns {
		if text[c.ID] != "" {
			t.Columns[i].Type = schema.Type{Kind: schema.Printed}
		}
		if c.Unlogged && len(t.Key) == 0 {
			problem = "the log leaves out generated column " + c.Name + ", and there is no key to read it by; add a primary key, or put the column in exclude_columns"
		}
	}
	for _, c := range source.Columns {
		if excluded[c.ID] != "" && source.IsKey(c.ID) {
			problem = fullName(source, c) + " is part of the key and cannot be excluded; leave the table out, or " + letInAdvice(source, c)
		}
	}
	if len(t.Columns) == 0 {
		problem = "it has no column to copy; leave it out of tables"
	}
	return t, problem
}

// mask derives from the table's definition what is copied, and takes excluded columns out of what
// is shown.
func (f *follower) mask(t *table) {
	source := t.Source.Table
	// The stream may be behind a rename that makes a column excluded.
	versions := []*schema.Table{source}
	if ahead := f.ahead[source.ID]; ahead != nil {
		versions = append(versions, ahead)
	}
	if old, ok := f.replaced[source.Name]; ok && old.Source.Table.ID != source.ID {
		t.Excluded, t.Text = t.Excluded.clone(), t.Text.clone()
		t.Excluded.inherit(source, old.Excluded.byName(old.Source.Table))
		t.Text.inherit(source, old.Text.byName(old.Source.Table))
	}
	t.Excluded = t.Excluded.update(f.copy.Mask.Exclude, versions...)
	t.Text = t.Text.update(f.copy.Mask.Text, versions...)
	t.Copied, t.problem = masked(source, t.Excluded, t.Text)
	if t.Source.Problem != "" {
		t.problem = t.Source.Problem
	}
	t.Copied = f.copy.Typing.under(t.Mapping).typed(t.Copied, t.Text)
	if t.Shown == nil && t.Phase != Streaming {
		known := f.originals(t).with(source, t.Excluded)
		if pattern := known.unmatchedFor(t.Copied, f.copy.Mask.Exclude); pattern != "" {
			t.problem = unmatchedProblem(pattern) + "; " + unmatchedAdvice
		}
	}
	if t.Rewound {
		t.problem = "schema rewind: it keeps what it had before the source was restored; to load it again, run: instep resync PIPELINE " + t.name().String()
	}
	t.Shown = f.restyled(t, t.Shown)
}

// restyled returns an earlier generation as it may be shown now: under the table's name, and
// without excluded columns. It may return nil.
func (f *follower) restyled(t *table, g *Generation) *Generation {
	if g == nil || contract.IsLog(f.sink) && g.Table.Name != t.name() {
		return nil
	}
	excluded := marks{}.update(f.copy.Mask.Exclude, g.Table)
	if g.Table.ID == t.Source.Table.ID {
		maps.Copy(excluded, t.Excluded)
		afresh := *g
		afresh.Excluded = nil // a column may have been let in again
		g = &afresh
	}
	return withoutExcluded(g, excluded).Renamed(t.name())
}

// withoutExcluded returns a generation less some columns, or nil if that leaves it none. The key
// stays: a pattern that takes it in stops the table, and must not cost it its rows and its history.
func withoutExcluded(g *Generation, excluded marks) *Generation {
	next := *g
	next.Excluded = slices.Concat(g.Excluded, slices.DeleteFunc(excluded.ids(), g.Table.IsKey))
	slices.Sort(next.Excluded)
	next.Excluded = slices.Compact(next.Excluded)
	next.Table = g.Table.Without(func(c schema.Column) bool { return slices.Contains(next.Excluded, c.ID) })
	if len(next.Table.Columns) == 0 {
		return nil
	}
	return &next
}
