-- What must be done before the table $1 is set aside in the schema $2. Its foreign keys would get in the way of
-- their parents' changes, and an earlier table may have brought an index or a sequence of the same name.
SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname)
FROM pg_constraint
WHERE conrelid = $1 AND contype = 'f' AND conparentid = 0
UNION ALL
SELECT format('ALTER %s %s RENAME TO %I', CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'INDEX' END, c.oid::regclass, 'instep_dropped_' || c.oid)
FROM pg_class c
WHERE (c.oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = $1)
    OR relkind = 'S' AND c.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = $1))
  AND to_regclass(format('%I.%I', $2::text, relname)) IS NOT NULL
