-- The columns of table $1, and whether the default of each would be another in a replay. A sequence that this
-- transaction has made starts again in one. A table whose new rows cannot be returned has no columns here.
SELECT a.attname::text, a.attgenerated = '' AND (a.attidentity <> '' OR d.oid IS NOT NULL AND NOT starts_with(d.adbin::text, '{CONST')) AND NOT EXISTS (
    SELECT FROM pg_catalog.pg_sequence s WHERE age(s.xmin) <= 0 AND s.seqrelid IN (
      SELECT refobjid FROM pg_catalog.pg_depend WHERE classid = 'pg_catalog.pg_attrdef'::regclass AND objid = d.oid
      UNION ALL SELECT objid FROM pg_catalog.pg_depend WHERE refclassid = 'pg_catalog.pg_class'::regclass AND refobjid = c.oid AND refobjsubid = a.attnum AND deptype = 'i'))
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
WHERE c.oid = to_regclass($1) AND c.relkind IN ('r', 'p') AND NOT c.relhasrules AND has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid)
ORDER BY a.attnum
