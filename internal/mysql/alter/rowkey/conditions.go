package rowkey

import (
	"slices"
	"strconv"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
)

// Literals gives a key's values as SQL. A string carries its column's character set and takes
// the column's collation, so it compares just as the index does.
func (cs Columns) Literals(key rebuild.Key) []string {
	values := strings.Split(string(key), ",")
	for i, c := range cs {
		switch c.Def.Family() {
		case mysql.Text:
			values[i] = "_" + c.Def.Charset + " X'" + values[i][1:] + "'"
		case mysql.Bytes:
			values[i] = "X'" + values[i][1:] + "'"
		case mysql.Temporal, mysql.Printed:
			values[i] = c.printed(values[i])
		default:
		}
	}
	return values
}

func (c Column) printed(value string) string {
	if c.anyMode && (value == "0000-00-00" || value == "0000-00-00 00:00:00") {
		return "0"
	}
	return "'" + value + "'"
}

// InAnyMode returns the columns for a user's session, whose sql_mode may refuse the zero date as a string.
func (cs Columns) InAnyMode() Columns {
	columns := slices.Clone(cs)
	for i := range columns {
		columns[i].anyMode = true
	}
	return columns
}

// Equals is the condition that a row has the key.
func (cs Columns) Equals(key rebuild.Key) string {
	values := cs.Literals(key)
	return cs.Each(" AND ", func(i int, c Column) string { return c.Ref + " = " + values[i] })
}

// In is the condition that a row has one of the keys.
func (cs Columns) In(keys []rebuild.Key) string {
	terms := make([]string, len(keys))
	if len(cs) == 1 {
		for i, key := range keys {
			terms[i] = cs.Literals(key)[0]
		}
		return cs[0].Ref + " IN (" + strings.Join(terms, ", ") + ")"
	}
	for i, key := range keys {
		terms[i] = cs.Equals(key)
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

// Within is the condition that a row is in the range. It is spelled out column by column because
// the server does not use an index for a comparison of tuples.
func (cs Columns) Within(r rebuild.Range) string {
	condition := "TRUE"
	if r.After != "" {
		condition += " AND " + cs.beyond(">", r.After, false)
	}
	if r.Through != "" {
		condition += " AND " + cs.beyond("<", r.Through, true)
	}
	return condition
}

func (cs Columns) beyond(operator string, key rebuild.Key, inclusive bool) string {
	values := cs.Literals(key)
	var terms []string
	equal := ""
	for i, c := range cs {
		last := ""
		if inclusive && i == len(cs)-1 {
			last = "="
		}
		terms = append(terms, equal+c.compare(operator+last, values[i]))
		equal += c.Ref + " = " + values[i] + " AND "
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}

func (c Column) compare(operator, value string) string {
	if c.Def.Base != "enum" {
		return c.Ref + " " + operator + " " + value
	}
	// An index on an ENUM serves only equality.
	bound, _ := strconv.Atoi(value)
	var ordinals []string
	for n := range len(c.Def.Labels()) + 1 {
		if n > bound && operator[0] == '>' || n < bound && operator[0] == '<' || n == bound && len(operator) > 1 {
			ordinals = append(ordinals, strconv.Itoa(n))
		}
	}
	if len(ordinals) == 0 {
		return "FALSE"
	}
	return c.Ref + " IN (" + strings.Join(ordinals, ", ") + ")"
}

// Joins is the condition that two tables' rows have the same key.
func (cs Columns) Joins(other Columns) string {
	return cs.Each(" AND ", func(i int, c Column) string { return c.Ref + " = " + other[i].Ref })
}
