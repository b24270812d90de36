-- The checks of the tables $1 and their foreign keys both ways, as the fields of Constraint. A partition's copy of
-- its parent's constraint is left out.
SELECT k.oid::int8, conname::text, conrelid, conrelid::regclass::text, convalidated, pg_get_constraintdef(k.oid), coalesce(pg_get_expr(conbin, conrelid), ''),
  ARRAY(SELECT attname::text FROM unnest(conkey) WITH ORDINALITY c (number, n) JOIN pg_attribute ON (attrelid, attnum) = (conrelid, number) ORDER BY n),
  confrelid, confrelid::regclass::text,
  ARRAY(SELECT attname::text FROM unnest(confkey) WITH ORDINALITY c (number, n) JOIN pg_attribute ON (attrelid, attnum) = (confrelid, number) ORDER BY n),
  ARRAY(SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM unnest(conpfeqop) WITH ORDINALITY o (oid, n) JOIN pg_operator USING (oid) ORDER BY n),
  confmatchtype = 'f'
FROM pg_constraint k
WHERE (conrelid = ANY ($1) OR confrelid = ANY ($1)) AND contype IN ('c', 'f') AND conparentid = 0 AND (coninhcount = 0 OR conrelid = $1[1])
ORDER BY k.oid
