package sink

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
)

// querier is a pool, a session or a transaction.
type querier interface {
	Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
	Query(context.Context, string, ...any) (pgx.Rows, error)
	QueryRow(context.Context, string, ...any) pgx.Row
}

// run sends statements in one round trip.
func run(ctx context.Context, q querier, statements ...string) error {
	if len(statements) == 0 {
		return nil
	}
	_, err := q.Exec(ctx, strings.Join(statements, ";\n"))
	return err
}

// ensureSchema looks first, because IF NOT EXISTS needs the privilege to create.
func ensureSchema(ctx context.Context, q querier, name string) error {
	var exists bool
	if err := q.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)", name).Scan(&exists); exists || err != nil {
		return err
	}
	return run(ctx, q, "CREATE SCHEMA "+postgres.Ident(name))
}
