WITH caller AS (
  SELECT classid, objid FROM pg_catalog.pg_proc f JOIN pg_catalog.pg_depend ON (refclassid, refobjid) = (f.tableoid, f.oid)
  WHERE proname = $1)
SELECT nspname::text, relname::text
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT starts_with(nspname, $2) AND c.oid IN (
  SELECT coalesce(attrelid, conrelid) FROM caller
    JOIN pg_catalog.pg_constraint k ON (classid, objid) = (k.tableoid, k.oid)
    LEFT JOIN pg_catalog.pg_attribute ON atttypid = contypid AND contypid <> 0
  UNION SELECT adrelid FROM caller
    JOIN pg_catalog.pg_attrdef d ON (classid, objid) = (d.tableoid, d.oid)
    JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (adrelid, adnum) AND attgenerated <> '')
ORDER BY 1, 2
