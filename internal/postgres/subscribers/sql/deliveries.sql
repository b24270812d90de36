SELECT ARRAY[p.pubname::text],
  coalesce(bool_or(to_jsonb(r)->>'prattrs' IS NOT NULL), false),
  coalesce(bool_or(to_jsonb(r)->>'prqual' IS NOT NULL), false) OR NOT p.pubinsert,
  NOT p.pubupdate,
  NOT p.pubdelete,
  coalesce(bool_or(to_jsonb(p)->>'pubgencols' = 's'), false)
FROM pg_catalog.pg_publication p
LEFT JOIN pg_catalog.pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid IN (TABLE kin)
WHERE p.pubname !~ $2 AND (
  r.oid IS NOT NULL
  OR p.puballtables AND (SELECT relpersistence = 'p' FROM pg_catalog.pg_class WHERE oid = to_regclass($1))
  OR EXISTS (
    SELECT FROM pg_catalog.pg_publication_tables t
    WHERE t.pubname = p.pubname AND format('%I.%I', t.schemaname, t.tablename) IN (
      SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_catalog.pg_class WHERE oid IN (TABLE kin))))
GROUP BY p.pubname, p.pubinsert, p.pubupdate, p.pubdelete
ORDER BY 1
