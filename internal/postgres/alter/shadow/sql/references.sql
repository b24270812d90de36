-- The statements that point at the relations $1, by their names, the rules and the policies that read or write them, and
-- that give them their own rules. Then the relation that each is on.
SELECT concat_ws('; ', 'CREATE OR REPLACE' || rtrim(substr(pg_get_ruledef(r.oid), length('CREATE ')), ';'),
    format('ALTER TABLE %s ', ev_class::regclass) || CASE ev_enabled WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA' END
      || format(' RULE %I', rulename),
    format('COMMENT ON RULE %I ON %s IS ', rulename, ev_class::regclass) || quote_literal(obj_description(r.oid, 'pg_rewrite'))),
  ev_class::regclass::text
FROM pg_rewrite r WHERE rulename <> '_RETURN' AND r.oid IN (
  SELECT objid FROM pg_depend WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = ANY ($1))
UNION ALL
SELECT concat(format('ALTER POLICY %I ON %s', polname, polrelid::regclass),
    ' USING (' || pg_get_expr(polqual, polrelid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
  polrelid::regclass::text
FROM pg_policy p WHERE polrelid <> ALL ($1) AND p.oid IN (
  SELECT objid FROM pg_depend WHERE classid = 'pg_policy'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = ANY ($1))
