package plan

import (
	"testing"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

func statement(t *testing.T, sql string) syntax.Statement {
	t.Helper()
	statements, err := syntax.Parse(sql)
	if err != nil {
		t.Fatal(err)
	}
	return statements[0]
}

func TestClassify(t *testing.T) {
	const (
		retype = "ALTER TABLE t ALTER a TYPE bigint"
		small  = smallTable
		large  = smallTable + 1
	)
	for _, test := range []struct {
		sql   string
		bytes int64
		work  rehearsal.Work
		opts  Options
		need  need
		slow  bool
	}{
		{"ALTER TABLE t ADD a int", large, rehearsal.NoWork, Options{}, noRecipe, false},
		{"ALTER TABLE t ADD a int", small, rehearsal.NoWork, Options{Rebuild: true}, rebuildRecipe, true},
		{retype, small, rehearsal.Rewrite, Options{}, noRecipe, false},
		{retype, large, rehearsal.Rewrite, Options{}, rebuildRecipe, true},
		{retype, large, rehearsal.Rewrite, Options{AssumeSmall: true}, noRecipe, false},
		{"CREATE INDEX ON t (a)", large, rehearsal.Scan, Options{}, anyRecipe, true},
		{"CREATE INDEX ON t (a)", large, rehearsal.Scan, Options{Rebuild: true}, anyRecipe, true},
		{"CREATE INDEX CONCURRENTLY ON t (a)", small, rehearsal.Scan, Options{}, anyRecipe, true},
		{"ALTER TABLE t VALIDATE CONSTRAINT c", large, rehearsal.Scan, Options{}, noRecipe, true},
	} {
		d := asWritten(statement(t, test.sql), rehearsal.Target{Kind: rehearsal.LiveTable, ReadBytes: test.bytes}, test.opts)
		need := d.classify(&rehearsal.Result{Work: test.work}, test.opts)
		if need != test.need || d.Slow != test.slow {
			t.Errorf("%+v: needs %d, and slow is %t", test, need, d.Slow)
		}
	}
}

func TestAtomic(t *testing.T) {
	brief := func(sql string) Decision { return Decision{Statement: statement(t, sql)} }
	slow := func(method migrate.Method) Decision {
		return Decision{Statement: statement(t, "ALTER TABLE t ADD UNIQUE (a)"), Slow: true, Step: migrate.Step{Method: method}}
	}
	rebuild, concurrent := slow(migrate.Rebuild), slow(migrate.Concurrent)
	for _, test := range []struct {
		name      string
		decisions []Decision
		want      bool
	}{
		{"nothing slow", []Decision{brief("DELETE FROM t"), brief("DROP TABLE u")}, true},
		{"a view made again", []Decision{brief("SET a.b = 1"), brief("DROP VIEW v"), rebuild, brief("CREATE VIEW v AS TABLE t")}, true},
		{"a rename after an index", []Decision{concurrent, brief("ALTER TABLE t RENAME a TO b")}, true},
		{"a rename after a rebuild", []Decision{rebuild, brief("ALTER TABLE t RENAME a TO b")}, false},
		{"DDL before", []Decision{brief("ALTER TABLE t ADD b int"), concurrent}, false},
		{"DML after", []Decision{concurrent, brief("DELETE FROM t")}, false},
		{"two that are slow", []Decision{concurrent, concurrent}, false},
	} {
		transaction := Transaction{Decisions: test.decisions}
		if got := transaction.Atomic(); got != test.want {
			t.Errorf("%s: got %t", test.name, got)
		}
	}
}
