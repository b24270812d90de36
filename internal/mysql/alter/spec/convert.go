package spec

import (
	"fmt"
	"slices"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// KeepsValues reports whether every value that fits both types reads the same in each.
func KeepsValues(from, to mysql.Column) bool {
	switch family := from.Family(); {
	case from.FullType() == to.FullType():
		return true
	case family == mysql.Integer || family == mysql.Decimal:
		return to.Family() == mysql.Integer && from.Scale == 0 || to.Family() == mysql.Decimal && to.Scale >= from.Scale
	case family == mysql.Temporal:
		return to.Base == from.Base && to.Scale >= from.Scale
	case family == mysql.Text || family == mysql.Bytes:
		// CHAR strips and BINARY pads, and a shorter type cuts trailing spaces without an error.
		return to.Family() == family && to.Charset == from.Charset && to.Length >= from.Length && to.Base != "char" && to.Base != "binary"
	}
	return false
}

// KeepsKeys reports whether values also sort and compare the same, so that one condition finds
// the same rows in a column of either type.
func KeepsKeys(from, to mysql.Column) bool {
	return KeepsValues(from, to) && from.Collation == to.Collation && (from.Collation == "" || from.Base == to.Base)
}

// Rounds reports whether a conversion may lose digits without an error.
func Rounds(from, to mysql.Column) bool {
	switch from.Family() {
	case mysql.Float:
		return to.Family() == mysql.Integer || to.Family() == mysql.Decimal || from.Base == "double" && to.Base == "float"
	case mysql.Decimal:
		return to.Family() == mysql.Float || (to.Family() == mysql.Integer || to.Family() == mysql.Decimal) && to.Scale < from.Scale
	case mysql.Integer:
		return to.Base == "float" || to.Base == "double" && from.Base == "bigint"
	case mysql.Temporal:
		hasBoth := from.Base == "datetime" || from.Base == "timestamp"
		return to.Family() == mysql.Temporal && (to.Scale < from.Scale || hasBoth && (to.Base == "date" || to.Base == "time"))
	default:
		return false
	}
}

// Converted is the expression that an INSERT must be given to store what ALTER TABLE would.
// The two differ in whether they pass a value on as text or as a number: ALTER turns the FLOAT
// 1.1 into '1.1' where INSERT gives '1.100000023841858', and matches a number against an ENUM's
// labels where INSERT takes it as a position.
func (r *Rebuild) Converted(ref string, from, to mysql.Column) string {
	isNumber := func(c mysql.Column) bool {
		return slices.Contains([]mysql.Family{mysql.Integer, mysql.Decimal, mysql.Float, mysql.Year}, c.Family())
	}
	isLong := strings.HasSuffix(to.Base, "text") || strings.HasSuffix(to.Base, "blob") || to.Base == "json"
	switch {
	case r.Settings.MariaDB && isLong && !KeepsValues(from, to): // from a column it would cut the value without a word
		return "CONCAT(" + ref + ")"
	case from.Base == to.Base || from.Family() == mysql.Other && from.Base != "json":
		return ref
	case isLong && from.Family() != mysql.Text && from.Family() != mysql.Bytes:
		return "CONCAT(" + ref + ")"
	case from.Family() == mysql.Bit, to.Family() == mysql.Bit && !isNumber(from):
		return "CAST(" + ref + " AS UNSIGNED)"
	case to.Family() == mysql.Bit || to.Family() == mysql.Decimal:
		return ref
	case r.Settings.MariaDB && from.Family() == mysql.Decimal && to.Family() == mysql.Enum:
		return "ROUND(" + ref + ")"
	case r.Settings.MariaDB && isNumber(from) && from.Family() != mysql.Year &&
		(to.Family() == mysql.Enum || to.Family() == mysql.Temporal):
		return ref // its ALTER passes a number on as one
	case isNumber(from) && !isNumber(to), from.Base == "json", to.Family() == mysql.Enum && from.Family() == mysql.Temporal:
		return "CONCAT(" + ref + ")"
	case from.Base == "date" && isNumber(to) && to.Family() != mysql.Year:
		return ref + " + 0"
	case from.Base == "time" && to.Family() == mysql.Temporal:
		// A time takes the day of the statement, which must not change at midnight.
		return "TIMESTAMP(DATE(" + r.moment(0) + "), " + ref + ")"
	}
	return ref
}

// moment is the time at which the rebuild began, to so many digits. SET timestamp would have the
// server use it everywhere, but would also date the binary log, and replicas would seem to lag.
func (r *Rebuild) moment(digits int64) string {
	return fmt.Sprintf("FROM_UNIXTIME(TRUNCATE(%d.%06d, %d))", r.Started/1e6, r.Started%1e6, digits)
}

// Restored is the expression that turns a converted key column back into its old type.
func Restored(ref string, old, now mysql.Column) string {
	switch {
	case old.Base == "binary":
		return fmt.Sprintf("LEFT(%s, %d)", ref, old.Length)
	case old.Family() == mysql.Enum || now.Family() == mysql.Enum:
		return "CONCAT(" + ref + ")"
	case now.Base == "char" && old.Base != "char": // or MariaDB would say that it depends on PAD_CHAR_TO_FULL_LENGTH
		return "RTRIM(" + ref + ")"
	}
	return ref
}

// Same is the condition that two columns of like types hold the very same value.
func Same(a, b string, c mysql.Column) string {
	switch c.Family() {
	case mysql.Text, mysql.Other:
		return "CAST(" + a + " AS BINARY) <=> CAST(" + b + " AS BINARY)"
	case mysql.Enum, mysql.Year: // MariaDB finds a YEAR unequal to itself once it has put a key's constant in for it
		return "CAST(" + a + " AS UNSIGNED) <=> CAST(" + b + " AS UNSIGNED)"
	default:
		return a + " <=> " + b
	}
}

// implicitDefault is what ALTER TABLE puts in the old rows of a new NOT NULL column that has no
// default. It is "" if the server refuses to add such a column to a table with rows.
func implicitDefault(c mysql.Column, zeroDates bool) string {
	switch {
	case c.Base == "json":
		return "CAST('null' AS JSON)"
	case c.Base == "enum":
		return "1"
	case c.Family() == mysql.Printed:
		return syntax.Literal(map[string]string{"uuid": "00000000-0000-0000-0000-000000000000", "inet4": "0.0.0.0", "inet6": "::"}[c.Base])
	case c.Family() == mysql.Other, !zeroDates && (c.Base == "date" || c.Base == "datetime"):
		return ""
	case slices.Contains([]mysql.Family{mysql.Text, mysql.Bytes}, c.Family()):
		return syntax.Literal("")
	}
	return "0"
}
