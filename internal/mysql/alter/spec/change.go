// Package spec describes the rebuild of one table, and changes nothing on a server.
//
// A Change is what an ALTER does to the table, as a rehearsal has shown it. A Rebuild adds the names of the
// objects that the rebuild makes, and how far it has come. The journal stores both, so their JSON is
// a stored format. A Mapping says how rows get from the table to its shadow, and follows from a Rebuild alone.
package spec

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Change is what one ALTER does to one table.
type Change struct {
	Before *mysql.Table `json:"before"`
	After  *mysql.Table `json:"after"`
	// Sources has, for each of After's columns, the column of Before that fills it, or "".
	Sources []string `json:"sources"`
	// NewKeys names the foreign keys that the statement adds.
	NewKeys []string `json:"new_keys,omitempty"`
	// Counter is the AUTO_INCREMENT value that the statement sets.
	Counter string `json:"counter,omitempty"`
	// InPlace is set when the server itself would not convert rows, and so not judge their dates.
	InPlace bool `json:"in_place,omitempty"`
}

// TargetColumn returns the column of After that an old column fills.
func (c *Change) TargetColumn(old string) (mysql.Column, bool) {
	i := slices.IndexFunc(c.Sources, func(source string) bool { return strings.EqualFold(source, old) })
	if i < 0 {
		return mysql.Column{}, false
	}
	return c.After.Columns[i], true
}

// SourceColumn returns the column of Before that fills a new one.
func (c *Change) SourceColumn(name string) (mysql.Column, bool) {
	_, i := c.After.Column(name)
	if i < 0 {
		return mysql.Column{}, false
	}
	old, j := c.Before.Column(c.Sources[i])
	return old, j >= 0
}

// MapColumns sets Sources, NewKeys and Counter from the statement, since the two definitions alone
// do not tell a rename from a drop and an add.
func (c *Change) MapColumns(a *syntax.Alter) {
	becomes := map[string]string{} // by old name; "" if dropped
	dropped := map[string]bool{}
	for _, clause := range a.Clauses {
		switch name := strings.ToLower(clause.Name); clause.Action {
		case syntax.RenameColumn, syntax.DropColumn:
			becomes[name] = clause.NewName
		case syntax.DropForeignKey, syntax.DropConstraint:
			dropped[name] = true
		default:
		}
	}
	c.Sources = make([]string, len(c.After.Columns))
	for _, old := range c.Before.Columns {
		name, mentioned := becomes[strings.ToLower(old.Name)]
		if !mentioned {
			name = old.Name
		}
		if _, i := c.After.Column(name); i >= 0 {
			c.Sources[i] = old.Name
		}
	}
	for _, fk := range c.After.Parents {
		existed := slices.ContainsFunc(c.Before.Parents, func(old mysql.ForeignKey) bool { return old.Name == fk.Name })
		if !existed || dropped[strings.ToLower(fk.Name)] {
			c.NewKeys = append(c.NewKeys, fk.Name)
		}
	}
	// A new AUTO_INCREMENT column goes on from the table's counter.
	i := slices.IndexFunc(c.After.Columns, func(column mysql.Column) bool { return column.AutoIncrement })
	c.Counter = a.AutoIncrement()
	if c.Counter == "" && i >= 0 && c.Sources[i] == "" && c.Before.Definition.AutoIncrement > 0 {
		c.Counter = strconv.FormatUint(c.Before.Definition.AutoIncrement, 10)
	}
}

// CheckTriggers refuses a change after which every write that fires a trigger would fail.
func (c *Change) CheckTriggers() error {
	for _, trigger := range c.Before.Triggers {
		for _, column := range syntax.RowColumns(string(trigger.Body), trigger.Mode()) {
			_, before := c.Before.Column(column)
			if _, after := c.After.Column(column); before >= 0 && after < 0 {
				return fmt.Errorf("trigger %s on %s uses column %s, which this change drops or renames, so writes would fail\n"+
					"  drop or replace the trigger first", trigger.Name, c.Before.Name, column)
			}
		}
	}
	return nil
}

// ZoneDependent names a column or index whose stored values may depend on the time zone, or is "".
func (c *Change) ZoneDependent() string {
	readsTimestamp := func(item syntax.Item) bool {
		return slices.ContainsFunc(syntax.Lex(item.SQL, syntax.Mode{})[1:], func(t syntax.Token) bool {
			column, _ := c.After.Column(t.Value())
			return t.Kind == syntax.QuotedName && IsTimestamp(column)
		})
	}
	for i, to := range c.After.Columns {
		from, kept := c.SourceColumn(to.Name)
		converted := kept && IsTimestamp(from) != IsTimestamp(to)
		filled := !kept && (to.DefaultExpr || to.DefaultNow && !IsTimestamp(to))
		if converted || filled || to.Generated && readsTimestamp(c.After.Definition.Columns[i]) {
			return "column " + to.Name
		}
	}
	for i, index := range c.After.Indexes {
		if slices.Contains(index.Columns, "") && readsTimestamp(c.After.Definition.Indexes[i]) {
			return "index " + index.Name
		}
	}
	return ""
}

// IsTimestamp reports whether a column's values depend on the session's time zone.
func IsTimestamp(c mysql.Column) bool { return c.Base == "timestamp" }

// RelatedTables returns the table, then those at the other ends of its foreign keys.
func (c *Change) RelatedTables() []syntax.Name {
	names := []syntax.Name{c.Before.Name}
	for _, fk := range slices.Concat(c.Before.ForeignKeys(), c.After.ForeignKeys()) {
		for _, name := range []syntax.Name{fk.Child, fk.Parent} {
			if !slices.Contains(names, name) && name != c.After.Name {
				names = append(names, name)
			}
		}
	}
	return names
}

// Overlap reports whether two lists of columns have one in common.
func Overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(x string) bool {
		return slices.ContainsFunc(b, func(y string) bool { return strings.EqualFold(x, y) })
	})
}
