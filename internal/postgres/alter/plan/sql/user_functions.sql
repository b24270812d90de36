-- The volatility of the least stable function, among those of users with one of the names $1, or '' if there is none.
-- One in C is an extension's, and reads no table.
SELECT coalesce(max(provolatile::text), '') FROM pg_catalog.pg_proc JOIN pg_catalog.pg_language l ON l.oid = prolang
WHERE proname = ANY ($1::name[]) AND lanname NOT IN ('c', 'internal') AND pronamespace <> 'pg_catalog'::regnamespace
