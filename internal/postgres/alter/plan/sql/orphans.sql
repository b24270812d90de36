-- A query for a row that foreign key $1 would refuse, with @PARENT@ for the parent table, then chr(1) and that
-- table. Also the referring columns and the referenced ones, each only if they are in the tables $2.
SELECT format('SELECT %L || ROW(%s)::text FROM %s c WHERE %s AND NOT EXISTS (SELECT FROM @PARENT@ p WHERE %s) LIMIT 1',
    format('foreign key %I finds no row for ', k.conname), string_agg(format('c.%I', c.attname), ', '), k.conrelid::regclass,
    string_agg(format('c.%I IS NOT NULL', c.attname), ' AND '), string_agg(format('p.%I = c.%I', p.attname, c.attname), ' AND ')) || chr(1) || k.confrelid::regclass,
  array_agg(c.attname::text) FILTER (WHERE k.conrelid = ANY ($2)), array_agg(p.attname::text) FILTER (WHERE k.confrelid = ANY ($2))
FROM pg_constraint k, unnest(k.conkey, k.confkey) pair (child, parent), pg_attribute c, pg_attribute p
WHERE k.oid = $1::int8::oid AND (c.attrelid, c.attnum) = (k.conrelid, child) AND (p.attrelid, p.attnum) = (k.confrelid, parent) GROUP BY k.oid
