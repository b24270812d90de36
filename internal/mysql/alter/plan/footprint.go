package plan

import (
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/syntax"
)

// footprint is what some statements have done to a table's rows, which a rehearsal on empty copies cannot show.
//
// A later statement that disturbs it would hide a step if it were joined to them: a value that is rounded and then
// widened again, or a duplicate under a unique key whose column then gets another collation.
type footprint struct {
	// columns are those that were added or changed, or that a guard reads.
	columns []string
	// guards are the constraints and expressions that were computed for every row.
	guards []syntax.Item
	// judgedDates says that the server would have copied the table, and so refused an invalid date in any column.
	judgedDates bool
}

// add takes in the next statement's change, unless that disturbs the footprint.
func (f *footprint) add(c *spec.Change) bool {
	changed, converted := changedColumns(c)
	after := items(c.After.Definition)
	removesGuard := slices.ContainsFunc(f.guards, func(guard syntax.Item) bool { return !slices.Contains(after, guard) })
	if removesGuard || spec.Overlap(f.columns, changed) || f.judgedDates && dropsDate(c) || numbersRows(c) {
		return false
	}
	f.columns = append(f.columns, changed...)
	f.judgedDates = f.judgedDates || !c.InPlace
	before := items(c.Before.Definition)
	for _, item := range after {
		reads := columnsIn(item, c.After)
		sensitive := changed
		switch {
		case slices.Contains(c.After.Definition.Indexes, item) && !computes(item):
			sensitive = converted
			if strings.HasPrefix(item.SQL, "KEY") {
				continue // no row can make it fail
			}
		case slices.Contains(c.After.Definition.Columns, item) && len(reads) < 2:
			continue // it reads no other column
		}
		if !slices.Contains(before, item) || spec.Overlap(reads, sensitive) {
			f.guards = append(f.guards, item)
			f.columns = append(f.columns, reads...)
		}
	}
	return true
}

func items(d syntax.Definition) []syntax.Item {
	return slices.Concat(d.Columns, d.Indexes, d.ForeignKeys, d.Checks)
}

// changedColumns names the columns that come, go or get another definition, under their old and their new names.
// Converted are those of them whose values may then compare otherwise.
func changedColumns(c *spec.Change) (changed, converted []string) {
	for i, now := range c.After.Columns {
		old, at := c.Before.Column(c.Sources[i])
		if at >= 0 && old == now && c.Before.Definition.Columns[at] == c.After.Definition.Columns[i] {
			continue
		}
		changed = append(changed, now.Name)
		if at < 0 || now.Generated || !spec.KeepsKeys(old, now) {
			converted = append(converted, now.Name)
		}
	}
	for _, old := range c.Before.Columns {
		if now, _ := c.TargetColumn(old.Name); now.Name != old.Name {
			changed = append(changed, old.Name)
		}
	}
	return changed, converted
}

// columnsIn returns the table's columns that an item names. It may also return one that shares its name with something else there.
func columnsIn(item syntax.Item, t *mysql.Table) (names []string) {
	for _, token := range syntax.Lex(item.SQL, syntax.Mode{}) {
		if _, at := t.Column(token.Value()); at >= 0 && token.Kind == syntax.QuotedName {
			names = append(names, token.Value())
		}
	}
	return names
}

// computes reports whether an index has an expression among its parts.
func computes(index syntax.Item) bool {
	ts := syntax.Lex(index.SQL, syntax.Mode{})
	parts, _ := ts.From(max(ts.Find("("), 0)).Parenthesised()
	return slices.ContainsFunc(parts.List(), func(part syntax.Tokens) bool { return part.HasPrefix("(") })
}

func dropsDate(c *spec.Change) bool {
	return slices.ContainsFunc(c.Before.Columns, func(old mysql.Column) bool {
		now, _ := c.TargetColumn(old.Name)
		return old.Family() == mysql.Temporal && now.Family() != mysql.Temporal
	})
}

// numbersRows reports whether a change sets the counter, or gives rows numbers that depend on their order.
func numbersRows(c *spec.Change) bool {
	return c.Counter != "" || slices.ContainsFunc(c.After.Columns, func(now mysql.Column) bool {
		old, _ := c.SourceColumn(now.Name)
		return now.AutoIncrement && !old.AutoIncrement
	})
}
