package parse

import (
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

//go:embed sql/marks.sql
var marksSQL string

// fullNameSQL gives the table with the quoted name $1 its schema. $2 and $3 are the written schema and name.
const fullNameSQL = `SELECT coalesce((SELECT n.nspname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
	WHERE c.oid = to_regclass($1)), nullif($2, ''), current_schema(), '') || '.' || $3`

// Load parses the sources, and asks the server which table each unit alters first.
func Load(ctx context.Context, server *session.Server, sources []migrate.Source) (*Script, error) {
	s, err := read(sources)
	if err != nil {
		return nil, err
	}
	return s, s.findTables(ctx, server)
}

// LoadRecording is Load for what a framework has sent.
func LoadRecording(ctx context.Context, server *session.Server, recording *Recording) (*Script, error) {
	s, err := recording.script()
	if err != nil {
		return nil, err
	}
	return s, s.findTables(ctx, server)
}

func (s *Script) findTables(ctx context.Context, server *session.Server) error {
	return s.visit(ctx, server, s.Len(), func(conn *pgx.Conn, unit int, st syntax.Statement) error {
		table := st.Altered()
		summary := &s.summaries[unit]
		if table == nil || summary.Table != "" {
			return nil
		}
		err := conn.QueryRow(ctx, fullNameSQL, syntax.Written(table), table.Schemaname, table.Relname).Scan(&summary.Table)
		return postgres.Explained(err)
	})
}

// Marks describes the tables that the first n units touch, as they are now.
func (s *Script) Marks(ctx context.Context, server *session.Server, n int) (migrate.Marks, error) {
	var oids []uint32
	err := s.visit(ctx, server, n, func(conn *pgx.Conn, _ int, st syntax.Statement) error {
		for _, table := range st.Touched() {
			var oid uint32
			if err := conn.QueryRow(ctx, "SELECT coalesce(to_regclass($1)::oid, 0)", syntax.Written(table)).Scan(&oid); err != nil {
				return err
			}
			if !slices.Contains(oids, oid) {
				oids = append(oids, oid)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	rows, _ := server.Pool.Query(ctx, marksSQL, oids) // ForEachRow has the error
	marks := migrate.Marks{}
	var name string
	var mark migrate.Mark
	_, err = pgx.ForEachRow(rows, []any{&name, &mark.Born, &mark.Shape}, func() error {
		marks[name] = mark
		return nil
	})
	return marks, err
}

// visit calls do for the statements of so many units, in a session that has had the SETs before each.
func (s *Script) visit(ctx context.Context, server *session.Server, n int, do func(conn *pgx.Conn, unit int, st syntax.Statement) error) error {
	conn, err := server.Address.AsUser(ctx, server.Trace)
	if err != nil {
		return err
	}
	defer session.Close(conn)
	for i, u := range s.units[:n] {
		for _, st := range u.statements {
			if sql := st.Lasting(); sql != "" {
				_, _ = conn.Exec(ctx, sql) // it may need what the script has yet to make
				continue
			}
			if err := do(conn, i, st); err != nil {
				return fmt.Errorf("%s: %w", st.Origin, err)
			}
		}
	}
	return nil
}
