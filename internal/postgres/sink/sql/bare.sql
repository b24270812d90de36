-- Whether users have added nothing to the table $1 but grants on the whole of it.
SELECT c.reloptions IS NULL AND c.reltablespace = 0 AND c.relpersistence = 'p' AND c.relreplident = CASE WHEN i.indrelid IS NULL THEN 'f' ELSE 'd' END::"char"
  AND NOT (c.relrowsecurity OR c.relforcerowsecurity OR c.relhassubclass OR coalesce(i.indisclustered, false))
  AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
  AND NOT EXISTS (SELECT FROM pg_description WHERE objoid = c.oid AND classoid = 'pg_class'::regclass)
  AND NOT EXISTS (SELECT FROM pg_seclabel WHERE objoid = c.oid AND classoid = 'pg_class'::regclass)
  AND NOT EXISTS (
    SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE attrelid = c.oid AND attnum > 0 AND (attacl IS NOT NULL OR attoptions IS NOT NULL OR attstattarget >= 0 OR attcompression <> ''
      OR attstorage <> typstorage OR attcollation <> typcollation))
  AND NOT EXISTS (
    SELECT FROM pg_depend d
    WHERE d.deptype <> 'i' AND (d.refclassid, d.refobjid) IN (('pg_class'::regclass, c.oid), ('pg_type'::regclass, c.reltype))
      AND NOT (d.classid = 'pg_constraint'::regclass AND d.objid IN (SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'n'))))
FROM pg_class c LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisprimary
WHERE c.oid = $1
