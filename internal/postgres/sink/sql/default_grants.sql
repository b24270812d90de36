-- The statements that give the table $1 what it would have got by being created in its schema.
SELECT format('GRANT %s ON %s TO %s%s', privilege_type, c.oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
  CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
FROM pg_class c JOIN pg_default_acl ON (defaclrole, defaclnamespace, defaclobjtype) = (c.relowner, c.relnamespace, 'r'), aclexplode(defaclacl)
WHERE c.oid = $1
