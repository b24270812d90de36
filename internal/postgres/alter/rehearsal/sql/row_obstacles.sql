-- Why the view $1 over the clones $2 does not give what an UPDATE ($3) of the columns $4, or a DELETE, makes of each row alone.
-- $5 is the live table. With $6 its triggers do not count. The objects $7 have been dropped.
SELECT CASE WHEN p.oid IS NOT NULL THEN format('its operator calls %s, which may read other rows', p.oid::regprocedure)
  WHEN d.refobjsubid < 0 THEN 'it reads a system column' ELSE format('it reads %s', c.relname) END
FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_depend d ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND d.objid = r.oid AND d.deptype = 'n'
LEFT JOIN pg_catalog.pg_operator o ON d.refclassid = 'pg_catalog.pg_operator'::regclass AND o.oid = d.refobjid
LEFT JOIN pg_catalog.pg_proc p ON p.oid = o.oprcode::oid
LEFT JOIN pg_catalog.pg_language l ON l.oid = p.prolang
LEFT JOIN pg_catalog.pg_class c ON d.refclassid = 'pg_catalog.pg_class'::regclass AND c.oid = d.refobjid
WHERE r.ev_class = $1::text::regclass AND (p.provolatile <> 'i' AND l.lanname NOT IN ('c', 'internal') AND p.pronamespace <> 'pg_catalog'::regnamespace
  OR d.refobjsubid < 0 OR c.oid NOT IN (r.ev_class, ($2::oid[])[1]) AND c.relkind NOT IN ('S', 'c'))
UNION ALL
SELECT format('it fires trigger %I; if that need not fire, DISABLE TRIGGER before it and ENABLE TRIGGER after it', tgname) FROM pg_catalog.pg_trigger
WHERE tgrelid = ANY ($2) AND NOT tgisinternal AND NOT $6 AND tgtype & CASE WHEN $3 THEN 16 ELSE 8 END <> 0
  AND (tgenabled = 'A' OR tgenabled::text = CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)
  AND (NOT $3 OR cardinality(tgattr::int2[]) = 0 OR EXISTS (
    SELECT FROM pg_catalog.pg_attribute WHERE attrelid = tgrelid AND attnum = ANY (tgattr::int2[]) AND (attname = ANY ($4::name[]) OR attgenerated <> '')))
UNION ALL
SELECT format('foreign key %I refers to what it changes', conname) FROM pg_catalog.pg_constraint
WHERE contype = 'f' AND confrelid = ANY ($2) AND NOT $6 AND (NOT $3 OR EXISTS (
  SELECT FROM pg_catalog.pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey) AND (attname = ANY ($4) OR attgenerated <> '')))
UNION ALL
SELECT format('foreign key %I checks the rows that it changes, and no others', conname) FROM pg_catalog.pg_constraint
WHERE contype = 'f' AND conrelid = ANY ($2) AND NOT convalidated AND NOT $6 AND EXISTS (
  SELECT FROM pg_catalog.pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) AND attname = ANY ($4))
UNION ALL
SELECT format('rule %I rewrites it', rulename) FROM pg_catalog.pg_rewrite
WHERE (ev_class = $5 AND oid <> ALL ($7::oid[]) OR ev_class = ANY ($2)) AND ev_enabled <> 'D' AND NOT $6 AND ev_type::text = CASE WHEN $3 THEN '2' ELSE '4' END
UNION ALL
SELECT 'row-level security applies to it' WHERE row_security_active(($2::oid[])[1])
