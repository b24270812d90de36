package shadow

import (
	"context"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/session"
)

// A role such as pg_read_all_data may read every table, and only row-level security keeps rows from
// it. So if the table has that, what instep makes of it shows no row to anyone but its owner. Otherwise
// nothing is hidden, since pg_dump fails at a table that hides rows from it.

// securedSQL holds if one of the tables $1 has row-level security.
const securedSQL = "EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = ANY ($1) AND relrowsecurity)"

// hideRowsSQL selects the statements that hide the rows of the shadows $2 and the log $3. The log is never
// forced, since its owner's trigger writes it.
const hideRowsSQL = `SELECT concat('ALTER TABLE ', name, ' ENABLE ROW LEVEL SECURITY',
	  CASE WHEN forced AND name <> $3 THEN ', FORCE ROW LEVEL SECURITY' END)
	FROM unnest($2::text[] || $3::text) name JOIN pg_catalog.pg_class c ON c.oid = name::regclass,
	  (SELECT bool_or(relrowsecurity AND relforcerowsecurity) AS forced FROM pg_catalog.pg_class WHERE oid = ANY ($1)) live
	WHERE NOT c.relrowsecurity AND ` + securedSQL

// hideKeptRowsSQL selects the statements that hide the rows of the kept tables $1. Their own policies
// would not follow a later change to the table's.
const hideKeptRowsSQL = `SELECT format('ALTER TABLE %1$s ENABLE ROW LEVEL SECURITY; DROP POLICY IF EXISTS instep_kept ON %1$s; ` +
	`CREATE POLICY instep_kept ON %1$s AS RESTRICTIVE USING (false)', kept::regclass) FROM unnest($1::oid[]) kept WHERE ` + securedSQL

// hideRows hides the rows of the shadow and of the log, if the table hides its own.
func hideRows(ctx context.Context, sess *session.Session, s *Table) error {
	var shadows []string
	for _, r := range s.Tree {
		shadows = append(shadows, r.Clone())
	}
	statements, err := postgres.Texts(ctx, sess.Conn, hideRowsSQL, s.Tree.OIDs(), shadows, s.log())
	if err != nil || len(statements) == 0 {
		return postgres.Explained(err)
	}
	return sess.Retry(ctx, func(a *session.Attempt) error {
		if err := a.LockOutVacuum(ctx, s.shadow(), s.log()); err != nil {
			return err
		}
		return a.Run(ctx, statements...)
	})
}

// showRowsSQL undoes hideRows, before the shadow gets the table's own row-level security.
func showRowsSQL(r catalog.Relation) string {
	return "ALTER TABLE " + r.Clone() + " DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY"
}
