package e2e

import (
	"fmt"
	"slices"
	"strings"
)

// wholeFile draws a migration of many statements, on a table and maybe a second, which Postgres commits at once.
func (a *author) wholeFile(t *draft) []string {
	statements := a.fileParts(t)
	other := a.anyTable(func(o *draft) bool { return o != t && !o.keyless })
	if other == nil || a.chance(40) {
		return statements
	}
	at := 0
	for _, statement := range a.fileParts(other) { // the two are interleaved
		at = a.between(at, len(statements))
		statements = slices.Insert(statements, at, statement)
		at++
	}
	return statements
}

// fileParts draws one table's statements of such a file.
func (a *author) fileParts(t *draft) (statements []string) {
	for range a.between(1, 3) {
		switch n := a.IntN(100); {
		case n < 35 && !t.fires:
			statements = append(statements, a.backfill(t)...)
		case n < 55 && t.child:
			name := strings.Fields(t.foreignKey)[1]
			statements = append(statements, "ALTER TABLE "+t.name+" DROP CONSTRAINT "+name, a.alterInFile(t), "ALTER TABLE "+t.name+" ADD "+t.foreignKey)
		default:
			statements = append(statements, a.alterInFile(t))
		}
	}
	return statements
}

// backfill adds a column whose values come from one that the writers keep changing.
func (a *author) backfill(t *draft) []string {
	f := field{name: a.fieldName("v"), typ: "integer", byDefault: "0", notNull: true, index: a.newName("i")}
	t.fields = append(t.fields, f)
	name := a.name(f.name)
	return []string{
		fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s integer", t.name, name),
		fmt.Sprintf("UPDATE %s SET %s = hits %% 100 + id %% 7", t.name, name),
		fmt.Sprintf("ALTER TABLE %s ALTER %s SET NOT NULL, ALTER %[2]s SET DEFAULT 0", t.name, name),
		fmt.Sprintf("CREATE INDEX %s ON %s (%s)", f.index, t.name, name),
	}
}

// alterInFile leaves out a volatile default under a subscriber, which must stand alone.
func (a *author) alterInFile(t *draft) string {
	before := *t
	for {
		t.fields = slices.Clone(before.fields)
		statement := a.alter(t)
		if !t.subscribed() || !strings.Contains(statement, volatileSeven) {
			return statement
		}
		*t = before
	}
}
