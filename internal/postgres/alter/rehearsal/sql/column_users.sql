-- The views, rules, functions, publications and other tables' policies that use column $2 of the tables $1, as the fields of columnUser.
-- The objects $3 are left out.
SELECT user_oid, pg_describe_object(CASE WHEN r.rulename = '_RETURN' THEN 'pg_catalog.pg_class'::regclass ELSE d.classid END, user_oid, 0)
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_depend d ON d.refclassid = 'pg_catalog.pg_class'::regclass AND (d.refobjid, d.refobjsubid) = (a.attrelid, a.attnum)
LEFT JOIN pg_catalog.pg_rewrite r ON d.classid = 'pg_catalog.pg_rewrite'::regclass AND r.oid = d.objid,
  LATERAL (SELECT CASE WHEN r.rulename = '_RETURN' THEN r.ev_class ELSE d.objid END) u (user_oid)
WHERE a.attrelid = ANY ($1) AND a.attname = $2 AND d.deptype = 'n' AND user_oid <> ALL ($3::oid[])
  AND (d.classid IN ('pg_catalog.pg_rewrite'::regclass, 'pg_catalog.pg_proc'::regclass, 'pg_catalog.pg_publication_rel'::regclass)
    OR d.classid = 'pg_catalog.pg_policy'::regclass AND EXISTS (SELECT FROM pg_catalog.pg_policy p JOIN pg_catalog.pg_class c ON c.oid = polrelid
      WHERE p.oid = d.objid AND c.oid <> ALL ($1 || $3) AND NOT starts_with(relnamespace::regnamespace::text, 'instep_work_')))
