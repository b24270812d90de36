package shape

import (
	"slices"

	"instep/internal/change"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// ForeignKey is a link whose own columns are known by name.
type ForeignKey struct {
	Link  change.Link
	Names []string
}

// acts reports whether the key ever changes a row.
func (k ForeignKey) acts() bool { return k.Link.OnDelete != "" || k.Link.OnUpdate != "" }

// ParseForeignKey reads a clause that has the word REFERENCES, of a table in a database.
func ParseForeignKey(ts syntax.Tokens, database string) ForeignKey {
	names := func(ts syntax.Tokens) (names []string) {
		if at := ts.Find("("); at >= 0 {
			inside, _ := ts[at:].Parenthesised()
			for _, part := range inside.List() {
				names = append(names, part.At(0).Value())
			}
		}
		return names
	}
	action := func(event string) change.Action {
		switch {
		case ts.Find("ON", event, "CASCADE") >= 0:
			return change.Follow
		case ts.Find("ON", event, "SET") >= 0:
			return change.SetNull
		}
		return ""
	}
	at := max(ts.Find("REFERENCES"), 0)
	parent, _ := ts.From(at + 1).Name(database)
	return ForeignKey{Names: names(ts[:at]), Link: change.Link{
		Parent: schema.Name{Schema: parent.Schema, Table: parent.Name}, Referenced: names(ts[at:]),
		OnDelete: action("DELETE"), OnUpdate: action("UPDATE"),
	}}
}

func (t *Table) addForeignKey(k ForeignKey) {
	for _, name := range k.Names {
		if i := t.Named(name); i >= 0 {
			k.Link.Columns = append(k.Link.Columns, t.Columns[i].ID)
		}
	}
	if k.acts() {
		t.AddLink(k.Link)
	}
}

// AddLink adds a link, unless the table has it.
func (t *Table) AddLink(link change.Link) {
	if !slices.ContainsFunc(t.Links, link.Equal) {
		t.Links = append(t.Links, link)
	}
}

// Through joins a table's link to its parent with that parent's own link, whose columns have the
// names given. It reports whether the grandparent's changes can reach the table.
func Through(near, far change.Link, columns []string) (change.Link, bool) {
	var changed change.Action // what becomes of the table when the parent's columns change
	if change.Overlap(near.Referenced, columns) {
		changed = near.OnUpdate
	}
	link := change.Link{Columns: near.Columns, Parent: far.Parent, Referenced: far.Referenced, Indirect: true}
	if far.OnUpdate != "" {
		link.OnUpdate = changed
	}
	if far.OnDelete == change.Follow {
		link.OnDelete = near.OnDelete
	} else if far.OnDelete != "" && changed != "" {
		link.OnDelete = change.SetNull
	}
	return link, link.OnDelete != "" || link.OnUpdate != ""
}

// dropStrayLinks removes the links of which a column is gone.
func (t *Table) dropStrayLinks() {
	t.Links = slices.DeleteFunc(t.Links, func(link change.Link) bool {
		return slices.ContainsFunc(link.Columns, func(id schema.ColumnID) bool { return t.Index(id) < 0 })
	})
}
