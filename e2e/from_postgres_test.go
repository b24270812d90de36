package e2e

import (
	"context"
	"slices"
	"strings"

	"instep/internal/testdb"
)

func init() {
	for _, version := range []string{"15", "18"} {
		origins["postgres"+version] = func(r *route) (origin, error) { return newPostgresSource(r, version) }
	}
}

type postgresSource struct{ *route }

func newPostgresSource(r *route, version string) (_ origin, err error) {
	r.postgres, err = serverFor(r, r.from, r.ownSource, func(ctx context.Context) (*testdb.Postgres, error) {
		return testdb.StartPostgres(ctx, version, slices.Concat(testdb.HastyPostgres, r.settings)...)
	})
	if err != nil {
		return nil, err
	}
	if _, err := r.postgres.DB.ExecContext(r.ctx, "CREATE DATABASE "+r.name+inEncoding(r.encoding)); err != nil {
		return nil, err
	}
	r.db, err = r.postgres.Open(r.name)
	if err != nil {
		return nil, err
	}
	s := postgresSource{r}
	r.cleanup = append(r.cleanup, s.release)
	_, err = r.db.ExecContext(r.ctx, "CREATE SCHEMA expected")
	return s, err
}

// release frees the slots, of which a server takes only so many.
func (s postgresSource) release() {
	_ = s.db.Close()
	_ = eventually("the slots to be free", func() (bool, error) {
		_, err := s.postgres.DB.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = '" + s.name + "'")
		return err == nil || !strings.Contains(err.Error(), "is active"), nil
	})
}

func (s postgresSource) url() string            { return s.postgres.URL(s.name) }
func (postgresSource) spell(text string) string { return text }

// tables leaves out one whose view in "expected" has no column.
func (s postgresSource) tables() ([]sourceTable, error) {
	rows, err := queryTexts(s.ctx, s.db, `
		SELECT n.nspname, c.relname,
		  CASE WHEN c.relkind = 'r' THEN 'ONLY ' ELSE '' END || format('%I.%I', shown.relnamespace::regnamespace::name, shown.relname), a.attname,
		  CASE WHEN a.attndims > 1 OR e.typname = 'box' THEN 'text' ELSE coalesce(e.typname, b.typname) END,
		  coalesce(own.attnotnull, false), e.oid IS NOT NULL AND a.attndims <= 1 AND e.typname <> 'box',
		  EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND own.attnum = ANY (indkey) AND indimmediate AND CASE c.relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		JOIN pg_class shown ON shown.oid = coalesce(CASE n.nspname WHEN 'public' THEN to_regclass(format('expected.%I', c.relname)) END, c.oid)
		JOIN pg_attribute a ON a.attrelid = shown.oid AND a.attnum > 0 AND NOT a.attisdropped
		LEFT JOIN pg_attribute own ON own.attrelid = c.oid AND own.attname = a.attname
		JOIN pg_type t ON t.oid = a.atttypid JOIN pg_type b ON b.oid = CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END
		LEFT JOIN pg_type e ON e.typarray = b.oid
		WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.oid >= 16384 AND c.relpersistence <> 't' AND n.nspname <> 'instep' ORDER BY c.oid, a.attnum`)
	return tablesFrom(rows), err
}

func (s postgresSource) rows(t sourceTable) ([][]string, error) {
	return queryTexts(s.ctx, s.db, "SELECT "+t.selectList(sourceColumn.inPostgres)+" FROM "+t.relation)
}

func doubleQuoted(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func (c sourceColumn) inPostgres() string {
	name := doubleQuoted(c.name)
	value := name
	if c.array {
		value = "e"
	}
	switch c.kind {
	case "timestamp", "timestamptz":
		value = "to_char(" + value + ", 'YYYY-MM-DD HH24:MI:SS.US')"
	case "bytea":
		value = "upper(encode(" + value + ", 'hex'))"
	case "money":
		value += "::numeric::text"
	case "bool":
		value += "::text"
	default:
		value = "CASE WHEN num_nonnulls(" + value + ") = 1 THEN format('%s', " + value + ") END"
	}
	if c.array {
		return "CASE WHEN " + name + " IS NOT NULL THEN (SELECT coalesce(string_agg(coalesce(" + value + ", '~'), '|'), '') FROM unnest(" + name + ") e) END"
	}
	return value
}

// inEncoding ends a CREATE DATABASE. An encoding of "" is the server's.
func inEncoding(name string) string {
	if name == "" {
		return ""
	}
	return " TEMPLATE template0 ENCODING " + name
}
