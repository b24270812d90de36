-- The statements that give a new table or view, under the name of $1, the owner and the privileges of $1.
SELECT sql FROM pg_class c, LATERAL (
  -- Default privileges give the new one grants of its own.
  SELECT DISTINCT 1, format('REVOKE ALL ON %s FROM %s', c.oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
  FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclobjtype = 'r' AND pg_get_userbyid(defaclrole) = current_user AND grantee <> defaclrole
  UNION ALL
  SELECT 2, format('ALTER TABLE %s OWNER TO %s', c.oid::regclass, c.relowner::regrole) WHERE pg_get_userbyid(c.relowner) <> current_user
  UNION ALL
  SELECT 3, format('GRANT %s %s ON %s TO %s%s', privilege_type, columns, c.oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
  FROM (SELECT '', c.relacl UNION ALL SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped) lists (columns, acl), aclexplode(acl)
) statement (step, sql)
WHERE c.oid = $1 ORDER BY step
