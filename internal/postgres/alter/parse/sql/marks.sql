-- The name, the oid and a digest of the definition of each of the relations $1.
SELECT c.oid::regclass::text, c.oid::text, md5(concat(
  (SELECT array_agg((attname, atttypid, atttypmod, attnotnull, atthasdef) ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
  (SELECT array_agg((conname, pg_get_constraintdef(oid)) ORDER BY conname) FROM pg_constraint WHERE conrelid = c.oid),
  (SELECT array_agg((adnum, pg_get_expr(adbin, adrelid)) ORDER BY adnum) FROM pg_attrdef WHERE adrelid = c.oid),
  (SELECT array_agg((pg_get_triggerdef(oid), tgenabled) ORDER BY tgname) FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
  (SELECT array_agg(polname ORDER BY polname) FROM pg_policy WHERE polrelid = c.oid), c.reloptions, c.relreplident, c.relrowsecurity, c.relowner, pg_get_viewdef(c.oid),
  (SELECT array_agg(indexrelid::regclass::text ORDER BY indexrelid::regclass::text) FROM pg_index WHERE indrelid = c.oid)))
FROM pg_class c WHERE c.oid = ANY ($1)
