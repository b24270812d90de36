-- The parts of the objects that have the names $1, in the users' schemas: the object, the part, and its digest.
-- No function that prints a definition is used, since that would lock its table. What a run has prepared is left out.
WITH place AS (SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^(pg_|instep_|instep$|information_schema$)'),
rel AS (SELECT c.oid, relname, nspname, relkind, relrowsecurity FROM pg_class c JOIN place n ON n.oid = relnamespace WHERE relname = ANY ($1::name[])),
part (object, schema, name, definition) AS (
  SELECT relname, nspname, 'relation', concat(relkind, relrowsecurity) FROM rel
  UNION ALL SELECT relname, nspname, 'column ' || attname, concat_ws(' ', atttypid::regtype, atttypmod, attnotnull, atthasdef, attidentity, attcollation)
    FROM rel JOIN pg_attribute ON attrelid = rel.oid WHERE attnum > 0 AND NOT attisdropped
  UNION ALL SELECT relname, nspname, 'constraint ' || conname, concat(contype, convalidated) FROM rel JOIN pg_constraint ON conrelid = rel.oid
  UNION ALL SELECT rel.relname, nspname, 'index ' || i.relname, concat(indisunique, indnatts)
    FROM rel JOIN pg_index ON indrelid = rel.oid JOIN pg_class i ON i.oid = indexrelid
  UNION ALL SELECT relname, nspname, 'trigger ' || tgname, concat(tgtype, tgenabled) FROM rel JOIN pg_trigger ON tgrelid = rel.oid WHERE NOT tgisinternal
  UNION ALL SELECT relname, nspname, 'policy ' || polname, polcmd::text FROM rel JOIN pg_policy ON polrelid = rel.oid
  UNION ALL SELECT relname, nspname, 'parent', count(*)::text FROM rel JOIN pg_inherits ON inhrelid = rel.oid GROUP BY 1, 2
  UNION ALL SELECT typname, nspname, 'type', concat(typtype, ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))
    FROM pg_type t JOIN place n ON n.oid = typnamespace WHERE typname = ANY ($1)
  UNION ALL SELECT proname, nspname, 'function ' || proargtypes::text, prosrc FROM pg_proc JOIN place n ON n.oid = pronamespace WHERE proname = ANY ($1)
  UNION ALL SELECT nspname, '', 'schema', '' FROM place WHERE nspname = ANY ($1)
  UNION ALL SELECT extname, '', 'extension', extversion FROM pg_extension WHERE extname = ANY ($1))
SELECT object::text, schema || ' ' || name, hashtextextended(definition, 0)::text FROM part WHERE name !~ '^\w+ instep_'
