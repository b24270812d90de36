package sink

import (
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/schema"
)

type fills = map[schema.ColumnID]schema.Value

// newColumns defines the columns of a new table. Only a key's cannot be NULL, so that nullability
// concerns only the view.
func newColumns(t *schema.Table, isKey func(schema.ColumnID) bool) (definitions string, names []string) {
	var parts []string
	for _, c := range t.Columns {
		o := origin{Table: t.ID, Column: c.ID, Type: c.Type}
		if isKey(c.ID) {
			o.Type = keyType(c.Type)
		}
		name := freeName(c.Name, names)
		names = append(names, name)
		parts = append(parts, clickhouse.Ident(name)+" "+typeName(o.Type, !isKey(c.ID))+" "+comment(o))
	}
	return strings.Join(parts, ", "), names
}

// columnPlan makes a stored table accept a version of the source's. It only adds and widens.
type columnPlan struct {
	after   object
	to      *schema.Table
	clauses []string
	widened []column // as they were
}

// planColumns takes the version of the last row if the table is a log, and otherwise the zero one.
func planColumns(o *object, from, to *schema.Table, fill fills, end change.Version) *columnPlan {
	p := &columnPlan{after: *o, to: to}
	p.after.columns = slices.Clone(o.columns)
	p.after.names = slices.Clone(o.names)
	for _, c := range to.Columns {
		if p.after.holder(to, c) < 0 && !p.reuse(from, c) {
			p.add(c, fill, end)
		}
	}
	return p
}

// reuse widens the stored column that held this one, or takes over its namesake from a table that
// this one has replaced.
func (p *columnPlan) reuse(from *schema.Table, c schema.Column) bool {
	i := from.Index(c.ID)
	if i < 0 {
		return false // earlier rows must read its own fill
	}
	at := p.after.holder(from, from.Columns[i])
	if at < 0 {
		at = slices.IndexFunc(p.after.columns, func(stored column) bool {
			if stored.origin.Table != p.to.ID {
				return stored.name == freeName(c.Name, nil)
			}
			return stored.origin.Column == c.ID && stored.origin.Type.FitsIn(c.Type)
		})
	}
	if at < 0 {
		return false
	}
	stored := &p.after.columns[at]
	name := clickhouse.Ident(stored.name)
	switch {
	case holds(stored.origin.Type, c.Type):
		stored.origin.Table, stored.origin.Column = p.to.ID, c.ID
		p.clauses = append(p.clauses, "MODIFY COLUMN "+name+" "+comment(stored.origin))
	case stored.origin.Type.FitsIn(c.Type):
		p.widened = append(p.widened, *stored)
		stored.origin.Table = p.to.ID
		stored.origin.Column = c.ID
		stored.origin.Type = c.Type
		nullable := p.after.label.Role != generationRole || !p.to.IsKey(c.ID)
		p.clauses = append(p.clauses, "MODIFY COLUMN "+name+" "+typeName(c.Type, nullable)+" "+comment(stored.origin))
	default:
		return false
	}
	return true
}

func (p *columnPlan) add(c schema.Column, fills fills, end change.Version) {
	stored := column{name: freeName(c.Name, p.after.names), origin: origin{Table: p.to.ID, Column: c.ID, Type: c.Type}}
	fill, known := fills[c.ID]
	if !known {
		stored.origin.After = end
	}
	clause := "ADD COLUMN " + clickhouse.Ident(stored.name) + " " + typeName(c.Type, true)
	if fill != nil {
		clause += " DEFAULT " + literal(c.Type, fill)
	}
	p.clauses = append(p.clauses, clause+" "+comment(stored.origin))
	p.after.columns = append(p.after.columns, stored)
	p.after.names = append(p.after.names, stored.name)
}

// unused returns the stored columns that no longer get values. It leaves out those of a later
// version, which a replay will come to.
func (p *columnPlan) unused() []column {
	used, _ := p.after.storedNames(p.to) // the plan has made them all
	return slices.DeleteFunc(slices.Clone(p.after.columns), func(c column) bool {
		return slices.Contains(used, c.name) || c.origin.Table == p.to.ID && c.origin.Column > p.to.LastID
	})
}

func pick(names []string, indexes []int) []string {
	picked := make([]string, len(indexes))
	for i, index := range indexes {
		picked[i] = names[index]
	}
	return picked
}

func list(names []string, each func(string) string) string {
	parts := make([]string, len(names))
	for i, name := range names {
		parts[i] = each(name)
	}
	return strings.Join(parts, ", ")
}
