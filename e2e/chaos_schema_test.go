package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The types that a column may have, each with those that it may become. After a colon comes a USING,
// with $ for the column. No value fails a conversion, so the writers need not know of one.
var (
	postgresTypes = map[string][]string{
		"smallint":                 {"integer", "bigint"},
		"integer":                  {"bigint", "bigint", "numeric(24,2)", "text", "bigint:$ / 2", "bigint:$::bigint"},
		"bigint":                   {"integer:$ % 1000", "numeric(24,2)"},
		"numeric(8,2)":             {"numeric(24,2)", "numeric(12,4)", "numeric(9,1)", "bigint:$ * 100"},
		"numeric(9,1)":             {"numeric(24,2)"},
		"numeric(12,4)":            {"numeric(24,2)"},
		"numeric(24,2)":            {"numeric"},
		"numeric":                  {"text"},
		"real":                     {"double precision"},
		"double precision":         {"real"},
		"character varying(10)":    {"character varying(40)", "text", "character varying(40):upper($)"},
		"character varying(40)":    {"text", "character varying(10):left($, 10)"},
		"text":                     {"integer:length($)", "character varying(40):left($, 40)"},
		"boolean":                  {"integer:$::int"},
		"date":                     {"timestamp"},
		"timestamp(3)":             {"timestamp"},
		"timestamp":                {"timestamp with time zone", "date", "timestamp(3)"},
		"timestamp with time zone": {"timestamp"},
		"uuid":                     {"text"},
		"bytea":                    {"text:encode($, 'hex')"},
		"jsonb":                    {"text"},
		"integer[]":                {"bigint[]"},
		"bigint[]":                 {"text"},
		"text[]":                   {"text"},
		"shop.mood":                {"text"},
	}
	mysqlTypes = map[string][]string{
		"tinyint":                          {"int", "mediumint"},
		"mediumint":                        {"bigint"},
		"int":                              {"bigint", "bigint", "decimal(24,2)", "varchar(40)"},
		"int unsigned":                     {"bigint", "bigint unsigned"},
		"bigint":                           {"decimal(24,2)"},
		"bigint unsigned":                  {"decimal(24,2)"},
		"decimal(8,2)":                     {"decimal(24,2)", "decimal(12,4)", "decimal(9,1)"},
		"decimal(9,1)":                     {"decimal(24,2)"},
		"decimal(12,4)":                    {"decimal(24,2)"},
		"decimal(24,2)":                    {"varchar(40)"},
		"float":                            {"double"},
		"double":                           {"float"},
		"char(10)":                         {"varchar(10)"},
		"varchar(10)":                      {"varchar(40)", "text"},
		"varchar(10) CHARACTER SET latin1": {"varchar(10)", "varchar(40)"},
		"varchar(40)":                      {"varchar(100)", "text"},
		"varchar(100)":                     {"text"},
		"text":                             {"blob"},
		"varbinary(8)":                     {"blob"},
		"blob":                             nil,
		"json":                             nil,
		"date":                             {"datetime(6)"},
		"datetime":                         {"datetime(6)"},
		"datetime(6)":                      {"datetime", "timestamp(6)"},
		"timestamp(3)":                     {"timestamp(6)", "datetime(6)"},
		"timestamp(6)":                     {"timestamp(3)"},
		"time":                             {"varchar(40)"},
		"year":                             {"int"},
		"bit(5)":                           {"bit(12)"},
		"bit(12)":                          nil,
		"enum('a','b')":                    {"enum('a','b','c')", "enum('c','b','a')", "varchar(10)"},
		"enum('a','b','c')":                {"enum('c','b','a')"},
		"enum('c','b','a')":                {"varchar(10)"},
		"set('x','y')":                     {"set('x','y','z')"},
		"set('x','y','z')":                 {"varchar(10)"},
	}
	// keyTypes suit a key, and largeTypes no index.
	keyTypes   = []string{"integer", "int", "bigint", "int unsigned", "character varying(10)", "varchar(10)", "date", "uuid", "varbinary(8)", "numeric(8,2)", "decimal(8,2)"}
	largeTypes = []string{"text", "blob", "json", "jsonb"}
)

// volatileSeven is evaluated for each row, and yet the same in the twin.
const volatileSeven = "(random() * 0)::int + 7"

// draft is a table as the history has left it so far. Besides its fields it has the columns id and
// hits, and if it is a child, parent.
type draft struct {
	foreignKey                        string // the clause that a child has
	name, key                         string
	fields                            []field
	keyless, wideID, fullIdentity     bool
	parent, child, partitioned, fires bool
}

// field is a column. The writers put NULL only in one whose name begins with n.
type field struct {
	name, typ, byDefault, index string
	notNull, generated, key     bool
}

func (t *draft) subscribed() bool { return strings.HasPrefix(t.name, "shop.") }

// designer draws tables and changes to them.
type designer struct {
	dice
	names int
}

func (d *designer) newName(prefix string) string {
	d.names++
	return fmt.Sprint(prefix, d.names)
}

func (d *designer) fieldName(prefix string) string {
	return d.newName(prefix + oneOf(d.dice, "", "", "", "", "X ", "é-"))
}

func (d *designer) types() map[string][]string {
	if d.postgres {
		return postgresTypes
	}
	return mysqlTypes
}

func (d *designer) newField(name string) field {
	f := field{name: name, typ: oneOf(d.dice, slices.Sorted(maps.Keys(d.types()))...)}
	if name[0] == 'v' || d.chance(40) {
		d.drawDefault(&f)
	}
	f.notNull = name[0] == 'v' && d.chance(60)
	return f
}

func (d *designer) drawDefault(f *field) {
	f.byDefault = d.value(f.typ, false)
	if !d.postgres && slices.Contains(largeTypes, f.typ) {
		f.byDefault = "(" + oneOf(d.dice, "'[1]'", "'[2]'") + ")"
	}
}

func (d *designer) define(f field) string {
	text := d.name(f.name) + " " + f.typ
	if f.notNull {
		text += " NOT"
	}
	text += " NULL"
	if f.byDefault != "" {
		text += " DEFAULT " + f.byDefault
	}
	return text
}

// create fills in a table that has its name and its role, and returns the statements that make it.
func (d *designer) create(t *draft) []string {
	parts := []string{"id int NOT NULL", "hits int NOT NULL DEFAULT 0"}
	for range d.between(2, 5) {
		t.fields = append(t.fields, d.newField(d.fieldName(oneOf(d.dice, "n", "v"))))
	}
	key := "id"
	if !t.parent && !t.keyless && d.chance(30) {
		f := field{name: d.fieldName("v"), notNull: true, key: true}
		for d.types()[f.typ] == nil {
			f.typ = oneOf(d.dice, keyTypes...)
		}
		d.drawDefault(&f)
		t.fields, key = append(t.fields, f), "id, "+d.name(f.name)
	}
	for _, f := range t.fields {
		parts = append(parts, d.define(f))
	}
	if !t.keyless {
		t.key = d.newName("k")
		parts = append(parts, "CONSTRAINT "+t.key+" PRIMARY KEY ("+key+")")
	}
	if t.child {
		parts = append(parts, "parent int")
		if !d.postgres {
			parts = append(parts, "KEY by_parent (parent)")
		}
		t.foreignKey = "CONSTRAINT " + d.newName("fk") + " FOREIGN KEY (parent) REFERENCES " + parentOf(t.name) + " (id) ON UPDATE CASCADE ON DELETE " + oneOf(d.dice, "CASCADE", "SET NULL")
		parts = append(parts, t.foreignKey)
	}
	t.partitioned = !t.parent && !t.child && !t.keyless && d.chance(15)
	statements := []string{"CREATE TABLE " + t.name + " (" + strings.Join(parts, ", ") + ")"}
	switch {
	case t.partitioned && d.postgres:
		statements[0] += " PARTITION BY RANGE (id)"
		statements = append(statements, "CREATE TABLE "+t.name+"_low PARTITION OF "+t.name+" FOR VALUES FROM (MINVALUE) TO (60)",
			"CREATE TABLE "+t.name+"_high PARTITION OF "+t.name+" FOR VALUES FROM (60) TO (MAXVALUE)")
	case t.partitioned:
		statements[0] += " PARTITION BY HASH (id) PARTITIONS 2"
	case d.postgres && (t.keyless || d.chance(20)):
		t.fullIdentity = true
		statements = append(statements, "ALTER TABLE "+t.name+" REPLICA IDENTITY FULL")
	}
	t.fires = d.chance(25)
	if t.fires {
		action := "SET NEW.hits = NEW.hits + 1000"
		if d.postgres {
			action = "EXECUTE FUNCTION shop.bump()"
		}
		statements = append(statements, "CREATE TRIGGER "+d.newName("bump")+" BEFORE UPDATE ON "+t.name+" FOR EACH ROW "+action)
	}
	return statements
}

// parentOf names the table that a child refers to.
func parentOf(table string) string { return table[:strings.IndexByte(table, '.')+1] + "t0" }

// alter changes a table, and returns a statement that does the same.
func (d *designer) alter(t *draft) string {
	var clauses []string
	touched := map[string]bool{} // by name, without the letter that may change
	for wanted := oneOf(d.dice, 1, 1, 1, 2, 3); len(clauses) < wanted; {
		i := d.IntN(len(t.fields))
		if f := &t.fields[i]; len(clauses) == 0 && d.chance(25) && !f.generated {
			return d.loneChange(t, f)
		} else if touched[f.name[1:]] || d.chance(35) {
			clauses = append(clauses, d.addition(t, touched))
		} else {
			touched[f.name[1:]] = true
			if !f.key {
				clauses = append(clauses, d.fieldChange(t, i))
			}
		}
	}
	return "ALTER TABLE " + t.name + " " + strings.Join(clauses, ", ")
}

func (d *designer) loneChange(t *draft, f *field) string {
	switch {
	case d.chance(30) && f.index == "" && !slices.Contains(largeTypes, f.typ):
		f.index = d.newName("i")
		return "CREATE INDEX " + f.index + " ON " + t.name + " (" + d.name(f.name) + ")"
	case d.chance(25) && t.subscribed() && !t.keyless:
		added := field{name: d.fieldName("v"), typ: "integer", byDefault: volatileSeven}
		t.fields = append(t.fields, added)
		return "ALTER TABLE " + t.name + " ADD COLUMN " + d.define(added)
	case d.chance(40) && f.notNull && !f.key && slices.Contains(keyTypes, f.typ) && !t.parent && !t.keyless && !t.partitioned:
		f.key = true
		drop := "DROP PRIMARY KEY, ADD"
		if d.postgres {
			drop = "DROP CONSTRAINT " + t.key + ", ADD CONSTRAINT " + t.key
		}
		return "ALTER TABLE " + t.name + " " + drop + " PRIMARY KEY (id, " + d.name(f.name) + ")"
	}
	old := f.name
	f.name = d.fieldName(old[:1])
	return "ALTER TABLE " + t.name + " RENAME COLUMN " + d.name(old) + " TO " + d.name(f.name)
}

func (d *designer) addition(t *draft, touched map[string]bool) string {
	switch n := d.IntN(100); {
	case n < 10:
		return "ADD CONSTRAINT " + d.newName("c") + " CHECK (hits >= 0)"
	case n < 20 && !t.keyless:
		return "ADD CONSTRAINT " + d.newName("u") + " UNIQUE (hits, id)"
	case n < 40 && !t.wideID && (d.postgres && !t.partitioned || !d.postgres && !t.parent):
		t.wideID = true
		if d.postgres {
			return "ALTER id TYPE bigint"
		}
		return "MODIFY id bigint NOT NULL"
	}
	f := d.newField(d.fieldName(oneOf(d.dice, "n", "v")))
	text := ""
	switch n := d.IntN(100); {
	case n < 10 && (!t.fullIdentity || !t.subscribed() && !t.keyless): // or apply or run would rightly refuse it
		f = field{name: d.fieldName("g"), generated: true}
		text = d.name(f.name) + " bigint GENERATED ALWAYS AS (hits * 2) " + oneOf(d.dice, "STORED", map[bool]string{true: "STORED", false: "VIRTUAL"}[d.postgres])
	case n < 20 && d.postgres && !t.keyless && !t.subscribed(): // with a subscriber it must stand alone
		f.typ, f.byDefault = "integer", volatileSeven
	}
	if text == "" {
		text = d.define(f) + d.place()
	}
	t.fields, touched[f.name[1:]] = append(t.fields, f), true
	return "ADD COLUMN " + text
}

func (d *designer) place() string {
	if d.postgres {
		return ""
	}
	return oneOf(d.dice, "", "", "", " FIRST", " AFTER id")
}

func (d *designer) fieldChange(t *draft, i int) string {
	f := &t.fields[i]
	name := d.name(f.name)
	var clause string
	successors := slices.DeleteFunc(slices.Clone(d.types()[f.typ]), func(to string) bool {
		to, _, _ = strings.Cut(to, ":")
		return f.index != "" && slices.Contains(largeTypes, to)
	})
	switch n := d.IntN(100); {
	case f.generated || n < 15:
		for old := f.typ; f.typ == old; { // or the writers could not tell the two apart
			*f = d.newField(oneOf(d.dice, "n", "v") + f.name[1:])
		}
		return "DROP COLUMN " + name + ", ADD COLUMN " + d.define(*f)
	case n < 30 && len(t.fields) > 2:
		t.fields = slices.Delete(t.fields, i, i+1)
		return "DROP COLUMN " + name
	case n < 75 && len(successors) > 0:
		to, using, _ := strings.Cut(oneOf(d.dice, successors...), ":")
		f.typ, clause = to, "ALTER "+name+" TYPE "+to
		if using != "" {
			clause += " USING " + strings.ReplaceAll(using, "$", name)
		}
		if f.byDefault != "" {
			d.drawDefault(f)
			clause = "ALTER " + name + " DROP DEFAULT, " + clause + ", ALTER " + name + " SET DEFAULT " + f.byDefault
		}
	case n < 90 && f.name[0] == 'v':
		f.notNull = !f.notNull
		clause = "ALTER " + name + map[bool]string{true: " SET", false: " DROP"}[f.notNull] + " NOT NULL"
	default:
		d.drawDefault(f)
		clause = "ALTER " + name + " SET DEFAULT " + f.byDefault
	}
	if d.postgres {
		return clause
	}
	return "MODIFY " + d.define(*f) + d.place()
}
