-- The relation that schema $1, if it is not empty, and name $2 mean in a rehearsal, as the fields of Relation. $3 begins
-- the work schemas, whose relations stand for those of a live schema. The live relations $4 are gone, with their indexes.
SELECT c.oid, c.relkind::text, s.nspname::text, coalesce(i.indrelid, identity.refobjid, c.oid)
FROM pg_catalog.unnest(CASE $1::text WHEN '' THEN pg_catalog.current_schemas(true) ELSE ARRAY[$1::name] END) WITH ORDINALITY path (name, n)
JOIN pg_catalog.pg_namespace live ON live.nspname = path.name OR path.name = 'pg_temp' AND live.oid = pg_catalog.pg_my_temp_schema()
JOIN pg_catalog.pg_namespace s ON s.nspname IN (live.nspname, ($3::text || live.oid)::name)
JOIN pg_catalog.pg_class c ON c.relnamespace = s.oid AND c.relname = $2::name
LEFT JOIN pg_catalog.pg_index i ON i.indexrelid = c.oid
LEFT JOIN pg_catalog.pg_depend identity ON c.relkind = 'S' AND identity.classid = 'pg_catalog.pg_class'::regclass AND identity.objid = c.oid AND identity.deptype = 'i'
WHERE c.oid <> ALL ($4::oid[]) AND coalesce(identity.refobjid <> ALL ($4), i.indrelid <> ALL ($4) OR NOT i.indisvalid AND c.relkind = 'i', true)
ORDER BY n, s.oid = live.oid LIMIT 1
