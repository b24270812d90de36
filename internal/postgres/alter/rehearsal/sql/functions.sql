-- The users' functions with the name $1, as the fields of function. One in C is an extension's, and reads no table.
SELECT provolatile = 'i', provolatile = 'v', lanname IN ('sql', 'plpgsql'), coalesce(pg_catalog.pg_get_function_sqlbody(p.oid), prosrc)
FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = prolang
WHERE proname = $1 AND lanname NOT IN ('c', 'internal') AND pronamespace <> 'pg_catalog'::regnamespace
