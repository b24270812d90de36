-- The columns and the primary key of the table $1, if it is still called $2.$3.
SELECT
  (SELECT coalesce(json_agg(json_build_object(
     'number', attnum, 'name', attname, 'type', format_type(atttypid, atttypmod), 'not_null', attnotnull, 'generated', attgenerated <> '',
     'identity', attidentity = 'a') ORDER BY attnum), '[]')
   FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
  coalesce((SELECT conname::text FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'), ''),
  (SELECT coalesce(json_agg(json_build_object('number', k.number, 'equals', format('OPERATOR(%s.=)', o.opcnamespace::regnamespace)) ORDER BY k.place), '[]')
   FROM pg_index i, unnest(i.indkey::int2[], i.indclass::oid[]) WITH ORDINALITY k (number, class, place), pg_opclass o
   WHERE i.indrelid = c.oid AND i.indisprimary AND o.oid = k.class)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = $1 AND n.nspname = $2 AND c.relname = $3
