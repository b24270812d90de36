-- The functions and procedures that take or return rows of the relations $1, as the fields of routine.
SELECT p.oid, p.oid::regprocedure::text, concat_ws('; ', pg_get_functiondef(p.oid),
  format('ALTER ROUTINE %s OWNER TO %s', p.oid::regprocedure, proowner::regrole),
  format('REVOKE ALL ON ROUTINE %s FROM %s', p.oid::regprocedure, concat_ws(', ', 'PUBLIC', proowner::regrole, (
    SELECT string_agg(DISTINCT grantee::regrole::text, ', ') FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclobjtype = 'f' AND grantee <> 0))),
  (SELECT string_agg(format('GRANT EXECUTE ON ROUTINE %s TO %s%s', p.oid::regprocedure, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
      CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), '; ') FROM aclexplode(coalesce(proacl, acldefault('f', proowner)))),
  format('COMMENT ON ROUTINE %s IS ', p.oid::regprocedure) || quote_literal(obj_description(p.oid, 'pg_proc')))
FROM pg_proc p WHERE p.oid IN (
  SELECT objid FROM pg_class c JOIN pg_type t ON t.oid = c.reltype
  JOIN pg_depend ON classid = 'pg_proc'::regclass AND refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, t.typarray) WHERE c.oid = ANY ($1))
ORDER BY p.oid
