package alter

import (
	"context"

	"instep/internal/postgres"
)

// A role such as pg_read_all_data may read every table, and only row-level security keeps rows from
// it. So if the table has that, what instep makes of it shows no row to anyone but its owner. Otherwise
// nothing is hidden, since pg_dump fails at a table that hides rows from it.

// securedSQL holds if one of the tables $1 has row-level security.
const securedSQL = "EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = ANY ($1) AND relrowsecurity)"

// secure hides the rows of the shadow and of the log. The log is never forced, since its owner's trigger writes it.
func (h *shadow) secure(ctx context.Context) error {
	var tables []string
	for _, r := range h.Tree {
		tables = append(tables, r.clone())
	}
	statements, err := postgres.Texts(ctx, h.conn, `SELECT concat('ALTER TABLE ', name, ' ENABLE ROW LEVEL SECURITY', CASE WHEN forced AND name <> $3 THEN ', FORCE ROW LEVEL SECURITY' END)
		FROM unnest($2::text[] || $3::text) name JOIN pg_catalog.pg_class c ON c.oid = name::regclass,
		  (SELECT bool_or(relrowsecurity AND relforcerowsecurity) AS forced FROM pg_catalog.pg_class WHERE oid = ANY ($1)) live
		WHERE NOT c.relrowsecurity AND `+securedSQL, oidsOf(h.Tree), tables, h.log())
	if err != nil || len(statements) == 0 {
		return postgres.Explained(err)
	}
	return h.script.briefly(ctx, h.conn, h.job, func(a *attempt) error {
		if err := a.reserve(ctx, h.shadow(), h.log()); err != nil {
			return err
		}
		return a.run(ctx, statements...)
	})
}

// unsecure comes before the shadow gets the table's own row-level security.
func (r relation) unsecure() string {
	return "ALTER TABLE " + r.clone() + " DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY"
}

// secureKeptSQL selects the statements that hide the rows of the kept tables $1. Their own policies
// would not follow a later change to the table's.
const secureKeptSQL = `SELECT format('ALTER TABLE %1$s ENABLE ROW LEVEL SECURITY; DROP POLICY IF EXISTS instep_kept ON %1$s; CREATE POLICY instep_kept ON %1$s AS RESTRICTIVE USING (false)', kept::regclass)
	FROM unnest($1::oid[]) kept WHERE ` + securedSQL
