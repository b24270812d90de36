package mask

import (
	"fmt"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/schema"
)

// Originals are the tables with excluded columns. Another that is shaped like one, as by CREATE TABLE
// LIKE, is likely to be filled from it. So its counterparts of those columns are held back too, under
// the same marks, until a pattern with ! lets them in.
type Originals []original

type original struct {
	table    *schema.Table
	excluded Marks
}

// OriginalsIn finds the tables of a catalog that the patterns exclude columns of.
func OriginalsIn(tables []change.Definition, exclude []string) (found Originals) {
	for _, d := range tables {
		found = found.With(d.Table, Marks{}.Update(exclude, d.Table))
	}
	return found
}

// With adds a table if it has exclusions. The table is nil if only those are known of it.
func (all Originals) With(table *schema.Table, excluded Marks) Originals {
	if len(excluded) == 0 {
		return all
	}
	if table == nil {
		table = &schema.Table{}
	}
	return append(all, original{table, excluded})
}

// Matched reports whether a pattern has ever matched a column.
func (all Originals) Matched(pattern string) bool {
	return slices.ContainsFunc(all, func(o original) bool { return len(o.excluded.Update([]string{pattern})) > 0 })
}

// HoldBack returns the marks for those of a table's columns that are not excluded, and have not been copied
// yet. Unsure says that one of them may be an excluded column under another name.
func (all Originals) HoldBack(t *schema.Table, excluded Marks, copied func(schema.Column) bool, unsure bool, patterns []string) Marks {
	held := Marks{}
	for place, c := range t.Columns {
		if excluded[c.ID] != "" || copied(c) || LetsIn(patterns, FullName(t, c)) {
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

// counterpart returns the mark of the excluded column that one of a table's stands for, or "".
func (o original) counterpart(t *schema.Table, place int, unsure bool, patterns []string) string {
	c := t.Columns[place]
	for _, id := range o.excluded.Update(patterns).IDs() {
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
	if HasColumn(t, was.Name) || HasColumn(o.table, is.Name) || was.Type.Kind != is.Type.Kind || 2*o.shared(t) < len(o.table.Columns) {
		return false
	}
	return t.Name == o.table.Name || o.namedLike(t) && from == to
}

func (o original) shared(t *schema.Table) (n int) {
	for _, c := range t.Columns {
		if HasColumn(o.table, c.Name) {
			n++
		}
	}
	return n
}

// HasColumn reports whether a table has a column of a name, in any letter case.
func HasColumn(t *schema.Table, name string) bool {
	return slices.ContainsFunc(t.Columns, func(c schema.Column) bool { return strings.EqualFold(c.Name, name) })
}

// endsIn reports whether schema.table.column has a column's name.
func endsIn(full, column string) bool {
	return strings.HasSuffix(strings.ToLower(full), "."+strings.ToLower(column))
}

// LetInAdvice says how a column that is held back gets copied.
func LetInAdvice(t *schema.Table, c schema.Column) string {
	return fmt.Sprintf("to copy it, add %q to exclude_columns", "!"+FullName(t, c))
}

// UnmatchedFor returns a pattern that has never matched although it names the table or one of its
// columns exactly, or "". Such a column may have been renamed before the copy knew it.
func (all Originals) UnmatchedFor(t *schema.Table, patterns []string) string {
	for _, pattern := range patterns {
		if !IsExact(pattern) || LetsIn(patterns, pattern) {
			continue
		}
		namesTable := strings.HasPrefix(strings.ToLower(pattern), strings.ToLower(t.Name.String())+".")
		namesColumn := slices.ContainsFunc(t.Columns, func(c schema.Column) bool {
			return endsIn(pattern, c.Name) && !LetsIn(patterns, FullName(t, c))
		})
		if (namesTable || namesColumn) && !all.Matched(pattern) {
			return pattern
		}
	}
	return ""
}

// IsExact reports whether a pattern excludes one column by its very name.
func IsExact(pattern string) bool {
	return !strings.ContainsAny(pattern, "*?") && !strings.HasPrefix(pattern, "!")
}

// UnmatchedAdvice says what to do about an UnmatchedProblem.
const UnmatchedAdvice = "give the column's present name, or remove the pattern, or end it with * if the column is yet to be made"

// UnmatchedProblem describes an exact pattern that has never matched.
func UnmatchedProblem(pattern string) string {
	return fmt.Sprintf("no column matches %q of exclude_columns, so a load could copy the column that it was meant for", pattern)
}
