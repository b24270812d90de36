// Package preview says what a run would do, and changes nothing. It serves the commands check and plan,
// and the refusals at the start of a run.
package preview

import (
	"maps"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/state"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

// Settings are what a pipeline says of one copy.
type Settings struct {
	Name   string
	Tables mask.Patterns
	Mask   mask.Mask
	Typing typing.Rules
}

// Table is a table as a run would copy it now.
type Table struct {
	// Table is the source's under the mask.
	Table *schema.Table
	// Problem, if set, says why it cannot be copied.
	Problem string
	// Reload, if set, says why the two definitions alone call for a backfill. The log may give more causes.
	Reload string

	// outdated are the columns that a resync would store otherwise.
	outdated []schema.Column
}

// Preview describes each of the source's tables.
func (s Settings) Preview(tables []change.Definition, stored *state.State) (previews []Table) {
	known := s.originals(tables, stored)
	for _, d := range tables {
		p := s.table(d.Table, stored, known)
		if d.Problem != "" {
			p.Problem = d.Problem
		}
		previews = append(previews, p)
	}
	return previews
}

// originals returns the tables with exclusions, in the copy and in the source.
func (s Settings) originals(tables []change.Definition, stored *state.State) mask.Originals {
	return append(state.Originals(stored.Tables, stored.Inherited), mask.OriginalsIn(tables, s.Mask.Exclude)...)
}

func (s Settings) table(table *schema.Table, stored *state.State, known mask.Originals) (p Table) {
	old := stored.Named(table.Name)
	if i := slices.IndexFunc(stored.Tables, func(t *state.Table) bool { return t.ID() == table.ID }); i >= 0 {
		old = stored.Tables[i]
	}
	if old == nil {
		old = &state.Table{}
	} else if table.ID == "" {
		table = withIDsOf(old.Source.Table, table)
	}
	excluded, text := old.Excluded, old.Text
	if old.Copied != nil && old.ID() != table.ID {
		excluded, text = mask.Marks{}, mask.Marks{}
		excluded.MarkByName(table, old.Excluded.ByName(old.Source.Table))
		text.MarkByName(table, old.Text.ByName(old.Source.Table))
	}
	excluded = excluded.Update(s.Mask.Exclude, table)
	maps.Copy(excluded, known.HoldBack(table, excluded, old.HasCopied(table.ID), old.Shown == nil, s.Mask.Exclude))
	text = text.Update(s.Mask.Text, table)
	p.Table, p.Problem = mask.Apply(table, excluded, text)
	mapping := typing.CurrentMapping
	if old.Copied != nil && old.ID() == table.ID {
		mapping = old.MappingUnder(s.Typing, table)
	}
	if mapping == typing.FirstMapping {
		p.outdated = s.Typing.Outdated(table, excluded, text)
	}
	p.Table = s.Typing.Under(mapping).Apply(p.Table, text)
	if old.Copied == nil {
		return p
	}
	constant := schema.Evidence{Fill: map[schema.ColumnID]schema.Value{}}
	for _, column := range table.Columns {
		constant.Fill[column.ID] = nil
	}
	p.Reload = schema.Mean(old.Copied, p.Table, constant).Why
	return p
}

// withIDsOf gives a table from a catalog that has no ids those of a stored version, by name.
func withIDsOf(version, table *schema.Table) *schema.Table {
	t := &schema.Table{ID: version.ID, Name: table.Name, Columns: slices.Clone(table.Columns), LastID: version.LastID}
	for i, c := range t.Columns {
		if place := slices.IndexFunc(version.Columns, func(old schema.Column) bool { return old.Name == c.Name }); place >= 0 {
			t.Columns[i].ID = version.Columns[place].ID
		} else {
			t.LastID++
			t.Columns[i].ID = t.LastID
		}
	}
	for _, i := range table.KeyIndexes() {
		t.Key = append(t.Key, t.Columns[i].ID)
	}
	return t
}
