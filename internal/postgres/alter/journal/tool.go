package journal

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/schema"
)

// toolServer implements history.ToolServer.
type toolServer struct {
	history *History
	server  *session.Server
}

// ToolServer returns the access to the tables of other tools that share the history.
func (h *History) ToolServer() history.ToolServer { return toolServer{h, h.server} }

func (toolServer) Dialect() history.Dialect   { return history.Postgres }
func (toolServer) Ident(name string) string   { return postgres.Ident(name) }
func (toolServer) Literal(text string) string { return postgres.EscapedLiteral(text) }

func (t toolServer) Session(ctx context.Context, table string) (history.ToolSession, error) {
	chosen, err := t.history.findSchema(ctx)
	if err != nil {
		return history.ToolSession{}, err
	}
	conn, err := t.server.Address.AsUser(ctx, t.server.Trace)
	if err != nil {
		return history.ToolSession{}, err
	}
	defer session.Close(conn)
	const sql = `SELECT current_user::text, coalesce(current_schema()::text, 'public'), coalesce((SELECT nspname::text FROM pg_catalog.pg_class c
		JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)), current_schema()::text, 'public')`
	s := history.ToolSession{Database: t.server.Database}
	err = conn.QueryRow(ctx, sql, postgres.Ident(table)).Scan(&s.User, &s.Schema, &s.Found)
	if chosen != "public" { // a tenant must not find the table of a schema that is later in its path
		s.Chosen = true
		s.Schema = chosen
		s.Found = chosen
	}
	return s, err
}

func (t toolServer) HasSchema(ctx context.Context, name string) (bool, error) {
	return postgres.Holds(ctx, t.server.Pool, "SELECT true FROM pg_namespace WHERE nspname = $1", name)
}

const tablesSQL = ` FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
	JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped WHERE relkind IN ('r', 'p')`

func (t toolServer) Columns(ctx context.Context, table schema.Name) ([]string, error) {
	return postgres.Texts(ctx, t.server.Pool, "SELECT attname::text"+tablesSQL+" AND nspname = $1 AND relname = $2", table.Schema, table.Table)
}

func (t toolServer) TablesWith(ctx context.Context, in string, columns []string) ([]schema.Name, error) {
	const sql = "SELECT nspname::text, relname::text" + tablesSQL + ` AND $1::text IN (nspname::text, '') AND relnatts >= cardinality($2::text[])
		GROUP BY 1, 2 HAVING count(*) = cardinality($2) AND bool_and(attname::text = ANY ($2)) ORDER BY 1, 2`
	return readNames(ctx, t.server.Pool, sql, in, columns)
}

func (t toolServer) Query(ctx context.Context, sql string) ([][]string, error) {
	rows, _ := t.server.Pool.Query(ctx, sql, pgx.QueryExecModeSimpleProtocol) // CollectRows has the error
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (texts []string, _ error) {
		for _, value := range row.RawValues() {
			texts = append(texts, string(value))
		}
		return texts, nil
	})
}

func (t toolServer) TryLock(ctx context.Context, lock history.ToolLock) (held bool, err error) {
	if t.history.lock.isHeld() {
		return true, nil
	}
	t.history.lock.release()
	t.history.lock, err = takeToolLock(ctx, t.server, lock)
	return t.history.lock != nil, err
}

// ClosingSQL gives one statement, so that it is atomic outside a transaction too. It is safe to repeat.
func (t toolServer) ClosingSQL(r history.Record, recordSQL, recordedSQL string) (string, error) {
	text, err := json.Marshal(r)
	if err != nil {
		return "", err
	}
	guard := ""
	if recordedSQL != "" {
		message := history.ErrAppliedMeanwhile.Error()
		guard = fmt.Sprintf("IF EXISTS (%s) THEN RAISE USING MESSAGE = %s; END IF;", recordedSQL, postgres.EscapedLiteral(message))
	}
	record := domain(recordName(t.history.prefix(), r.Version))
	body := fmt.Sprintf("BEGIN IF pg_catalog.obj_description(%s::regtype, 'pg_type')::json->>'state' = '%s' THEN %s %s; COMMENT ON DOMAIN %s IS %s; END IF; END",
		postgres.EscapedLiteral(record), history.Begun, guard, recordSQL, record, postgres.EscapedLiteral(string(text)))
	return "DO " + postgres.EscapedLiteral(body), nil
}

// CloseFile enters a folder's file in both histories, through q as WriteInFlight does, if so many statements are all that it has.
func CloseFile(ctx context.Context, q postgres.Querier, job *migrate.Job, done int) error {
	sql, err := job.ClosingSQL(done)
	if err != nil || sql == "" {
		return err
	}
	return postgres.ExecAll(ctx, q, sql)
}
