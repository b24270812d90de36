package tracker

import (
	"slices"

	"instep/internal/change"
	"instep/internal/schema"
)

// Child is a table with one of its links: a foreign key whose cascades the log leaves out.
type Child struct {
	Table *Table
	Link  change.Link
}

// Children are the wanted tables that have a link to a table, wanted or not.
func (tr *Tracker) Children(parent schema.Name) []Child {
	if tr.children == nil {
		tr.children = map[schema.Name][]Child{}
		for _, t := range tr.byName {
			for _, link := range t.Shape.Links {
				tr.children[link.Parent] = append(tr.children[link.Parent], Child{t, link})
			}
		}
	}
	return tr.children[parent]
}

// links are those that each table has now.
func (tr *Tracker) links() map[*Table][]change.Link {
	links := map[*Table][]change.Link{}
	for _, t := range tr.byName {
		links[t] = t.Shape.Links
	}
	return links
}

// editLinks replaces each link of each table.
func (tr *Tracker) editLinks(h change.Handler, edit func(change.Link) []change.Link) error {
	for _, t := range tr.byName {
		if len(t.Shape.Links) == 0 {
			continue
		}
		next := t.Shape.Clone()
		next.Links = nil
		for _, link := range t.Shape.Links {
			for _, edited := range edit(link) {
				next.AddLink(edited)
			}
		}
		if slices.EqualFunc(next.Links, t.Shape.Links, change.Link.Equal) {
			continue
		}
		t.Shape = next
		if err := tr.define(h, t, schema.Evidence{}); err != nil {
			return err
		}
	}
	return nil
}

// moveLinks has links follow their parents to new names.
func (tr *Tracker) moveLinks(h change.Handler, ends map[schema.Name]schema.Name) error {
	return tr.editLinks(h, func(link change.Link) []change.Link {
		if end, moved := ends[link.Parent]; moved {
			link.Parent = end
		}
		return []change.Link{link}
	})
}

// cascadeNewLinks says of each of the table's links but the known ones that it may have acted already.
func (t *Table) cascadeNewLinks(h change.Handler, known []change.Link) {
	for _, link := range t.Shape.Links {
		if !slices.ContainsFunc(known, link.Equal) {
			t.cascadeAnywhere(h, link)
		}
	}
}

// cascadeAnywhere says that a link may have done all that it can to any row.
func (t *Table) cascadeAnywhere(h change.Handler, link change.Link) {
	if link.OnDelete != "" {
		h.Cascade(t.ID, change.Cascade{Link: link, Deleted: true})
	}
	if link.OnUpdate != "" {
		h.Cascade(t.ID, change.Cascade{Link: link})
	}
}
