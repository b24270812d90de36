package cascade

import (
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/replicate/running"
	"instep/internal/schema"
)

// links finds the children of a table among a copy's tables.
type links struct {
	tables   *running.Tables
	byParent map[schema.Name][]child // nil if it must be worked out again
}

// child is a table with one of its links.
type child struct {
	table *running.Table
	link  change.Link
}

func (l *links) children(parent *running.Table) []child {
	if l.byParent == nil {
		l.byParent = map[schema.Name][]child{}
		for t := range l.tables.All() {
			for _, link := range t.State.Source.Links {
				l.byParent[link.Parent] = append(l.byParent[link.Parent], child{t, link})
			}
		}
	}
	return l.byParent[parent.Name()]
}

// updatedWith returns the children that take the new values of some columns.
func (l *links) updatedWith(parent *running.Table, columns []schema.ColumnID) []child {
	return slices.DeleteFunc(slices.Clone(l.children(parent)), func(c child) bool {
		return c.link.OnUpdate != change.Follow || !c.refersTo(parent, columns)
	})
}

// rekeyed lists the tables in which rows may get new keys when some columns of a table change.
// Above are the tables through which the change has come.
func (l *links) rekeyed(t *running.Table, columns []schema.ColumnID, above ...*running.Table) (tables []*running.Table) {
	if slices.ContainsFunc(columns, t.State.Source.Table.IsKey) {
		tables = append(tables, t)
	}
	if slices.Contains(above, t) {
		return tables
	}
	for _, c := range l.updatedWith(t, columns) {
		tables = append(tables, l.rekeyed(c.table, c.link.Columns, append(above, t)...)...)
	}
	return tables
}

// refersTo reports whether the link refers to any of some columns of its parent.
func (c child) refersTo(parent *running.Table, columns []schema.ColumnID) bool {
	return slices.ContainsFunc(parent.State.Source.Table.Columns, func(column schema.Column) bool {
		return slices.Contains(columns, column.ID) && change.Overlap(c.link.Referenced, []string{column.Name})
	})
}

// isCopied reports whether the live generation has the link's columns as the source types them.
func (c child) isCopied() bool {
	live := c.table.State.Live
	return live != nil && !c.link.Indirect && !slices.ContainsFunc(c.link.Columns, func(id schema.ColumnID) bool {
		return live.Table.Index(id) < 0 || c.table.State.Text[id] != "" || c.typeOf(id).Kind == schema.Number
	})
}

// isSearchable reports whether the copy finds the same rows by the link's values as the source does.
// Text that the source finds equal may differ in case, accents or trailing spaces.
func (c child) isSearchable() bool {
	return c.isCopied() && !slices.ContainsFunc(c.link.Columns, func(id schema.ColumnID) bool { return c.typeOf(id).Kind == schema.Text })
}

// typeOf is the type of a column that the live generation has.
func (c child) typeOf(id schema.ColumnID) schema.Type {
	live := c.table.State.Live.Table
	return live.Columns[live.Index(id)].Type
}

// places finds the referenced columns in a version of the parent. It returns nil unless their values
// can stand for the child's.
func (c child) places(parent *schema.Table) []int {
	if !c.isCopied() || len(c.link.Referenced) != len(c.link.Columns) {
		return nil
	}
	var places []int
	for i, name := range c.link.Referenced {
		at := slices.IndexFunc(parent.Columns, func(column schema.Column) bool { return strings.EqualFold(column.Name, name) })
		if at < 0 {
			return nil
		}
		theirs, own := parent.Columns[at].Type, c.typeOf(c.link.Columns[i])
		if theirs.Kind != own.Kind || theirs.Width() != own.Width() || theirs.Scale != own.Scale {
			return nil
		}
		places = append(places, at)
	}
	return places
}
