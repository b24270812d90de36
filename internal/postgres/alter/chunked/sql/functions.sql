-- The functions named $2 in schema $1, or in any if that is empty: the body of one in SQL or PL/pgSQL, and whether another is volatile.
SELECT CASE WHEN lanname IN ('sql', 'plpgsql') AND nspname <> 'pg_catalog' THEN coalesce(pg_get_function_sqlbody(p.oid), prosrc) ELSE '' END,
  lanname IN ('c', 'internal') AND provolatile = 'v'
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
WHERE proname = $2 AND $1::text IN ('', nspname::text)
