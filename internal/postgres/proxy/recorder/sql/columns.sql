-- The columns of table $1, whether the default of each would be another in a replay, and the live sequence of a clone's
-- identity. A sequence that this transaction has made starts again in a replay. A table whose new rows cannot be returned has no columns here.
SELECT a.attname::text,
  a.attgenerated = '' AND (a.attidentity <> '' OR d.oid IS NOT NULL AND NOT starts_with(d.adbin::text, '{CONST')) AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_sequence s WHERE age(s.xmin) <= 0 AND (s.seqrelid = own.oid OR s.seqrelid IN (
      SELECT refobjid FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_attrdef'::regclass AND objid = d.oid))),
  coalesce((SELECT live.oid FROM pg_catalog.pg_class live JOIN pg_catalog.pg_sequence s ON s.seqrelid = live.oid AND age(s.xmin) > 0
    WHERE live.relname = own.relname AND live.relnamespace::text = substring(own.relnamespace::regnamespace::text FROM '^instep_work_.*_(\d+)$')), 0)
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
LEFT JOIN pg_catalog.pg_class own ON a.attidentity <> '' AND own.oid = (SELECT objid FROM pg_catalog.pg_depend
  WHERE refclassid = 'pg_catalog.pg_class'::regclass AND classid = refclassid AND refobjid = c.oid AND refobjsubid = a.attnum AND deptype = 'i')
WHERE c.oid = to_regclass($1) AND c.relkind IN ('r', 'p') AND NOT c.relhasrules AND has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid)
ORDER BY a.attnum
