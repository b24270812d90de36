package journal

import (
	"context"
	"encoding/json"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/postgres"
)

// domain quotes the name of one of the journal's domains.
func domain(name string) string { return postgres.Ident(postgres.JournalSchema, name) }

func ensureDomain(ctx context.Context, q postgres.Querier, name string) error {
	const sql = "SELECT EXISTS (SELECT FROM pg_type WHERE typnamespace = to_regnamespace('instep') AND typname = $1)"
	var exists bool
	err := q.QueryRow(ctx, sql, name).Scan(&exists)
	if err != nil || exists {
		return err
	}
	return postgres.ExecAll(ctx, q, "CREATE DOMAIN "+domain(name)+" AS bool")
}

// readComments returns the comments d of the domains t that meet a condition, oldest first.
func readComments(ctx context.Context, q postgres.Querier, condition string, args ...any) ([]string, error) {
	return postgres.Texts(ctx, q, `SELECT d.description FROM pg_catalog.pg_type t
		JOIN pg_catalog.pg_description d ON d.classoid = 'pg_catalog.pg_type'::regclass AND d.objoid = t.oid
		WHERE t.typnamespace = to_regnamespace('instep') AND t.typtype = 'd' AND `+condition+` ORDER BY t.oid`, args...)
}

// writeComment stores a value as JSON on a domain that exists.
func writeComment[T *entry | history.Record | migrate.Hold | bool](ctx context.Context, q postgres.Querier, name string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = q.Exec(ctx, "COMMENT ON DOMAIN "+domain(name)+" IS "+postgres.EscapedLiteral(string(text)))
	return err
}
