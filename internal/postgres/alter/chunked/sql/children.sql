-- The foreign keys to table $1, as type foreignKey has them.
SELECT conname::text, conrelid, confdeltype::text, confupdtype::text,
  ARRAY(SELECT attname::text FROM unnest(conkey) WITH ORDINALITY k (attnum, n)
    JOIN pg_catalog.pg_attribute USING (attnum) WHERE attrelid = conrelid ORDER BY n),
  ARRAY(SELECT attname::text FROM unnest(confkey) WITH ORDINALITY k (attnum, n)
    JOIN pg_catalog.pg_attribute USING (attnum) WHERE attrelid = confrelid ORDER BY n)
FROM pg_catalog.pg_constraint WHERE confrelid = $1 ORDER BY oid
