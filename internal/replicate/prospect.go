package replicate

import (
	"context"
	"maps"
	"slices"

	"instep/internal/schema"
)

// Prospect is a table as a run would copy it now.
type Prospect struct {
	// Table is the source's under the mask.
	Table *schema.Table
	// Problem, if set, says why it cannot be copied.
	Problem string
	// Reload, if set, says why the two definitions alone call for a load. The log may give more causes.
	Reload string

	// outdated are the columns that a resync would store otherwise.
	outdated []schema.Column
}

// Prospects describes the source's tables for a check of the copy, and changes nothing.
func (c *Copy) Prospects(ctx context.Context) (prospects []Prospect, err error) {
	stored, err := c.stored(ctx)
	if err != nil {
		return nil, err
	}
	source, err := c.Source(ctx)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	definitions, err := source.Tables(ctx)
	known := append(stored.originals(), originalsIn(definitions, c.Mask.Exclude)...)
	for _, d := range definitions {
		p := c.prospect(d.Table, stored, known)
		if d.Problem != "" {
			p.Problem = d.Problem
		}
		prospects = append(prospects, p)
	}
	return prospects, err
}

func (c *Copy) prospect(table *schema.Table, stored *state, known originals) (p Prospect) {
	old := stored.named(table.Name)
	if i := slices.IndexFunc(stored.tables, func(t *tableState) bool { return t.Source.Table.ID == table.ID }); i >= 0 {
		old = stored.tables[i]
	}
	if old == nil {
		old = &tableState{}
	} else if table.ID == "" {
		table = withIDsOf(old.Source.Table, table)
	}
	excluded, text := old.Excluded, old.Text
	if old.Copied != nil && old.Source.Table.ID != table.ID {
		excluded, text = marks{}, marks{}
		excluded.inherit(table, old.Excluded.byName(old.Source.Table))
		text.inherit(table, old.Text.byName(old.Source.Table))
	}
	excluded = excluded.update(c.Mask.Exclude, table)
	maps.Copy(excluded, known.holdBack(table, excluded, copiedBy(old, table.ID), old.Shown == nil, c.Mask.Exclude))
	text = text.update(c.Mask.Text, table)
	p.Table, p.Problem = masked(table, excluded, text)
	rules := currentMapping
	if old.Copied != nil && old.Source.Table.ID == table.ID {
		rules = c.Typing.mappingOf(old, table)
	}
	if rules == firstMapping {
		p.outdated = c.Typing.outdated(table, excluded, text)
	}
	p.Table = c.Typing.under(rules).typed(p.Table, text)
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
