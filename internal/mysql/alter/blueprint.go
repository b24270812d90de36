package alter

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// addressName names the index, and begins the names of the columns, that a shadow has only so
// that rows can be found by the table's key. The swap drops them.
const addressName = "instep_address"

// blueprint is how a shadow is filled and read. It follows from a rebuildState alone.
type blueprint struct {
	key      []mysql.Column // the table's columns that identify a row
	keyIndex string

	// The shadow's rows are found by address: columns that hold the key under its old types.
	// They are the key's own columns, unless converting those changes their order or equality.
	// Then they are virtual columns, and converts is set.
	address      []string
	addressIndex string
	converts     bool

	fills    []fill
	numbered string // a new AUTO_INCREMENT column
	sqlMode  string
	timeZone string
}

// fill is a column of the shadow that an INSERT must name.
type fill struct {
	to       mysql.Column
	from     mysql.Column // unless constant is set
	constant string
}

// target returns the column of After that an old column fills.
func (c *change) target(old string) (mysql.Column, bool) {
	i := slices.IndexFunc(c.Sources, func(source string) bool { return strings.EqualFold(source, old) })
	if i < 0 {
		return mysql.Column{}, false
	}
	return c.After.Columns[i], true
}

// source returns the column of Before that fills a new one.
func (c *change) source(name string) (mysql.Column, bool) {
	_, i := c.After.Column(name)
	if i < 0 {
		return mysql.Column{}, false
	}
	old, j := c.Before.Column(c.Sources[i])
	return old, j >= 0
}

func design(s *rebuildState) (*blueprint, error) {
	b := &blueprint{timeZone: s.Settings.TimeZone}
	for _, step := range []func(*rebuildState) error{b.chooseKey, b.chooseAddress, b.chooseFills, b.chooseTimeZone, checkSelfReferences} {
		if err := step(s); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// chooseKey prefers the first unique index, which is the one that minimal row images hold.
func (b *blueprint) chooseKey(s *rebuildState) error {
	for _, prefix := range []bool{false, true} {
		for _, index := range s.Before.Indexes {
			if !index.Unique || !index.BTree || !index.Visible || index.Prefix != prefix {
				continue
			}
			b.key = s.identifies(index)
			if b.key != nil {
				b.keyIndex = index.Name
				return nil
			}
		}
	}
	return refusal(fmt.Sprintf("%s has no usable key: a rebuild needs a primary key, or a unique key on NOT NULL columns, whose columns the change keeps\n"+
		"  add such a key with the server's own ALTER TABLE first, or keep those columns for now", s.Before.Name))
}

// identifies returns a unique index's columns if they identify a row before and after the change.
func (c *change) identifies(index mysql.Index) []mysql.Column {
	var columns []mysql.Column
	for _, name := range index.Columns {
		old, i := c.Before.Column(name)
		now, kept := c.target(name)
		if i < 0 || !kept || old.Nullable || old.Virtual || old.Family() == mysql.Other {
			return nil
		}
		if now.Generated && !slices.Contains(c.After.Definition.Columns, c.Before.Definition.Columns[i]) {
			return nil
		}
		columns = append(columns, old)
	}
	return columns
}

func (b *blueprint) chooseAddress(s *rebuildState) error {
	b.addressIndex = addressName
	for i, old := range b.key {
		now, _ := s.target(old.Name)
		if !keepsKeys(old, now) {
			b.converts, now.Name = true, addressName+"_"+strconv.Itoa(i)
		}
		b.address = append(b.address, now.Name)
	}
	for _, index := range s.After.Indexes {
		if index.Visible && index.LeadsWith(b.address) {
			b.addressIndex = index.Name
			break
		}
	}
	return nil
}

// addressColumns gives the definitions of the virtual columns that the shadow needs.
func (b *blueprint) addressColumns(c *rebuildState) []syntax.Item {
	var items []syntax.Item
	kind := "VIRTUAL"
	if c.Settings.MariaDB { // there they outlast the RENAME
		kind += " INVISIBLE"
	}
	for i, old := range b.key {
		if now, _ := c.target(old.Name); now.Name != b.address[i] {
			items = append(items, syntax.Item{Name: b.address[i],
				SQL: syntax.Ident(b.address[i]) + " " + old.FullType() + " AS (" + restored(syntax.Ident(now.Name), old, now) + ") " + kind})
		}
	}
	return items
}

func (b *blueprint) chooseFills(s *rebuildState) error {
	modes := strings.Split(s.Settings.SQLMode, ",")
	strict := slices.Contains(modes, "STRICT_TRANS_TABLES") || slices.Contains(modes, "STRICT_ALL_TABLES")
	zeroDates := !strict || !slices.Contains(modes, "NO_ZERO_DATE")
	anyDate := s.InPlace || !strict
	for _, to := range s.After.Columns {
		from, kept := s.source(to.Name)
		switch {
		case to.Generated:
		case kept:
			b.fills = append(b.fills, fill{to: to, from: from})
		case to.AutoIncrement:
			b.numbered = to.Name
		case to.DefaultNow:
			b.fills = append(b.fills, fill{to: to, constant: s.moment(to.Scale)}) // one for all old rows
		case !to.Nullable && !to.HasDefault:
			value := implicitDefault(to, zeroDates)
			if value == "" {
				return refusal(fmt.Sprintf("the server has no value to give the old rows of new %s column %s\n  give it a DEFAULT, or allow NULL", to.Base, to.Name))
			}
			anyDate = anyDate || to.Base == "timestamp"
			b.fills = append(b.fills, fill{to: to, constant: value})
		}
	}
	if len(b.fills) == 0 {
		return refusal("the change keeps no column that can be written")
	}
	// Always strict, so that nothing is cut or replaced; and never a mode that changes parsing.
	keep := []string{"ERROR_FOR_DIVISION_BY_ZERO", "TIME_TRUNCATE_FRACTIONAL", "NO_UNSIGNED_SUBTRACTION"}
	fixed := []string{"STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO"}
	if s.InPlace {
		fixed = append(fixed, "ALLOW_INVALID_DATES")
	} else {
		keep = append(keep, "ALLOW_INVALID_DATES")
	}
	if !anyDate {
		keep = append(keep, "NO_ZERO_DATE", "NO_ZERO_IN_DATE")
	}
	b.sqlMode = strings.Join(append(fixed, slices.DeleteFunc(modes, func(m string) bool { return !slices.Contains(keep, m) })...), ",")
	return nil
}

// chooseTimeZone keeps the user's zone, in which ALTER TABLE would convert times, unless a key
// holds a TIMESTAMP: the log gives those in UTC, and a local time may name two of them.
func (b *blueprint) chooseTimeZone(s *rebuildState) error {
	keys := slices.Clone(b.key)
	for _, c := range b.key {
		now, _ := s.target(c.Name)
		keys = append(keys, now)
	}
	for _, fk := range s.After.Parents {
		for _, name := range fk.Columns {
			c, _ := s.After.Column(name)
			keys = append(keys, c)
		}
	}
	i := slices.IndexFunc(keys, isTimestamp)
	if i < 0 {
		return nil
	}
	b.timeZone = "+00:00"
	if name := s.zoneDependent(); name != "" && !s.Settings.UTC {
		return refusal(fmt.Sprintf("%s depends on the session's time zone, but with TIMESTAMP column %s in a key the copy must run in UTC\n"+
			"  put SET time_zone = '+00:00' before the statement if that is the result you want", name, keys[i].Name))
	}
	return nil
}

func isTimestamp(c mysql.Column) bool { return c.Base == "timestamp" }

// zoneDependent names a column or index whose stored values may depend on the time zone, or is "".
func (c *change) zoneDependent() string {
	readsTimestamp := func(item syntax.Item) bool {
		return slices.ContainsFunc(syntax.Lex(item.SQL, syntax.Mode{})[1:], func(t syntax.Token) bool {
			column, _ := c.After.Column(t.Value())
			return t.Kind == syntax.QuotedName && isTimestamp(column)
		})
	}
	for i, to := range c.After.Columns {
		from, kept := c.source(to.Name)
		if kept && isTimestamp(from) != isTimestamp(to) || !kept && (to.DefaultExpr || to.DefaultNow && !isTimestamp(to)) ||
			to.Generated && readsTimestamp(c.After.Definition.Columns[i]) {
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

// checkSelfReferences refuses a new foreign key that could be checked only against the finished shadow.
func checkSelfReferences(s *rebuildState) error {
	for _, fk := range s.validated() {
		for _, name := range fk.ParentColumns {
			now, _ := s.After.Column(name)
			if old, kept := s.source(name); fk.Parent == s.Before.Name && (!kept || !keepsKeys(old, now)) {
				return refusal(fmt.Sprintf("foreign key %s refers to column %s, which the same statement adds or converts\n"+
					"  add the foreign key in a statement of its own", fk.Name, name))
			}
		}
	}
	return nil
}

// deferrable returns the indexes at the end of the plain ones that the copy can do without.
// Only a run at the end will do, since a table lists its indexes in the order they were made.
func (b *blueprint) deferrable(after *mysql.Table) []mysql.Index {
	indexes := after.Indexes
	if after.HasLongUnique() {
		return nil // MariaDB adds no index in place beside a unique key on long values
	}
	for len(indexes) > 0 && strings.HasPrefix(after.Definition.Indexes[len(indexes)-1].SQL, "FULLTEXT") { // always listed last
		indexes = indexes[:len(indexes)-1]
	}
	from := len(indexes)
	for ; from > 0; from-- {
		index := indexes[from-1]
		first, _ := after.Column(index.Columns[0])
		followsKey := slices.ContainsFunc(after.Parents, func(fk mysql.ForeignKey) bool { return index.LeadsWith(fk.Columns) })
		// What is computed as it is indexed may depend on the settings of the copy's sessions.
		computed := slices.ContainsFunc(index.Columns, func(name string) bool {
			c, i := after.Column(name)
			return i < 0 || c.Virtual
		})
		if index.Unique || !index.BTree || index.Name == b.addressIndex || first.AutoIncrement || followsKey || computed {
			break
		}
	}
	return indexes[from:]
}
