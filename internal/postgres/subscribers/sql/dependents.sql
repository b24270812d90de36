WITH RECURSIVE reach (class, object) AS (
  SELECT $1::text::regclass::oid, %s
  UNION SELECT classid, objid FROM reach JOIN pg_catalog.pg_depend ON (refclassid, refobjid) = (class, object)
  WHERE class <> 'pg_catalog.pg_class'::regclass OR deptype = 'i')
SELECT nspname::text, relname::text
FROM reach JOIN pg_catalog.pg_class c ON class = 'pg_catalog.pg_class'::regclass AND c.oid = object
JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT starts_with(nspname, $3)
ORDER BY 1, 2
