-- What keeps the tables $1, a table with its partitions and materialized views, from being replaced by a shadow. $2 are the objects that
-- the script has dropped, and $3 matches the names of the copies' publications.
WITH own AS (SELECT * FROM pg_class WHERE oid = ANY ($1)),
-- The functions over their rows, which the swap makes again.
routine AS (
  SELECT * FROM pg_proc WHERE prokind IN ('f', 'p') AND prosqlbody IS NULL AND oid <> ALL ($2) AND oid IN (
    SELECT objid FROM own JOIN pg_type t ON t.oid = own.reltype
    JOIN pg_depend ON classid = 'pg_proc'::regclass AND refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, t.typarray)))
SELECT 'it is not a table, or has a foreign partition' FROM own WHERE relkind NOT IN ('r', 'p') AND (relkind <> 'm' OR oid = $1[1])
UNION ALL SELECT 'it is a partition; alter the partitioned table' FROM own WHERE oid = $1[1] AND relispartition
UNION ALL SELECT 'it takes part in inheritance' FROM own JOIN pg_inherits ON own.oid IN (inhrelid, inhparent) WHERE relkind = 'r' AND NOT relispartition
UNION ALL SELECT 'it is a typed table' FROM own WHERE reloftype <> 0
UNION ALL SELECT 'row-level security is forced on it, and the role lacks BYPASSRLS' FROM own WHERE row_security_active(oid)
UNION ALL SELECT format('it belongs to %s', pg_describe_object(refclassid, refobjid, 0)) FROM own JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = own.oid AND deptype = 'e'
UNION ALL SELECT format('%s has granted privileges on it, which only its owner''s grants could replace', a.grantor::regrole) FROM own, aclexplode(relacl) a WHERE a.grantor <> relowner
UNION ALL SELECT 'it has a security label' FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = ANY ($1)
UNION ALL SELECT format('its NOT NULL constraint %I is not validated', conname) FROM pg_constraint WHERE conrelid = ANY ($1) AND contype = 'n' AND NOT convalidated
UNION ALL SELECT format('the role does not own %s, which the swap must alter', what) FROM (
    SELECT 'publication ' || quote_ident(pubname), pubowner FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid WHERE prrelid = ANY ($1) AND pubname !~ $3
    UNION SELECT c.oid::regclass::text, relowner FROM pg_class c WHERE c.oid = ANY ($1) OR c.oid <> ALL ($2) AND c.oid IN (
      SELECT conrelid FROM pg_constraint WHERE confrelid = ANY ($1)
      UNION SELECT ev_class FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ($1)
      UNION SELECT polrelid FROM pg_policy p JOIN pg_depend ON classid = 'pg_policy'::regclass AND objid = p.oid WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ($1))
    UNION SELECT 'function ' || oid::regprocedure, proowner FROM routine
  ) needed (what, owner) WHERE NOT pg_has_role(owner, 'usage')
UNION ALL SELECT format('%s is partitioned and has foreign key %I, which Postgres before 18 cannot validate online', conrelid::regclass, conname)
  FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
  WHERE contype = 'f' AND relkind = 'p' AND (conrelid = ANY ($1) OR confrelid = ANY ($1)) AND current_setting('server_version_num')::int < 180000
UNION ALL SELECT format('%s depends on it, and cannot be pointed at another table', pg_describe_object(
    CASE WHEN r.rulename = '_RETURN' THEN 'pg_class'::regclass ELSE d.classid END, CASE WHEN r.rulename = '_RETURN' THEN r.ev_class ELSE d.objid END, d.objsubid))
  FROM own JOIN pg_type t ON t.oid = own.reltype
  JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = own.oid OR d.refclassid = 'pg_type'::regclass AND d.refobjid IN (t.oid, t.typarray)
    OR d.refclassid = 'pg_proc'::regclass AND d.refobjid IN (SELECT oid FROM routine)
  LEFT JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid LEFT JOIN pg_class v ON v.oid = r.ev_class
  WHERE d.deptype <> 'i' AND d.objid <> ALL ($2) AND coalesce(r.ev_class <> ALL ($2), true) 
  AND NOT (d.classid = 'pg_proc'::regclass AND d.objid IN (SELECT oid FROM routine))
  AND NOT (d.refclassid = 'pg_proc'::regclass AND coalesce(v.relkind = 'v' AND r.rulename = '_RETURN', false))
  AND NOT (d.refclassid = 'pg_class'::regclass AND CASE d.classid
    WHEN 'pg_rewrite'::regclass THEN true
    WHEN 'pg_policy'::regclass THEN true
    WHEN 'pg_trigger'::regclass THEN (SELECT tgisinternal OR tgrelid = ANY ($1) FROM pg_trigger WHERE oid = d.objid)
    WHEN 'pg_constraint'::regclass THEN (SELECT contype = 'f' OR conrelid = ANY ($1) FROM pg_constraint WHERE oid = d.objid)
    WHEN 'pg_attrdef'::regclass THEN d.refobjsubid > 0
    ELSE d.classid IN ('pg_class'::regclass, 'pg_statistic_ext'::regclass, 'pg_publication_rel'::regclass) END)
UNION ALL SELECT format('function %s over its rows belongs to an extension', oid::regprocedure) FROM routine
  WHERE EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = routine.oid AND deptype = 'e')
