-- The materialized views that read the tables $1 directly or through one another, innermost first, as the fields of
-- materializedView. The relations $2 are left out.
WITH RECURSIVE over (oid, depth) AS (
  SELECT unnest($1::oid[]), 0
  UNION SELECT m.oid, depth + 1 FROM over JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = over.oid
  JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
  JOIN pg_class m ON m.oid = r.ev_class AND m.relkind = 'm' WHERE m.oid <> over.oid AND m.oid <> ALL ($2))
SELECT m.oid, m.relname::text, m.oid::regclass::text,
  EXISTS (SELECT FROM pg_class t JOIN pg_roles o ON o.oid = m.relowner
    WHERE t.oid = ANY ($1) AND t.relrowsecurity AND NOT o.rolsuper AND NOT o.rolbypassrls AND (t.relforcerowsecurity OR t.relowner <> o.oid))
FROM over JOIN pg_class m USING (oid) WHERE depth > 0 GROUP BY m.oid, m.relname, m.relowner ORDER BY max(depth), m.oid
