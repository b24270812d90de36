-- Index $1, as the fields of indexFacts.
SELECT pg_get_indexdef(x.oid), n.nspname::text, indrelid, coalesce((SELECT spcname::text FROM pg_tablespace WHERE oid = x.reltablespace), ''), x.relkind = 'I',
  coalesce((SELECT CASE contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END FROM pg_constraint WHERE conindid = x.oid AND contype IN ('p', 'u')), ''),
  indisunique, indexprs IS NOT NULL,
  ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum > 0 AND (attnum = ANY (indkey::int2[]) OR attnum IN (
    SELECT refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = x.oid AND refclassid = classid AND refobjid = indrelid)))
FROM pg_class x JOIN pg_index ON indexrelid = x.oid JOIN pg_namespace n ON n.oid = x.relnamespace WHERE x.oid = $1::int8::oid
