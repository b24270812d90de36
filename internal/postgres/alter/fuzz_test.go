package alter_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter"
)

const fuzzSchema = `CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
	CREATE TABLE t (id serial PRIMARY KEY, a int NOT NULL DEFAULT 1 CHECK (a > 0), b text UNIQUE, p int REFERENCES parent, g int GENERATED ALWAYS AS (p * 2) STORED);
	CREATE INDEX t_a ON t (a); INSERT INTO t (a, b, p) VALUES (1, '1', 1), (2, NULL, 2), (2, '03', NULL);
	CREATE TABLE child (t int REFERENCES t); INSERT INTO child VALUES (1); CREATE VIEW v AS SELECT p FROM t`

// The pieces from which scripts are put together, since few changed bytes leave SQL valid.
var (
	fuzzColumns = []string{"id", "a", "b", "p", "g", "c", `"x y"`}
	fuzzTypes   = []string{"bigint", "smallint", "text", "varchar(1)", "numeric(5, 1)", "int[]", `text COLLATE "POSIX"`}
	fuzzClauses = []string{
		"ADD @c @t", "ADD @c @t DEFAULT '5' NOT NULL", "ADD IF NOT EXISTS @c @t DEFAULT '7'", "ADD @c int GENERATED ALWAYS AS (id + 1) STORED", "ADD @c int DEFAULT 1 REFERENCES parent",
		"DROP @c", "DROP IF EXISTS @c", "DROP @c CASCADE", "ALTER @c TYPE @t", "ALTER @c TYPE @t USING @c::@t", "ALTER @c TYPE @t USING a + 1", "ALTER @c TYPE @t USING t.a",
		"ALTER @c SET NOT NULL", "ALTER @c DROP NOT NULL", "ALTER @c SET DEFAULT '9'", "ALTER @c DROP DEFAULT", "ALTER @c SET STATISTICS 5", "ALTER g SET EXPRESSION AS (a * 3)",
		"ADD UNIQUE (@c)", "ADD UNIQUE (id, @c) DEFERRABLE", "ADD CHECK (@c IS NOT NULL)", "ADD CHECK (@c IS NULL) NOT VALID", "ADD FOREIGN KEY (@c) REFERENCES parent",
		"ADD FOREIGN KEY (@c) REFERENCES t", "ADD EXCLUDE (@c WITH =)", "DROP CONSTRAINT t_a_check", "DROP CONSTRAINT t_b_key", "DROP CONSTRAINT t_p_fkey", "SET (fillfactor = 70)", "REPLICA IDENTITY FULL",
	}
	fuzzStatements = []string{
		"ALTER TABLE t @k", "ALTER TABLE t @k, @k", "ALTER TABLE ONLY public.t @k, @k, @k", "ALTER TABLE IF EXISTS t @k, @k", "ALTER TABLE t RENAME @c TO @c", "CREATE INDEX ON t (@c)",
		"DROP VIEW v", "UPDATE t SET a = a + 1", "COMMENT ON COLUMN t.@c IS 'x'", "DROP INDEX t_a",
	}
)

// compose makes a script, with one byte for each choice.
func compose(choices []byte) string {
	choose := func(among []string) string {
		if len(choices) == 0 {
			return among[0]
		}
		choice := among[int(choices[0])%len(among)]
		choices = choices[1:]
		return choice
	}
	var script string
	for n := 0; n < 3 && len(choices) > 0; n++ {
		script += choose(fuzzStatements) + ";\n"
		for at := strings.Index(script, "@"); at >= 0; at = strings.Index(script, "@") {
			among := map[byte][]string{'c': fuzzColumns, 't': fuzzTypes, 'k': fuzzClauses}[script[at+1]]
			script = script[:at] + choose(among) + script[at+2:]
		}
	}
	return script
}

const describeSQL = `SELECT string_agg(line, E'\n' ORDER BY line) FROM (
	  SELECT concat_ws(' ', c.oid::regclass, reloptions, relreplident, relrowsecurity, pg_get_indexdef(c.oid), pg_get_viewdef(c.oid),
	    (SELECT array_agg((attname, format_type(atttypid, atttypmod), attcollation, attnotnull, attstattarget, pg_get_expr(adbin, adrelid), col_description(c.oid, attnum)) ORDER BY attnum)
	      FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND relkind = 'r'))
	  FROM pg_class c WHERE relnamespace = 'public'::regnamespace
	  UNION ALL SELECT concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid)) FROM pg_constraint WHERE connamespace = 'public'::regnamespace
	  UNION ALL SELECT t::text FROM t) lines (line)`

// rig is a database that instep changes and its twin, with an owner who can reach nothing beyond them.
type rig struct {
	changed, twin *sql.DB
	open          migrate.Opener
}

func newRig(f *testing.F) *rig {
	server, admin, _ := startServer(f)
	for _, statement := range []string{"CREATE ROLE owner LOGIN PASSWORD 'pw'", "CREATE DATABASE changed OWNER owner", "CREATE DATABASE twin OWNER owner"} {
		_, err := admin.ExecContext(f.Context(), statement)
		must(f, err)
	}
	address, err := postgres.ParseAddress("postgres://owner@" + server.Addr + "/changed?password=pw&sslmode=disable")
	must(f, err)
	r := &rig{open: func(ctx context.Context) (migrate.Database, error) {
		return alter.Open(ctx, alter.Config{Address: address, Predict: true})
	}}
	r.changed, err = server.Open("changed")
	must(f, err)
	r.twin, err = server.Open("twin")
	must(f, err)
	return r
}

func (r *rig) reset(t *testing.T) {
	for _, db := range []*sql.DB{r.changed, r.twin} {
		_, err := db.ExecContext(t.Context(), "ALTER ROLE owner RESET ALL; ALTER ROLE owner PASSWORD 'pw'; DROP OWNED BY owner CASCADE; SET LOCAL ROLE owner; "+fuzzSchema)
		must(t, err)
	}
}

func (r *rig) apply(t *testing.T, script string, rebuild bool) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	opts := migrate.Options{Rebuild: rebuild, Threads: 1, LockTimeout: time.Second, RetryFor: time.Minute}
	_, err := migrate.Apply(ctx, r.open, []migrate.Source{{Name: "f", Text: script}}, opts, silent{})
	return err
}

type silent struct{}

func (silent) Observe(migrate.Event)                        {}
func (silent) Confirm(context.Context, *migrate.Plan) error { return nil }

func text(t *testing.T, db *sql.DB, query string) (value string) {
	must(t, db.QueryRowContext(t.Context(), query).Scan(&value))
	return value
}

func (r *rig) checkTidy(t *testing.T, script string, outcome error) {
	if left := text(t, r.changed, "SELECT count(*) FROM pg_namespace WHERE starts_with(nspname, 'instep_work_')"); left != "0" {
		t.Fatalf("%s\nhas left its work behind, with the error %v", script, outcome)
	}
}

// FuzzApply takes any text through planning and execution, twice. It must end without a panic or leftovers.
func FuzzApply(f *testing.F) {
	for _, seed := range []string{
		"ALTER TABLE t ALTER a TYPE bigint USING a * 2, ADD c serial", "BEGIN; SET LOCAL search_path = public; DROP VIEW v; ALTER TABLE t DROP p CASCADE; COMMIT",
		"CREATE UNIQUE INDEX CONCURRENTLY ON t (id); REINDEX TABLE CONCURRENTLY t", "CREATE TEMP TABLE x AS TABLE t; DO $$ BEGIN END $$; DROP TABLE x",
		"CREATE TYPE e AS ENUM ('a'); ALTER TYPE e RENAME VALUE 'a' TO 'b'; ALTER TABLE t RENAME TO u; CREATE PUBLICATION p FOR TABLE u",
		"-- +goose Up\nSELECT set_config('a.b', 'c', true);\n-- +goose Down\nDROP TABLE t",
	} {
		f.Add(seed, true)
	}
	r := newRig(f)
	f.Fuzz(func(t *testing.T, script string, rebuild bool) {
		if strings.Contains(script, "\x00") { // a file with one is refused
			return
		}
		r.reset(t)
		if err := r.apply(t, script, rebuild); err != nil {
			r.checkTidy(t, script, err)
			return
		}
		r.checkTidy(t, script, r.apply(t, script, rebuild))
	})
}

// FuzzSameAsPlain checks that a rebuild gives what the server does for the plain script, or else changes nothing.
func FuzzSameAsPlain(f *testing.F) {
	f.Add([]byte{1, 8, 0, 0, 1, 5, 2})
	f.Add([]byte{2, 5, 2, 0, 2, 2, 20, 2})
	f.Add([]byte{6, 0, 10, 2, 4, 8, 1})
	f.Add([]byte{1, 1, 5, 0, 2, 5, 0}) // a column that is added twice
	r := newRig(f)
	f.Fuzz(func(t *testing.T, choices []byte) {
		r.checkSameAsPlain(t, compose(choices))
	})
}

func (r *rig) checkSameAsPlain(t *testing.T, script string) {
	r.reset(t)
	err := r.apply(t, script, true)
	if err == nil {
		if _, err := r.twin.ExecContext(t.Context(), "SET LOCAL ROLE owner; "+script); err != nil {
			t.Fatalf("%swas applied, and the server refuses it: %v", script, err)
		}
	}
	r.checkTidy(t, script, err)
	if got, want := text(t, r.changed, describeSQL), text(t, r.twin, describeSQL); got != want {
		t.Fatalf("%swith the error %v gives\n%s\n\nand not\n%s", script, err, got, want)
	}
}
