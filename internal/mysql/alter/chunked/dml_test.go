package chunked

import (
	"fmt"
	"testing"

	"instep/internal/mysql/syntax"
)

func parse(sql string) *dml { return parseDML(syntax.Lex(sql, syntax.Mode{}), "db") }

func aliases(refs []tableRef) (names []string) {
	for _, ref := range refs {
		names = append(names, ref.name.String()+" "+ref.alias)
	}
	return names
}

func TestForms(t *testing.T) {
	for _, test := range []struct{ sql, parts, chunk string }{
		{"UPDATE t SET t = t + 1", "[db.t t] [] [{ t}] []", "UPDATE t SET t = t + 1 WHERE K"},
		{"update ignore o.`t` x set x.a = 1, b = f(1, 2) where a or b -- c", "[o.t x] [] [{x a} { b}] []", "update ignore o.`t` x set x.a = 1, b = f(1, 2) WHERE K AND (a or b)"},
		{"UPDATE t PARTITION (p) AS a USE INDEX FOR ORDER BY (i) JOIN (u, v w) USING (id) SET db.a.n = 1", "[db.t a db.u u db.v w] [] [{a n}] []", ""},
		{"UPDATE t, (SELECT id FROM u, v WHERE x) d SET n = (SELECT MAX(n) FROM w WHERE w.id = t.id)", "[db.t t] [db.u u db.v v db.w w] [{ n}] []", ""},
		{"WITH c AS (SELECT 1 FROM u) UPDATE t JOIN c SET n = EXTRACT(YEAR FROM d)", "[db.t t db.c c] [db.u u] [{ n}] []", ""},
		{"SET STATEMENT a = 1 FOR DELETE QUICK FROM t WHERE id IN (TABLE u) RETURNING id", "[db.t t] [db.u u] [] []", "SET STATEMENT a = 1 FOR DELETE QUICK FROM t WHERE K AND (id IN (TABLE u))"},
		{"DELETE a.*, db.u FROM t a LEFT JOIN u USING (id) WHERE x", "[db.t a db.u u] [] [] [a u]", ""},
		{"DELETE FROM a USING t AS a STRAIGHT_JOIN u ON x", "[db.t a db.u u] [] [] [a]", "DELETE FROM a USING t AS a STRAIGHT_JOIN u ON x WHERE K"},
	} {
		d := parse(test.sql)
		if got := fmt.Sprint(aliases(d.sources), aliases(d.others), d.assigned, d.deleted); got != test.parts {
			t.Errorf("%s: got %s", test.sql, got)
		}
		if got := d.withCondition("K"); test.chunk != "" && got != test.chunk {
			t.Errorf("%s: a chunk is %s", test.sql, got)
		}
	}
	for _, sql := range []string{"SELECT 1 FROM t FOR UPDATE", "WITH c AS (SELECT 1) SELECT 1 FROM t FOR UPDATE", "INSERT t VALUES (1) ON DUPLICATE KEY UPDATE n = 1"} {
		if parse(sql) != nil {
			t.Errorf("%s is taken for an UPDATE", sql)
		}
	}
}

func TestListsRows(t *testing.T) {
	for condition, want := range map[string]bool{
		"a = 1 AND t.b IN ('x', @y) AND c > 0": true,
		"a = 1":                                false,
		"a = 1 AND b = c":                      false,
		"a = 1 AND b = 2 AND c OR d":           false,
		"a = 1 AND b IN (SELECT 1)":            false,
		"a = 1 AND u.b = 2":                    false,
		"a = 1 AND b = 2 = 0":                  false,
	} {
		d := parse("DELETE FROM t WHERE " + condition)
		if d.listsRows(d.sources[0], []string{"a", "b"}) != want {
			t.Errorf("%s: want %t", condition, want)
		}
	}
}

func TestReadsOwnChildren(t *testing.T) {
	for condition, want := range map[string]bool{
		"NOT EXISTS (SELECT 1 FROM c WHERE c.p = t.id AND n = 1)": true,
		"id NOT IN (SELECT DISTINCT p FROM c)":                    true,
		"n IN (SELECT p FROM c)":                                  false,
		"id IN (SELECT n FROM c)":                                 false,
		"id IN (SELECT p FROM c LIMIT 1)":                         false,
		"EXISTS (SELECT 1 FROM c WHERE c.p = t.id OR n = 1)":      false,
		"EXISTS (SELECT 1 FROM c WHERE c.p >= t.id)":              false,
	} {
		d := parse("DELETE FROM t WHERE " + condition)
		if d.readsOwnChildren(d.sources[0], d.others[0], []string{"id"}, []string{"p"}) != want {
			t.Errorf("%s: want %t", condition, want)
		}
	}
}
