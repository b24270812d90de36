-- What other tools seem to have left, and indexes whose concurrent build has failed.
SELECT object, tool FROM (
  SELECT format('trigger %I on %s', tgname, tgrelid::regclass) AS object, 1 AS place, CASE
    WHEN tgname IN ('repack_trigger', 'z_repack_trigger') THEN 'pg_repack'
    WHEN tgname = 'primary_to_audit_table_trigger' THEN 'pg-osc' WHEN starts_with(tgname, '_pgroll_') THEN 'pgroll' END AS tool
  FROM pg_trigger WHERE NOT tgisinternal
  UNION ALL SELECT 'table ' || c.oid::regclass, 2, CASE
    WHEN nspname = 'repack' AND relname ~ '^(log|table)_\d+$' THEN 'pg_repack' WHEN starts_with(relname, 'pgosc_') THEN 'pg-osc' END
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p')
  UNION ALL SELECT 'invalid index ' || indexrelid::regclass, 3, 'a concurrent build' FROM pg_index JOIN pg_class c ON c.oid = indexrelid
  WHERE NOT indisvalid AND relkind = 'i' AND strpos(indexrelid::regclass::text, 'instep') = 0
) found WHERE tool IS NOT NULL ORDER BY place, object
