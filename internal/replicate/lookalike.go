package replicate

import (
	"fmt"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/schema"
)

// original is a table with excluded columns. Another that is shaped like it, as by CREATE TABLE LIKE,
// is likely to be filled from it. So its counterparts of those columns are held back too, under the
// same marks, until a pattern with ! lets them in.
type original struct {
	table    *schema.Table
	excluded marks
}

type originals []original

// originalsIn finds the tables of a catalog that the patterns exclude columns of.
func originalsIn(tables []change.Definition, exclude []string) (found originals) {
	for _, d := range tables {
		found = found.with(d.Table, marks{}.update(exclude, d.Table))
	}
	return found
}

// with adds a table if it has exclusions. The table is nil if only those are known of it.
func (all originals) with(table *schema.Table, excluded marks) originals {
	if len(excluded) == 0 {
		return all
	}
	if table == nil {
		table = &schema.Table{}
	}
	return append(all, original{table, excluded})
}

// matched reports whether a pattern has ever matched a column.
func (all originals) matched(pattern string) bool {
	return slices.ContainsFunc(all, func(o original) bool { return len(o.excluded.update([]string{pattern})) > 0 })
}

// holdBack returns the marks for those of a table's columns that are not excluded, and have not been copied
// yet. Unsure says that one of them may be an excluded column under another name.
func (all originals) holdBack(t *schema.Table, excluded marks, copied func(schema.Column) bool, unsure bool, patterns []string) marks {
	held := marks{}
	for place, c := range t.Columns {
		if excluded[c.ID] != "" || copied(c) || letsIn(patterns, fullName(t, c)) {
			continue
		}
		for _, o := range all {
			if mark := o.counterpart(t, place, unsure, patterns); mark != "" {
				held[c.ID] = mark
				break
			}
		}
	}
	return held
}

// copiedBy tells which columns a table's copy has had so far: by id if it is that table's, and else by name.
func copiedBy(t *tableState, id schema.TableID) func(schema.Column) bool {
	return func(c schema.Column) bool {
		switch {
		case t == nil || t.Shown == nil && t.Phase != Streaming:
			return false
		case t.Copied != nil && t.Copied.ID == id:
			return t.Copied.Index(c.ID) >= 0
		}
		return t.Shown != nil && hasColumn(t.Shown.Table, c.Name)
	}
}

// counterpart returns the mark of the excluded column that one of a table's stands for, or "".
func (o original) counterpart(t *schema.Table, place int, unsure bool, patterns []string) string {
	c := t.Columns[place]
	for _, id := range o.excluded.update(patterns).ids() {
		mark, at := o.excluded[id], o.table.Index(id)
		namesake := endsIn(mark, c.Name) || at >= 0 && strings.EqualFold(o.table.Columns[at].Name, c.Name)
		if namesake && (o.namedLike(t) || o.shapedLike(t)) || unsure && at >= 0 && o.renames(t, at, place) {
			return mark
		}
	}
	return ""
}

// shapedLike reports whether three in four columns of the narrower table are in the other.
func (o original) shapedLike(t *schema.Table) bool {
	shared := o.shared(t)
	return shared > 0 && 4*shared >= 3*min(len(t.Columns), len(o.table.Columns))
}

// namedLike reports whether one table's name is a part of the other's, as users is of users_next.
func (o original) namedLike(t *schema.Table) bool {
	a := "_" + strings.ToLower(t.Name.Table) + "_"
	b := "_" + strings.ToLower(o.table.Name.Table) + "_"
	return strings.Contains(a, b) || strings.Contains(b, a)
}

// renames reports whether a table looks like the original with a new name for one column.
func (o original) renames(t *schema.Table, from, to int) bool {
	was, is := o.table.Columns[from], t.Columns[to]
	if hasColumn(t, was.Name) || hasColumn(o.table, is.Name) || was.Type.Kind != is.Type.Kind || 2*o.shared(t) < len(o.table.Columns) {
		return false
	}
	return t.Name == o.table.Name || o.namedLike(t) && from == to
}

func (o original) shared(t *schema.Table) (n int) {
	for _, c := range t.Columns {
		if hasColumn(o.table, c.Name) {
			n++
		}
	}
	return n
}

func hasColumn(t *schema.Table, name string) bool {
	return slices.ContainsFunc(t.Columns, func(c schema.Column) bool { return strings.EqualFold(c.Name, name) })
}

// endsIn reports whether schema.table.column has a column's name.
func endsIn(full, column string) bool {
	return strings.HasSuffix(strings.ToLower(full), "."+strings.ToLower(column))
}

// letInAdvice says how a column that is held back gets copied.
func letInAdvice(t *schema.Table, c schema.Column) string {
	return fmt.Sprintf("to copy it, add %q to exclude_columns", "!"+fullName(t, c))
}

// unmatchedFor returns a pattern that has never matched although it names the table or one of its
// columns exactly, or "". Such a column may have been renamed before the copy knew it.
func (all originals) unmatchedFor(t *schema.Table, patterns []string) string {
	for _, pattern := range patterns {
		if !isExact(pattern) || letsIn(patterns, pattern) {
			continue
		}
		namesTable := strings.HasPrefix(strings.ToLower(pattern), strings.ToLower(t.Name.String())+".")
		namesColumn := slices.ContainsFunc(t.Columns, func(c schema.Column) bool {
			return endsIn(pattern, c.Name) && !letsIn(patterns, fullName(t, c))
		})
		if (namesTable || namesColumn) && !all.matched(pattern) {
			return pattern
		}
	}
	return ""
}

func isExact(pattern string) bool {
	return !strings.ContainsAny(pattern, "*?") && !strings.HasPrefix(pattern, "!")
}

const unmatchedAdvice = "give the column's present name, or remove the pattern, or end it with * if the column is yet to be made"

func unmatchedProblem(pattern string) string {
	return fmt.Sprintf("no column matches %q of exclude_columns, so a load could copy the column that it was meant for", pattern)
}
