-- The views that read the table $1, and the foreign keys that refer to it from any table but those in $2.
SELECT coalesce(string_agg(what, ', ' ORDER BY what), '') FROM (
  SELECT 'view ' || r.ev_class::regclass
  FROM pg_depend d JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
  WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = $1 AND r.ev_class <> $1
  UNION
  SELECT format('foreign key %I of %s', conname, conrelid::regclass)
  FROM pg_constraint
  WHERE confrelid = $1 AND conrelid <> $1 AND conrelid <> ALL (coalesce($2::oid[], '{}'))
) dependent (what)
