package sink_test

import (
	"context"
	"strings"
	"testing"

	"instep/internal/postgres/sink"
	"instep/internal/replicate/contract"
)

// role makes a role that no other test has.
func (d *database) role(name string) string {
	name = d.name + "_" + name
	d.sql("CREATE ROLE " + name + " LOGIN PASSWORD 'secret'")
	return name
}

// attachments is a query for what users have added, in words that name no column of the source's.
const attachments = `SELECT relname, relkind, relowner::regrole, coalesce(relacl, acldefault('r', relowner)), reloptions, obj_description(c.oid, 'pg_class'),
	  (SELECT string_agg(attacl::text, ',') FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped),
	  (SELECT string_agg(conname, ',' ORDER BY conname) FROM pg_constraint WHERE conrelid = c.oid AND contype <> 'n')
	FROM pg_class c WHERE relnamespace = 'public'::regnamespace ORDER BY 1`

func TestUsersObjectsSurvive(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b text, gone int); INSERT INTO t SELECT i, i, 'b' || i FROM generate_series(1, 3) i")
	p.catchUp()
	analyst := p.copy.role("analyst")
	p.copy.sql(strings.ReplaceAll(`
		ALTER TABLE t ADD note text NOT NULL DEFAULT 'new', ADD CONSTRAINT positive CHECK (a > 0); UPDATE t SET note = 'mine' WHERE id = 1;
		CREATE UNIQUE INDEX by_a ON t (a); CREATE INDEX by_b ON t (lower(b)); COMMENT ON TABLE t IS 'ours'; GRANT SELECT, UPDATE (a) ON t TO @;
		CREATE VIEW v WITH (security_barrier) AS SELECT id, a FROM t; COMMENT ON VIEW v IS 'a view'; GRANT SELECT ON v TO @ WITH GRANT OPTION;
		CREATE MATERIALIZED VIEW total AS SELECT sum(a) FROM v; CREATE INDEX ON total (sum); ALTER MATERIALIZED VIEW total OWNER TO @;
		ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT DELETE ON TABLES TO @`, "@", analyst))
	before := p.copy.sql(attachments)
	p.copy.sql("CREATE INDEX goes_with_its_column ON t (gone)")
	for _, step := range []struct {
		change string
		loads  bool
	}{
		{"ALTER TABLE t DROP gone, ADD c int DEFAULT 7; ALTER TABLE t ALTER a TYPE bigint; ALTER TABLE t RENAME b TO bb; INSERT INTO t VALUES (4, 4)", false},
		{"UPDATE t SET a = 3 - a WHERE id < 3; DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (0, 4)", false},
		{"ALTER TABLE t ALTER a TYPE bigint USING a + 1", true},
		{"ALTER TABLE t ALTER a TYPE numeric(9, 1) USING a * 1.5, ALTER id TYPE bigint", true},
		{"CREATE SCHEMA instep_work_1; CREATE TABLE instep_work_1.t (id bigint PRIMARY KEY, first int, bb text, a int NOT NULL); " +
			"INSERT INTO instep_work_1.t SELECT id, 1, bb, a * 2 FROM t; DROP TABLE t; ALTER TABLE instep_work_1.t SET SCHEMA public", true},
	} {
		p.follows(step.change, step.loads)
		p.copy.expect(attachments, before)
		p.copy.expect("SELECT id, note FROM t WHERE note <> 'new'", "1 mine")
		p.copy.expect("TABLE v ORDER BY id", p.source.sql("SELECT id, a FROM t ORDER BY id"))
		p.copy.expect(strings.Replace(definition("t"), "ORDER", "AND attname <> 'note' ORDER", 1), p.source.sql(definition("t")))
		p.verifies()
	}
	p.copy.expect("TABLE total", p.source.sql("SELECT sum(a) FROM t"))
	p.follows("TRUNCATE t; INSERT INTO t VALUES (5, 5, 'five', 5)", false)
	p.follows("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (bb)", true)
	p.copy.expect(attachments, before)
	p.copy.expect("SELECT id, first, bb, a, note FROM t", "5 5 five 5 new")

	p.follows("CREATE TABLE later (id int PRIMARY KEY)", true)
	p.copy.expect("SELECT has_table_privilege('"+analyst+"', 'later', 'DELETE')", "t")
}

func TestTableWithOnlyGrantsIsSwapped(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1)")
	p.catchUp()
	p.copy.sql("GRANT SELECT ON t TO " + p.copy.role("analyst"))
	before, oid := p.copy.sql(attachments), p.copy.sql("SELECT 't'::regclass::oid")
	p.follows("ALTER TABLE t ALTER a TYPE text USING a || '!'", true)
	p.same("TABLE t")
	p.copy.expect(attachments, before)
	p.copy.expect("SELECT 't'::regclass::oid = "+oid, "f")
}

func TestNothingOfTheUsersIsDropped(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 1, 1); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)")
	p.catchUp()
	p.copy.sql("CREATE VIEW on_a AS SELECT a FROM t; CREATE VIEW on_u AS TABLE u")

	p.follows("ALTER TABLE t ADD wider bigint; UPDATE t SET wider = 2; ALTER TABLE t DROP a; ALTER TABLE t RENAME wider TO a; DROP TABLE u", false)
	if !strings.Contains(p.told, "view public.on_u depends on table public.u") {
		t.Fatal(p.told)
	}
	p.copy.expect("SELECT * FROM on_a, on_u", "2 1")
	p.follows("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (5)", true)
	p.copy.expect("TABLE on_u", "5")

	p.source.sql("ALTER TABLE t DROP a")
	p.fails("view public.on_a", "drop or change it")
	p.copy.expect("TABLE on_a", "2")
	p.copy.sql("DROP VIEW on_a")
	p.catchUp()
	p.same("TABLE t")
}

func TestUsersColumnIsNotTakenByANamesake(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	p.catchUp()
	p.copy.sql("ALTER TABLE t ADD note text DEFAULT 'mine'")
	p.source.sql("ALTER TABLE t ADD note text DEFAULT 'theirs'")
	p.fails(`column "note"`, "drop or change that in the copy")
	p.copy.sql("ALTER TABLE t RENAME note TO own")
	p.catchUp()
	p.copy.expect("TABLE t", "1 mine theirs")
}

func TestLoadedTableTakesADroppedOnesName(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, a int); CREATE TABLE shadow (id int PRIMARY KEY, a text); INSERT INTO shadow VALUES (1, 'new')")
	p.catchUp()
	p.copy.sql("CREATE VIEW v AS TABLE t")
	p.follows("INSERT INTO shadow VALUES (2, 'last'); DROP TABLE t; ALTER TABLE shadow RENAME TO t", false)
	p.copy.expect("TABLE v ORDER BY id", "1 new; 2 last")

	p.follows("ALTER TABLE t RENAME TO old; CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t VALUES (3, 'newer')", true)
	p.copy.expect("TABLE v", "3 newer")
	p.verifies()
}

func TestAdditionsStayWithTheName(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, a int); CREATE TABLE next (LIKE t INCLUDING ALL); CREATE TABLE u (LIKE t INCLUDING ALL); CREATE TABLE w (LIKE t INCLUDING ALL); "+
		"INSERT INTO t VALUES (1, 1); INSERT INTO next VALUES (1, 2), (2, 2); INSERT INTO u VALUES (3, 3)")
	p.catchUp()
	const exchange = "ALTER TABLE u RENAME TO x; ALTER TABLE w RENAME TO u; ALTER TABLE x RENAME TO w"
	p.follows(exchange, false)
	analyst := p.copy.role("analyst")
	p.copy.sql("ALTER TABLE t ADD note text; UPDATE t SET note = 'mine'; CREATE VIEW v AS TABLE t; GRANT SELECT ON u TO " + analyst)
	p.follows("ALTER TABLE t RENAME TO old; ALTER TABLE next RENAME TO t; "+exchange, true)
	p.copy.expect("TABLE v ORDER BY id", "1 2 mine; 2 2 NULL")
	p.copy.expect("SELECT has_table_privilege('"+analyst+"', 'u', 'SELECT'), has_table_privilege('"+analyst+"', 'w', 'SELECT')", "t f")
	p.verifies()
}

func TestUsersValuesFollowAKeyOfAnotherType(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id bigint PRIMARY KEY); INSERT INTO t VALUES (1), (2), (5000000000)")
	p.catchUp()
	p.copy.sql("ALTER TABLE t ADD note text DEFAULT 'new'; UPDATE t SET note = 'mine' WHERE id <> 2")
	for _, change := range []string{"DELETE FROM t WHERE id > 2; ALTER TABLE t ALTER id TYPE int", "ALTER TABLE t ALTER id TYPE text"} {
		p.follows(change, true)
		p.copy.expect("TABLE t ORDER BY id", "1 mine; 2 new")
	}
	p.verifies()
}

func TestKeysNameIsTakenInTheNewSchema(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int CONSTRAINT own PRIMARY KEY); CREATE SCHEMA archive; CREATE TABLE archive.t (id int PRIMARY KEY)")
	p.catchUp()
	p.follows("ALTER TABLE t RENAME TO u; ALTER TABLE u SET SCHEMA archive", false)
	p.verifies()
}

func TestForeignTableIsNeverOverwritten(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)")
	const theirs = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (99)"
	refused := func() {
		t.Helper()
		p.fails("public.t that instep did not make")
		p.copy.expect("TABLE t", "99")
	}
	p.copy.sql(theirs)
	refused()
	p.same("TABLE u")

	p.copy.sql("DROP TABLE t")
	p.catchUp()
	p.copy.sql("ALTER TABLE t RENAME TO kept; " + theirs)
	p.source.sql("INSERT INTO t VALUES (2)")
	refused()

	p.source.sql("DROP TABLE t; ALTER TABLE u RENAME TO t")
	refused()
	p.copy.expect("SELECT * FROM kept, u", "1 1")

	p.follows("DROP TABLE t", false)
	p.copy.expect("SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'public'", "kept t")
}

func TestChangesByHandAreRepaired(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, a int, b int NOT NULL); CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE v (LIKE t INCLUDING ALL); INSERT INTO t VALUES (1, 2, 3)")
	p.catchUp()
	p.copy.sql("ALTER TABLE t DROP a, DROP CONSTRAINT t_pkey; CREATE INDEX ON t (b); DROP TABLE u; INSERT INTO v VALUES (7, 0, 0)")
	p.follows("INSERT INTO v SELECT i, i, i FROM generate_series(1, 100) i", true)
	p.same(definition("t"))
	p.verifies()
}

func TestRoleWithFewestPrivileges(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1)")
	p.copy.as(p.copy.role("writer"))
	p.fails("permission denied", "instep check")
	for _, f := range p.copy.check() {
		if _, grant, ok := strings.Cut(f.Advice, "run: "); ok && !f.Optional {
			p.copy.sql(grant)
		}
	}
	p.catchUp()
	p.follows("ALTER TABLE t ALTER a TYPE text; CREATE SCHEMA other; ALTER TABLE t SET SCHEMA other", true)
	p.verifies()
}

const setAside = "SELECT string_agg(oid::regclass::text, ' ' ORDER BY relname) FROM pg_class WHERE relkind = 'r' AND relname LIKE '%instep_dropped%'"

func TestDroppedTableKeepsItsRowsWhereItsAdditionsPassOn(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE next (id int PRIMARY KEY); INSERT INTO next VALUES (2); "+
		"CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (3)")
	p.catchUp()
	p.copy.sql("ALTER TABLE t ADD note text DEFAULT 'mine'; CREATE VIEW on_u AS TABLE u")
	p.follows("DROP TABLE t, u; ALTER TABLE next RENAME TO t", false)
	p.follows("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (4)", true)
	p.copy.expect("SELECT * FROM t, on_u", "2 mine 4")
	p.copy.expect("SELECT * FROM "+strings.ReplaceAll(p.copy.sql(setAside), " ", ", "), "1 mine 3")
}

func TestTableThatTakesADroppedOnesNameKeepsItsOwnAdditions(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE next (id int PRIMARY KEY); INSERT INTO next VALUES (2)")
	p.catchUp()
	p.copy.sql("ALTER TABLE t ADD old text DEFAULT 'old'; ALTER TABLE next ADD new text DEFAULT 'new'")
	p.follows("DROP TABLE t; ALTER TABLE next RENAME TO t", false)
	p.copy.expect("TABLE t", "2 new")
	p.copy.expect("TABLE "+p.copy.sql(setAside), "1 old")
}

func TestDroppedTablesLeaveTheirForeignKeysBehind(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY)")
	p.catchUp()
	p.copy.sql("ALTER TABLE b ADD FOREIGN KEY (id) REFERENCES a; ALTER TABLE c ADD FOREIGN KEY (id) REFERENCES b, ADD n serial")
	p.follows("DROP TABLE b, c", false)
	p.copy.expect("SELECT count(*) FROM pg_constraint WHERE contype = 'f'", "0")
	p.copy.expect("SELECT to_regclass('b'), to_regclass('c')", "NULL NULL")

	p.follows("CREATE TABLE c (id int PRIMARY KEY)", true)
	p.copy.sql("ALTER TABLE c ADD n serial") // its sequence has the first one's name
	p.follows("DROP TABLE c", false)
	p.copy.expect("SELECT to_regclass('c')", "NULL")
}

func TestRowLevelSecurityCoversALoad(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1)")
	p.catchUp()
	p.copy.expect("SELECT relrowsecurity FROM pg_class WHERE relname = 't'", "f")
	p.copy.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
	var exposed []string
	p.wrap = func(s *sink.Sink) contract.Sink {
		return afterCreate{s, func() {
			exposed = append(exposed, p.copy.sql(`SELECT relname FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND relname ~ '^(instep|changes)_' AND NOT relrowsecurity`))
		}}
	}
	p.follows("ALTER TABLE t ALTER a TYPE int USING a - 1", true)
	if len(exposed) != 1 || exposed[0] != "" {
		t.Fatalf("pg_read_all_data could read the rows in %q", exposed)
	}
}

type afterCreate struct {
	*sink.Sink
	then func()
}

func (s afterCreate) Create(ctx context.Context, g *contract.Generation) error {
	defer s.then()
	return s.Sink.Create(ctx, g)
}

func TestUsersValuesFollowTheirRowsToAnotherKey(t *testing.T) {
	p := newPipeline(t, "CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
	p.catchUp()
	p.copy.sql("ALTER TABLE t ADD note text DEFAULT 'new'; UPDATE t SET note = 'mine' WHERE id = 1")
	p.follows("ALTER TABLE t RENAME id TO n; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (code); INSERT INTO t VALUES (3, 'c')", true)
	p.copy.expect("TABLE t ORDER BY n", "1 a mine; 2 b new; 3 c new")

	p.source.sql("ALTER TABLE t DROP code, ADD PRIMARY KEY (n)")
	p.fails("column note", "rename the table in the copy")
	p.copy.sql("ALTER TABLE t RENAME TO kept")
	p.catchUp()
	p.same("TABLE t ORDER BY n")
	p.copy.expect("SELECT note FROM kept WHERE n = 1", "mine")
}
