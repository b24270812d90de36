package chunked

import (
	"slices"
	"strings"

	"instep/internal/migrate/batch"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// key is the unique index by which a table is cut.
type key struct {
	index   string
	columns []mysql.Column
}

// chooseKey prefers the primary key, which comes first.
func (s subject) chooseKey() (key, error) {
	refusal := batch.RefuseKeyless(s.table.Name.String())
	for _, index := range s.table.Indexes {
		k := key{index: index.Name, columns: orderedColumns(s.table, index)}
		if k.columns == nil {
			continue
		}
		moved := slices.IndexFunc(k.columns, func(c mysql.Column) bool { return s.mover(c) != "" })
		if moved < 0 {
			return k, nil
		}
		refusal = batch.RefuseMovedKey(s.table.Name.String(), s.mover(k.columns[moved]), k.columns[moved].Name)
	}
	return key{}, refusal
}

// orderedColumns returns an index's columns if its ranges cover all rows, and can be read in order.
func orderedColumns(t *mysql.Table, index mysql.Index) (columns []mysql.Column) {
	if !index.Unique || !index.BTree || !index.Visible || index.Prefix {
		return nil
	}
	for _, name := range index.Columns {
		c, i := t.Column(name)
		if i < 0 || c.Nullable || c.Generated || c.Family() == mysql.Other {
			return nil
		}
		columns = append(columns, c)
	}
	return columns
}

// mover names what gives a column another value when the statement runs, or returns "".
func (s subject) mover(c mysql.Column) string {
	if s.dml.deletes {
		return ""
	}
	if s.assigns(c.Name) {
		return "the statement"
	}
	for _, item := range s.table.Definition.Columns {
		if item.Name == c.Name && syntax.Lex(item.SQL, syntax.Mode{}).Find("ON", "UPDATE") >= 0 {
			return "ON UPDATE CURRENT_TIMESTAMP"
		}
	}
	for _, trigger := range s.table.Triggers {
		if trigger.When == "BEFORE UPDATE" && setsNew(syntax.Lex(string(trigger.Body), trigger.Mode()), c.Name) {
			return "trigger " + trigger.Name
		}
	}
	return ""
}

// setsNew reports whether a trigger's body assigns a column of NEW.
func setsNew(ts syntax.Tokens, name string) bool {
	for i := range ts {
		c, n := columnOf(ts[i:])
		if n == 0 || !strings.EqualFold(c.qualifier, "NEW") || !strings.EqualFold(c.name, name) {
			continue
		}
		if ts.At(i+n).Is(":") || ts.At(i+n).Is("=") && ts.At(i-1).IsAny("SET", ",") {
			return true
		}
	}
	return false
}

// hasTimestamp reports whether the key's text depends on the session's time zone.
func (k key) hasTimestamp() bool {
	return slices.ContainsFunc(k.columns, func(c mysql.Column) bool { return c.Base == "timestamp" })
}
