package replicate

import (
	"maps"
	"slices"

	"instep/internal/schema"
)

// legacy is the exclusions of a table that the copy does not follow now, but may: one that has been
// renamed out of the patterns, or a partition that has been detached. Each is a mark's full name.
type legacy struct {
	ByID   marks             `json:"by_id,omitempty"`
	ByName map[string]string `json:"by_name,omitempty"`
	// Table is the one that ByID is about, as it last was.
	Table *schema.Table `json:"table,omitempty"`
}

// byName gives the marks by the present names of their columns.
func (m marks) byName(t *schema.Table) map[string]string {
	names := map[string]string{}
	for _, c := range t.Columns {
		if m[c.ID] != "" {
			names[c.Name] = m[c.ID]
		}
	}
	return names
}

// inherit marks the columns that have these names.
func (m marks) inherit(t *schema.Table, names map[string]string) {
	for _, c := range t.Columns {
		if names[c.Name] != "" {
			m[c.ID] = names[c.Name]
		}
	}
}

func (f *follower) bequeath(id schema.TableID, l legacy) {
	if len(l.ByID)+len(l.ByName) > 0 {
		f.legacies[id] = l
		f.records[legacyPrefix+string(id)] = encode(&l)
		f.urgent = true
	}
}

// bequeathToParts leaves the table's exclusions to those of its partitions that it has no longer.
func (f *follower) bequeathToParts(t *table, left []schema.TableID) {
	if len(t.Excluded) == 0 || slices.Equal(t.Source.Parts, left) {
		return
	}
	for _, id := range t.Source.Parts {
		if !slices.Contains(left, id) {
			f.bequeath(id, legacy{ByName: t.Excluded.byName(t.Source.Table)})
		}
	}
}

// heritage returns the exclusions that a table which is new to the copy brings with it.
func (f *follower) heritage(source *schema.Table) marks {
	excluded := marks{}
	if l, ok := f.legacies[source.ID]; ok {
		maps.Copy(excluded, l.ByID)
		excluded.inherit(source, l.ByName)
		delete(f.legacies, source.ID)
		f.records[legacyPrefix+string(source.ID)] = ""
	}
	for _, parent := range f.tables { // it may be defined before its parent is defined without it
		if len(parent.Excluded) > 0 && slices.Contains(parent.Source.Parts, source.ID) {
			excluded.inherit(source, parent.Excluded.byName(parent.Source.Table))
		}
	}
	return excluded
}

// originals returns every table that is known to have exclusions, or to have had them, but for one.
func (f *follower) originals(except *table) originals {
	if len(f.copy.Mask.Exclude) == 0 {
		return nil
	}
	all := slices.Clone(f.catalogOriginals)
	for _, t := range f.tables {
		if t != except {
			all = all.with(t.Source.Table, t.Excluded)
		}
	}
	for _, l := range f.legacies {
		all = all.with(l.Table, l.ByID)
	}
	return all
}

// holdBack excludes the columns of a table's next version that would be copied for the first time, and
// stand for excluded ones. Unsure says that the source cannot tell which of them were renamed.
func (f *follower) holdBack(t *table, next *schema.Table, unsure bool) {
	patterns := f.copy.Mask.Exclude
	if len(patterns) == 0 {
		return
	}
	copied := copiedBy(&t.tableState, next.ID)
	if old, ok := f.replaced[next.Name]; ok && t.Copied == nil {
		copied = copiedBy(&old, next.ID)
	}
	excluded := t.Excluded.update(patterns, next)
	if !slices.ContainsFunc(next.Columns, func(c schema.Column) bool { return excluded[c.ID] == "" && !copied(c) }) {
		return
	}
	known := f.originals(t)
	if unsure {
		known = known.with(t.Source.Table, t.Excluded)
	}
	// A table that is new, or has lost a mark to a change of the patterns, is judged as a whole.
	unsure = unsure || t.Shown == nil || len(t.Excluded.update(patterns)) < len(t.Excluded)
	held := known.holdBack(next, excluded, copied, unsure, patterns)
	for _, c := range next.Columns {
		if held[c.ID] != "" {
			excluded[c.ID] = held[c.ID]
			f.say(t, t.Phase, "its column %s is held back, since it looks like the excluded %s; %s", c.Name, held[c.ID], letInAdvice(next, c))
		}
	}
	t.Excluded = excluded
}
