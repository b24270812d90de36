// Package catalog reads the definitions of tables from the server, as the statements that would make them again.
//
// A clone of a table has the table's own name, in a work schema that is named by a prefix and the
// oid of the table's schema. Given that prefix, the statements that are read here make the clone.
package catalog

import (
	"context"

	"instep/internal/postgres"
)

// Qualified calls read while the server prints every name in full. It must be called in a transaction.
func Qualified(ctx context.Context, q postgres.Querier, read func() error) error {
	var path string
	if err := q.QueryRow(ctx, "SELECT pg_catalog.current_setting('search_path')").Scan(&path); err != nil {
		return err
	}
	if err := postgres.ExecAll(ctx, q, "SET LOCAL search_path = pg_catalog, pg_temp"); err != nil {
		return err
	}
	if err := read(); err != nil {
		return postgres.Explained(err)
	}
	_, err := q.Exec(ctx, "SELECT set_config('search_path', $1, true)", path)
	return err
}

// QualifiedTexts returns the one column of a query's rows, with every name in full.
func QualifiedTexts(ctx context.Context, q postgres.Querier, sql string, args ...any) (texts []string, err error) {
	err = Qualified(ctx, q, func() error {
		texts, err = postgres.Texts(ctx, q, sql, args...)
		return err
	})
	return texts, err
}

// OID returns the oid of the relation that a quoted name means in the session, or 0 if there is none.
func OID(ctx context.Context, q postgres.Querier, name string) (oid uint32, err error) {
	err = q.QueryRow(ctx, "SELECT coalesce(to_regclass($1)::oid, 0)", name).Scan(&oid)
	return oid, postgres.Explained(err)
}

// PublicationDetailsSQL is two expressions: the column list and the row filter of a row r of pg_publication_rel.
func PublicationDetailsSQL(serverVersion int) string {
	if serverVersion < 150000 {
		return "''"
	}
	return `(SELECT ' (' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) || ')'
		FROM pg_attribute WHERE attrelid = r.prrelid AND attnum = ANY (r.prattrs)),
		' WHERE (' || pg_get_expr(r.prqual, r.prrelid) || ')'`
}
