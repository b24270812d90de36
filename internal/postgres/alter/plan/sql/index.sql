-- The definition, schema and tablespace of index $1, whether it is partitioned, and the kind of its constraint.
SELECT pg_get_indexdef(x.oid), x.relnamespace::regnamespace::text, coalesce((SELECT spcname FROM pg_tablespace WHERE oid = x.reltablespace), ''), x.relkind = 'I',
  coalesce((SELECT CASE contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END FROM pg_constraint WHERE conindid = x.oid AND contype IN ('p', 'u')), '')
FROM pg_class x WHERE oid = $1::int8::oid
