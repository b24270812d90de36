-- The statements that give the table or sequence $2 the owner and the privileges of $1. $3 are the
-- columns that are gone.
WITH old AS (SELECT * FROM pg_class WHERE oid = $1), new AS (SELECT * FROM pg_class WHERE oid = $2::text::regclass)
SELECT sql FROM (
  SELECT 1, 0, format('ALTER TABLE %s OWNER TO %s', $2::text, old.relowner::regrole) FROM old, new WHERE old.relowner <> new.relowner AND old.relkind <> 'S'
  UNION ALL
  -- Default privileges have given the new one grants of its own.
  SELECT DISTINCT 2, 0, format('REVOKE ALL ON %s FROM %s', $2::text, CASE WHEN grantee = 0 THEN 'PUBLIC' WHEN grantee = new.relowner THEN old.relowner::regrole::text ELSE grantee::regrole::text END)
  FROM old, new, aclexplode(coalesce(new.relacl, acldefault('r', new.relowner))) WHERE old.relacl IS NOT NULL OR new.relacl IS NOT NULL
  UNION ALL
  SELECT 3, n, format('GRANT %s ON %s TO %s%s', privilege, $2::text, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN grantable THEN ' WITH GRANT OPTION' END)
  FROM old, new, aclexplode(coalesce(old.relacl, acldefault(CASE old.relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", old.relowner))) WITH ORDINALITY a (grantor, grantee, privilege, grantable, n)
  WHERE old.relacl IS NOT NULL OR new.relacl IS NOT NULL
  UNION ALL
  SELECT 4, n, format('GRANT %s (%I) ON %s TO %s%s', privilege, attname, $2::text, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN grantable THEN ' WITH GRANT OPTION' END)
  FROM pg_attribute, aclexplode(attacl) WITH ORDINALITY a (grantor, grantee, privilege, grantable, n) WHERE attrelid = $1 AND NOT attisdropped AND attname <> ALL ($3::text[])
) statement (step, n, sql) ORDER BY step, n
