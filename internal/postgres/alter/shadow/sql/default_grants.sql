-- The grants that default privileges in schema $2 would have given the new sequences in the work schema $1.
SELECT format('GRANT %s ON SEQUENCE %s.%I TO %s%s', privilege_type, p.defaclnamespace::regnamespace, s.relname,
  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
FROM pg_class s JOIN pg_default_acl p ON p.defaclobjtype = 'S' AND p.defaclnamespace = $2::text::regnamespace AND pg_get_userbyid(p.defaclrole) = current_user, aclexplode(p.defaclacl)
WHERE s.relkind = 'S' AND s.relnamespace = $1::text::regnamespace AND NOT EXISTS (SELECT FROM pg_class WHERE relname = s.relname AND relnamespace = p.defaclnamespace)
