package mysql

import (
	"slices"
	"strings"

	"instep/internal/mysql/syntax"
)

// Table is what the catalog says of a table. Journals store it, so its JSON form is a format.
type Table struct {
	Name       syntax.Name       `json:"name"`
	Engine     string            `json:"engine"`
	Rows       int64             `json:"rows"`  // an estimate
	Bytes      int64             `json:"bytes"` // data and indexes
	Columns    []Column          `json:"columns"`
	Indexes    []Index           `json:"indexes"` // in the server's order, which puts the row key first
	Definition syntax.Definition `json:"definition"`
	// Parents are the table's own foreign keys, self-references included.
	Parents []ForeignKey `json:"parents"`
	// Children are other tables' foreign keys to it.
	Children []ForeignKey `json:"children"`
	Triggers []Trigger    `json:"triggers"` // in firing order
}

// Column is one column of a Table.
type Column struct {
	Name      string `json:"name"`
	Base      string `json:"base"` // varchar
	Type      string `json:"type"` // varchar(20)
	Charset   string `json:"charset,omitempty"`
	Collation string `json:"collation,omitempty"`
	Length    int64  `json:"length,omitempty"` // of strings, in characters
	Scale     int64  `json:"scale,omitempty"`  // digits after the point, of numbers and times

	Nullable      bool `json:"nullable,omitempty"`
	HasDefault    bool `json:"has_default,omitempty"`
	DefaultNow    bool `json:"default_now,omitempty"` // DEFAULT CURRENT_TIMESTAMP
	DefaultExpr   bool `json:"default_expr,omitempty"`
	Generated     bool `json:"generated,omitempty"`
	Virtual       bool `json:"virtual,omitempty"`
	AutoIncrement bool `json:"auto_increment,omitempty"`
}

// Family groups the column types that behave alike.
type Family int

// The families.
const (
	Other Family = iota // JSON, geometry, vectors
	Integer
	Decimal
	Float
	Text
	Bytes
	Temporal
	Year
	Bit
	Enum    // and SET
	Printed // MariaDB's UUID and addresses, which are written as text and stored otherwise
)

// Family returns the family of the column's type.
func (c Column) Family() Family {
	switch c.Base {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		return Integer
	case "decimal":
		return Decimal
	case "float", "double":
		return Float
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		return Text
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		return Bytes
	case "date", "time", "datetime", "timestamp":
		return Temporal
	case "year":
		return Year
	case "bit":
		return Bit
	case "enum", "set":
		return Enum
	case "uuid", "inet4", "inet6":
		return Printed
	}
	return Other
}

// Unsigned reports whether a number's type is unsigned.
func (c Column) Unsigned() bool { return c.Family() != Enum && strings.Contains(c.Type, "unsigned") }

// Labels returns the labels of an ENUM or SET, as SQL strings.
func (c Column) Labels() []string {
	var labels []string
	for _, t := range syntax.Lex(c.Type, syntax.Mode{}) {
		if t.Kind == syntax.String {
			labels = append(labels, t.Text)
		}
	}
	return labels
}

// FullType gives the type with its collation, as in a column definition.
func (c Column) FullType() string {
	if c.Collation == "" {
		return c.Type
	}
	return c.Type + " COLLATE " + syntax.Ident(c.Collation)
}

// Index is one index of a Table.
type Index struct {
	Name    string   `json:"name"`
	Unique  bool     `json:"unique,omitempty"`
	BTree   bool     `json:"btree,omitempty"`
	Visible bool     `json:"visible,omitempty"`
	Prefix  bool     `json:"prefix,omitempty"` // some column is indexed only in part
	Columns []string `json:"columns"`          // "" stands for an expression
}

// LeadsWith reports whether the index begins with the columns, in order.
func (i Index) LeadsWith(columns []string) bool {
	return i.BTree && len(i.Columns) >= len(columns) && slices.EqualFunc(i.Columns[:len(columns)], columns, strings.EqualFold)
}

// Supporting names the plain indexes that could serve a foreign key on the columns.
func Supporting(indexes []Index, columns []string) []string {
	var names []string
	for _, index := range indexes {
		if !index.Unique && index.LeadsWith(columns) {
			names = append(names, index.Name)
		}
	}
	return names
}

// ForeignKey is a foreign key, seen from either end.
type ForeignKey struct {
	Name          string      `json:"name"`
	Child         syntax.Name `json:"child"`
	Columns       []string    `json:"columns"`
	Parent        syntax.Name `json:"parent"`
	ParentColumns []string    `json:"parent_columns"`
	OnDelete      string      `json:"on_delete"`
	OnUpdate      string      `json:"on_update"`
	// Indexes are those of the child that are Supporting it.
	Indexes []string `json:"indexes"`
	// Spelled says that NO ACTION must be written out, since the server's default is RESTRICT.
	Spelled bool `json:"spelled,omitempty"`
}

// ActsOnDelete reports whether deleting a parent changes its children.
func (fk ForeignKey) ActsOnDelete() bool { return acts(fk.OnDelete) }

// ActsOnUpdate reports whether changing a parent's key changes its children.
func (fk ForeignKey) ActsOnUpdate() bool { return acts(fk.OnUpdate) }

func acts(rule string) bool { return rule != "RESTRICT" && rule != "NO ACTION" }

// Add gives the ALTER TABLE clause that adds the key.
func (fk ForeignKey) Add() string {
	sql := "ADD CONSTRAINT " + syntax.Ident(fk.Name) + " FOREIGN KEY (" + syntax.Idents(fk.Columns) + ") REFERENCES " +
		fk.Parent.SQL() + " (" + syntax.Idents(fk.ParentColumns) + ")"
	// MariaDB turns a written RESTRICT into NO ACTION when it adds a key in place.
	unwritten := "NO ACTION"
	if fk.Spelled {
		unwritten = "RESTRICT"
	}
	if fk.OnDelete != unwritten {
		sql += " ON DELETE " + fk.OnDelete
	}
	if fk.OnUpdate != unwritten {
		sql += " ON UPDATE " + fk.OnUpdate
	}
	return sql
}

// Trigger is a trigger, with all that is needed to make it again.
type Trigger struct {
	Name      string `json:"name"`
	When      string `json:"when"`    // BEFORE INSERT
	Definer   string `json:"definer"` // user@host
	SQLMode   string `json:"sql_mode"`
	Charset   string `json:"charset"`
	Collation string `json:"collation"`
	Body      []byte `json:"body"` // in Charset
	// Head is all that precedes the body, where the server keeps that as it was written.
	Head []byte `json:"head,omitempty"`
}

// Mode is how the body is to be read.
func (t Trigger) Mode() syntax.Mode { return syntax.ModeOf(t.SQLMode, 0) }

// Column returns the named column and its position, or -1.
func (t *Table) Column(name string) (Column, int) {
	i := slices.IndexFunc(t.Columns, func(c Column) bool { return strings.EqualFold(c.Name, name) })
	if i < 0 {
		return Column{}, -1
	}
	return t.Columns[i], i
}

// ForeignKeys returns the keys at both ends.
func (t *Table) ForeignKeys() []ForeignKey { return slices.Concat(t.Parents, t.Children) }

// HasAutoIncrement reports whether a column is AUTO_INCREMENT.
func (t *Table) HasAutoIncrement() bool {
	return slices.ContainsFunc(t.Columns, func(c Column) bool { return c.AutoIncrement })
}

// HasLongUnique reports whether MariaDB keeps long values unique by a hidden column. It then alters little in place.
func (t *Table) HasLongUnique() bool {
	return slices.ContainsFunc(t.Indexes, func(i Index) bool { return i.Unique && !i.BTree })
}
