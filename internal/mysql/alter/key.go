package alter

import (
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// keyset is the columns that identify a row, on one table.
//
// A rebuild.Key is their values joined by commas: strings as x and the hex of their bytes, ENUM,
// SET and BIT as numbers, and the rest as the server prints them, less trailing zeros. No value
// needs a character set to survive, and none holds a comma.
type keyset []keyColumn

type keyColumn struct {
	mysql.Column        // always the source table's type
	ref          string // how a query names it
}

func newKeyset(table string, columns []mysql.Column) keyset {
	keys := make(keyset, len(columns))
	for i, c := range columns {
		keys[i] = keyColumn{c, table + "." + syntax.Ident(c.Name)}
	}
	return keys
}

// on returns the same columns under other names.
func (ks keyset) on(table string, names []string) keyset {
	moved := slices.Clone(ks)
	for i := range moved {
		moved[i].ref = table + "." + syntax.Ident(names[i])
	}
	return moved
}

func (ks keyset) each(separator string, f func(i int, c keyColumn) string) string {
	parts := make([]string, len(ks))
	for i, c := range ks {
		parts[i] = f(i, c)
	}
	return strings.Join(parts, separator)
}

func (ks keyset) names() []string {
	names := make([]string, len(ks))
	for i, c := range ks {
		names[i] = c.Name
	}
	return names
}

func (ks keyset) list() string {
	return ks.each(", ", func(_ int, c keyColumn) string { return c.ref })
}

// expr is the SQL for a row's key. Its result must go through parse.
func (ks keyset) expr() string {
	return "CONCAT_WS(',', " + ks.each(", ", func(_ int, c keyColumn) string {
		switch c.Family() {
		case mysql.Text, mysql.Bytes:
			return "CONCAT('x', HEX(" + c.ref + "))"
		case mysql.Enum, mysql.Bit:
			return "CAST(" + c.ref + " AS UNSIGNED)"
		case mysql.Float:
			return c.ref + " + 0e0"
		case mysql.Temporal, mysql.Printed:
			return c.ref
		default:
			return c.ref + " + 0" // without ZEROFILL
		}
	}) + ")"
}

func (ks keyset) parse(text string) rebuild.Key {
	values := strings.Split(text, ",")
	for i, c := range ks {
		switch c.Family() {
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

func (ks keyset) parseRows(rows []mysql.Row) []rebuild.Key {
	keys := make([]rebuild.Key, len(rows))
	for i, row := range rows {
		keys[i] = ks.parse(row.Text(0))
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

// formatLogged gives a value from the binary log as it stands in a key. It fails for NULL,
// and for a value that is not of the column's type.
func formatLogged(c mysql.Column, value any) (string, bool) {
	var bits uint64
	switch v := value.(type) {
	case []byte:
		return formatLoggedString(c, string(v))
	case string:
		return formatLoggedString(c, v)
	case float32:
		return formatFloat(float64(v)), c.Family() == mysql.Float
	case float64:
		return formatFloat(v), c.Family() == mysql.Float
	case int8:
		bits = uint64(v)
	case int16:
		bits = uint64(v)
	case int32:
		bits = uint64(v)
	case int64:
		bits = uint64(v)
	case int:
		bits = uint64(v)
	case uint8:
		bits = uint64(v)
	case uint16:
		bits = uint64(v)
	case uint32:
		bits = uint64(v)
	case uint64:
		bits = v
	default:
		return "", false
	}
	width, isInteger := integerBits[c.Base]
	if !isInteger {
		return strconv.FormatUint(bits, 10), slices.Contains([]mysql.Family{mysql.Enum, mysql.Bit, mysql.Year}, c.Family())
	}
	// The catalog, not the log, says whether the column has a sign.
	bits <<= 64 - width
	if c.Unsigned() {
		return strconv.FormatUint(bits>>(64-width), 10), true
	}
	return strconv.FormatInt(int64(bits)>>(64-width), 10), true
}

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}

func formatLoggedString(c mysql.Column, value string) (string, bool) {
	switch c.Family() {
	case mysql.Decimal, mysql.Temporal:
		return trimFraction(value), strings.Trim(value, "0123456789-:. ") == ""
	case mysql.Text, mysql.Bytes:
		if c.Base == "binary" { // logged without its padding
			value += strings.Repeat("\x00", max(0, int(c.Length)-len(value)))
		}
		return "x" + strings.ToUpper(hex.EncodeToString([]byte(value))), true
	default:
		return "", false
	}
}

// literals gives a key's values as SQL. A string carries its column's character set and takes
// the column's collation, so it compares just as the index does.
func (ks keyset) literals(key rebuild.Key) []string {
	values := strings.Split(string(key), ",")
	for i, c := range ks {
		switch c.Family() {
		case mysql.Text:
			values[i] = "_" + c.Charset + " X'" + values[i][1:] + "'"
		case mysql.Bytes:
			values[i] = "X'" + values[i][1:] + "'"
		case mysql.Temporal, mysql.Printed:
			values[i] = "'" + values[i] + "'"
		default:
		}
	}
	return values
}

func (ks keyset) equals(key rebuild.Key) string {
	values := ks.literals(key)
	return ks.each(" AND ", func(i int, c keyColumn) string { return c.ref + " = " + values[i] })
}

// in is the condition that a row has one of the keys.
func (ks keyset) in(keys []rebuild.Key) string {
	terms := make([]string, len(keys))
	if len(ks) == 1 {
		for i, key := range keys {
			terms[i] = ks.literals(key)[0]
		}
		return ks[0].ref + " IN (" + strings.Join(terms, ", ") + ")"
	}
	for i, key := range keys {
		terms[i] = ks.equals(key)
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// within is the condition that a row is in the range. It is spelled out column by column because
// the server does not use an index for a comparison of tuples.
func (ks keyset) within(r rebuild.Range) string {
	condition := "TRUE"
	if r.After != "" {
		condition += " AND " + ks.beyond(">", r.After, false)
	}
	if r.Through != "" {
		condition += " AND " + ks.beyond("<", r.Through, true)
	}
	return condition
}

func (ks keyset) beyond(operator string, key rebuild.Key, inclusive bool) string {
	values := ks.literals(key)
	var terms []string
	equal := ""
	for i, c := range ks {
		last := ""
		if inclusive && i == len(ks)-1 {
			last = "="
		}
		terms = append(terms, equal+c.compare(operator+last, values[i]))
		equal += c.ref + " = " + values[i] + " AND "
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

func (c keyColumn) compare(operator, value string) string {
	if c.Base != "enum" {
		return c.ref + " " + operator + " " + value
	}
	// An index on an ENUM serves only equality.
	bound, _ := strconv.Atoi(value)
	var ordinals []string
	for n := range len(c.Labels()) + 1 {
		if n > bound && operator[0] == '>' || n < bound && operator[0] == '<' || n == bound && len(operator) > 1 {
			ordinals = append(ordinals, strconv.Itoa(n))
		}
	}
	if len(ordinals) == 0 {
		return "FALSE"
	}
	return c.ref + " IN (" + strings.Join(ordinals, ", ") + ")"
}

// joins is the condition that two tables' rows have the same key.
func (ks keyset) joins(other keyset) string {
	return ks.each(" AND ", func(i int, c keyColumn) string { return c.ref + " = " + other[i].ref })
}

// maxBytes bounds the length of a Key.
func (ks keyset) maxBytes() int {
	const longestIndexKey, longestNumber = 3072, 48
	n := 0
	for _, c := range ks {
		n += longestNumber + 2*int(min(4*c.Length, longestIndexKey))
	}
	return n
}
