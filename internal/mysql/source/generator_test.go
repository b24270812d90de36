package source

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"instep/internal/schema"
)

// generator makes statements at random. The server may refuse its ALTERs, and clamps its values.
type generator struct{ *rand.Rand }

func pick[T any](g generator, among ...T) T { return among[g.IntN(len(among))] }

// families are types between which a change may well keep the values.
var families = [][]string{
	{"tinyint", "smallint", "mediumint", "int", "bigint"}, {"decimal"}, {"float", "double"}, {"bit"}, {"year"}, {"date", "datetime", "timestamp"}, {"time"},
	{"char", "varchar", "varchar", "tinytext", "text", "mediumtext"}, {"binary", "varbinary", "tinyblob", "blob"}, {"enum"}, {"set"}, {"json", "longtext"},
}

func baseOf(native string) string {
	return strings.FieldsFunc(native, func(r rune) bool { return r == '(' || r == ' ' })[0]
}

func familyOf(native string) []string {
	at := slices.IndexFunc(families, func(family []string) bool { return slices.Contains(family, baseOf(native)) })
	if at < 0 {
		return families[8] // a longer blob
	}
	return families[at]
}

func (g generator) charset() string {
	return pick(g, "utf8mb4", "utf8mb4", "utf8mb4", "utf8mb3", "latin1", "latin1", "ascii", "cp1251", "utf16", "sjis")
}

func (g generator) typeOf(family []string) string {
	switch base := pick(g, family...); base {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		return base + pick(g, "", "", "(7)", " unsigned", " zerofill")
	case "decimal":
		scale := g.IntN(31)
		return fmt.Sprintf("decimal(%d, %d)", scale+1+g.IntN(35), scale)
	case "float", "double":
		return base + pick(g, "", "", "(12, 3)")
	case "bit":
		return fmt.Sprintf("bit(%d)", 1+g.IntN(64))
	case "datetime", "timestamp", "time":
		return fmt.Sprintf("%s(%d)", base, g.IntN(7))
	case "char", "varchar":
		return fmt.Sprintf("%s(%d)%s", base, pick(g, 3, 10, 70, 255), pick(g, "", " CHARSET "+g.charset()))
	case "tinytext", "text", "mediumtext":
		return base + pick(g, "", " CHARSET "+g.charset())
	case "binary", "varbinary":
		return fmt.Sprintf("%s(%d)", base, pick(g, 3, 10, 255))
	case "enum", "set":
		labels := []string{"'a'", "'b'", "'2'", "'é'", "'it''s'"}
		g.Shuffle(len(labels), func(i, j int) { labels[i], labels[j] = labels[j], labels[i] })
		return base + "(" + strings.Join(labels[:3+g.IntN(3)], ", ") + ")" + pick(g, "", " CHARSET latin1")
	default:
		return base
	}
}

func (g generator) digits(most int) string {
	return fmt.Sprintf("%019d%019d", g.Int64(), g.Int64())[:1+g.IntN(most)]
}

func (g generator) double() float64 { return g.NormFloat64() * math.Pow10(g.IntN(50)-25) }

func (g generator) text() string {
	var text string
	for range g.IntN(5) {
		text += pick(g, "a", "B", " ", "é", "€", "ж", "表", "😀", "''", `\\`, `\n`, `\0`, `"`, "1")
	}
	return "'" + text + "'"
}

func (g generator) clock(hours int) string {
	return fmt.Sprintf("%02d:%02d:%02d%s", g.IntN(hours), g.IntN(60), g.IntN(60), pick(g, "", "."+g.digits(6)))
}

func (g generator) document(depth int) string {
	scalars := []string{"NULL", "TRUE", pick(g, "", "-") + g.digits(20), fmt.Sprintf("%.*e", g.IntN(17), g.double()), g.digits(9) + "." + g.digits(9), g.text()}
	if depth == 0 {
		return pick(g, scalars...)
	}
	large := pick(g, "1", "1", "1", "REPEAT('x', 66000)") // past that size, offsets are wider
	return pick(g, fmt.Sprintf("JSON_ARRAY(%s, %s, %s)", g.document(depth-1), g.document(0), large),
		fmt.Sprintf("JSON_OBJECT(%s, %s, 'k', %s)", g.text(), g.document(depth-1), g.document(0)))
}

func (g generator) value(native string) string {
	switch base := baseOf(native); familyOf(native)[0] {
	case "tinyint":
		return pick(g, "", "-") + g.digits(pick(g, 2, 6, 20))
	case "decimal":
		return pick(g, "", "-") + g.digits(pick(g, 2, 35)) + "." + g.digits(pick(g, 2, 30))
	case "float":
		return pick(g, fmt.Sprintf("%e", g.double()), g.digits(3)+"."+g.digits(4), "0")
	case "bit":
		return fmt.Sprintf("b'%b'", g.Uint64()>>g.IntN(64))
	case "year":
		return pick(g, "0", "5", "'0'", "1901", "2155")
	case "date":
		day := fmt.Sprintf("%d-%02d-%02d", pick(g, 1000+g.IntN(9000), 1971+g.IntN(60)), 1+g.IntN(12), 1+g.IntN(28))
		return pick(g, "0", "'"+day+"'", "'"+day+" "+g.clock(24)+"'", "CURRENT_TIMESTAMP", "NOW"+strings.TrimPrefix(native, base)+map[bool]string{true: "()"}[native == base])
	case "time":
		return "'" + pick(g, "", "-") + g.clock(pick(g, 1, 24, 838)) + "'"
	case "enum", "set":
		return pick(g, "'a'", "'B'", "'2'", "2", "'é'", "'it''s'", "''", "'b,a'")
	case "json":
		return g.document(2)
	}
	return g.text()
}

func ordinary(t *schema.Table) []schema.Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c schema.Column) bool { return c.Name == "id" || c.Name == "tick" })
}

// writes sends every row through the log, one of them with new values.
func (g generator) writes(t *schema.Table) string {
	assignments := "tick = 0"
	for _, c := range ordinary(t) {
		if c.NotNull || g.IntN(8) > 0 {
			assignments += ", " + c.Name + " = " + g.value(c.Native)
		} else {
			assignments += ", " + c.Name + " = NULL"
		}
	}
	return fmt.Sprintf("UPDATE IGNORE t SET %s WHERE id = %d; UPDATE IGNORE t SET tick = tick + 1", assignments, 1+g.IntN(3))
}

func (g generator) definition(t *schema.Table, family []string) string {
	native := g.typeOf(family)
	return native + pick(g, " NULL", " NULL", " NOT NULL") + pick(g, "", " DEFAULT "+g.value(native)) + pick(g, "", "", " FIRST", " AFTER "+pick(g, t.Columns...).Name)
}

func (g generator) alter(t *schema.Table) string {
	var clauses []string
	for range pick(g, 1, 1, 2, 3) {
		name, columns := fmt.Sprint("c", g.IntN(30)), ordinary(t)
		if len(columns) <= g.IntN(12) {
			clauses = append(clauses, "ADD "+name+" "+g.definition(t, pick(g, families...)))
			continue
		}
		c := pick(g, columns...)
		family := pick(g, familyOf(c.Native), familyOf(c.Native), familyOf(c.Native), pick(g, families...))
		clauses = append(clauses, pick(g, "DROP "+c.Name, "DROP "+c.Name, "RENAME COLUMN "+c.Name+" TO "+name, "CHANGE "+c.Name+" "+name+" "+g.definition(t, family),
			"MODIFY "+c.Name+" "+g.definition(t, family), "MODIFY "+c.Name+" "+g.definition(t, family),
			pick(g, "CONVERT TO CHARACTER SET ", "DEFAULT CHARSET ")+g.charset()))
	}
	return "ALTER TABLE t " + strings.Join(clauses, ", ")
}
