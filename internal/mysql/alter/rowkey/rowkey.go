// Package rowkey turns the key of a row into a rebuild.Key, and such Keys into SQL conditions.
//
// A Key is the values of the key's columns, joined by commas: strings as x and the hex of their bytes,
// ENUM, SET and BIT as numbers, and the rest as the server prints them, less trailing zeros. No value
// needs a character set to survive, and none holds a comma. A row has the same Key whether it comes
// from a query or from the binary log. The journal's checkpoint holds one, so the form is a stored format.
package rowkey

import (
	"slices"
	"strconv"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Columns are the columns that identify a row, on one table.
type Columns []Column

// Column is one of a key's columns.
type Column struct {
	Def mysql.Column // always as the source table defines it
	Ref string       // how a query names it

	anyMode bool
}

// New returns the columns as a query names them on a table, an alias, or a trigger's OLD or NEW.
func New(table string, columns []mysql.Column) Columns {
	keys := make(Columns, len(columns))
	for i, c := range columns {
		keys[i] = Column{Def: c, Ref: table + "." + syntax.Ident(c.Name)}
	}
	return keys
}

// On returns the same columns under other names.
func (cs Columns) On(table string, names []string) Columns {
	moved := slices.Clone(cs)
	for i := range moved {
		moved[i].Ref = table + "." + syntax.Ident(names[i])
	}
	return moved
}

// Each joins what f gives for each column.
func (cs Columns) Each(separator string, f func(i int, c Column) string) string {
	parts := make([]string, len(cs))
	for i, c := range cs {
		parts[i] = f(i, c)
	}
	return strings.Join(parts, separator)
}

// Names returns the columns' names on the source table.
func (cs Columns) Names() []string {
	names := make([]string, len(cs))
	for i, c := range cs {
		names[i] = c.Def.Name
	}
	return names
}

// List gives the columns for a SELECT or an ORDER BY.
func (cs Columns) List() string {
	return cs.Each(", ", func(_ int, c Column) string { return c.Ref })
}

// Expr is the SQL for a row's key. Its result must go through Parse.
func (cs Columns) Expr() string {
	return "CONCAT_WS(',', " + cs.Each(", ", func(_ int, c Column) string {
		switch c.Def.Family() {
		case mysql.Text, mysql.Bytes:
			return "CONCAT('x', HEX(" + c.Ref + "))"
		case mysql.Enum, mysql.Bit:
			return "CAST(" + c.Ref + " AS UNSIGNED)"
		case mysql.Float:
			return c.Ref + " + 0e0"
		case mysql.Temporal, mysql.Printed:
			return c.Ref
		default:
			return c.Ref + " + 0" // without ZEROFILL
		}
	}) + ")"
}

// Parse turns a result of Expr into a Key.
func (cs Columns) Parse(text string) rebuild.Key {
	values := strings.Split(text, ",")
	for i, c := range cs {
		switch c.Def.Family() {
		case mysql.Float:
			f, _ := strconv.ParseFloat(values[i], 64)
			values[i] = formatFloat(f)
		case mysql.Decimal, mysql.Temporal:
			values[i] = trimFraction(values[i])
		default:
		}
	}
	return rebuild.Key(strings.Join(values, ","))
}

// ParseRows parses the first column of each row.
func (cs Columns) ParseRows(rows []mysql.Row) []rebuild.Key {
	keys := make([]rebuild.Key, len(rows))
	for i, row := range rows {
		keys[i] = cs.Parse(row.Text(0))
	}
	return keys
}

func formatFloat(f float64) string { return strconv.FormatFloat(f, 'e', -1, 64) }

func trimFraction(value string) string {
	if !strings.Contains(value, ".") {
		return value
	}
	return strings.TrimSuffix(strings.TrimRight(value, "0"), ".")
}

// MaxBytes bounds the length of a Key.
func (cs Columns) MaxBytes() int {
	const longestIndexKey, longestNumber = 3072, 48
	n := 0
	for _, c := range cs {
		n += longestNumber + 2*int(min(4*c.Def.Length, longestIndexKey))
	}
	return n
}
