-- What users have built on some columns of the table $1, in an order in which it can be made: the views
-- that use any of $2, and all else that would go with any of $3. $4 is the name of our own key.
WITH RECURSIVE views (oid, depth) AS (
  SELECT r.ev_class, 1 FROM pg_depend d JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
  WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = $1 AND d.refobjsubid = ANY ($2::int2[]) AND r.rulename = '_RETURN'
  UNION
  SELECT r.ev_class, depth + 1 FROM views v
  JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = v.oid
  JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN' AND r.ev_class <> v.oid
  WHERE depth < 100 -- views can form a cycle
), users AS (
  SELECT DISTINCT classid, objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1 AND refobjsubid = ANY ($3::int2[])
), constraints AS (
  -- One that has only an expression of the column depends on it through its index.
  SELECT * FROM pg_constraint k WHERE contype IN ('c', 'f', 'p', 'u', 'x') AND (conrelid, conname::text) <> ($1, $4::text)
    AND (('pg_constraint'::regclass::oid, k.oid) IN (TABLE users) OR contype = 'x' AND ('pg_class'::regclass::oid, conindid) IN (TABLE users))
)
SELECT what, view, remove, array_remove(make, NULL), array_remove(finish, NULL) FROM (
  SELECT 1, 'index ' || indexrelid::regclass, 0::oid, '', ARRAY[
      format('SET LOCAL default_tablespace = %L', coalesce((SELECT spcname FROM pg_tablespace WHERE oid = c.reltablespace), '')), pg_get_indexdef(indexrelid), 'RESET default_tablespace',
      'COMMENT ON INDEX ' || indexrelid::regclass || ' IS ' || quote_literal(obj_description(indexrelid, 'pg_class'))], '{}'::text[]
  FROM pg_index JOIN pg_class c ON c.oid = indexrelid
  WHERE ('pg_class'::regclass::oid, indexrelid) IN (TABLE users) AND indexrelid NOT IN (SELECT conindid FROM pg_constraint WHERE conrelid = $1 AND contype <> 'f')
  UNION ALL
  SELECT CASE contype WHEN 'f' THEN 3 ELSE 2 END, format('constraint %I', conname), 0, format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
    ARRAY[format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))], '{}'
  FROM constraints
  UNION ALL
  SELECT 4, format('statistics %I', stxname), 0, '', ARRAY[pg_get_statisticsobjdef(oid)], '{}'
  FROM pg_statistic_ext WHERE ('pg_statistic_ext'::regclass::oid, oid) IN (TABLE users)
  UNION ALL
  SELECT 5, format('the grants, default and comment of column %I', attname), 0, '', ARRAY[
      format('COMMENT ON COLUMN %s.%I IS ', attrelid::regclass, attname) || quote_literal(col_description(attrelid, attnum)),
      (SELECT format('ALTER TABLE %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname, pg_get_expr(adbin, adrelid)) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum))]
    || ARRAY(
      SELECT format('GRANT %s (%I) ON %s TO %s%s', privilege_type, attname, attrelid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) FROM aclexplode(attacl)), '{}'
  FROM pg_attribute WHERE attrelid = $1 AND attnum = ANY ($3::int2[])
  UNION ALL
  -- A materialized view is filled once it has its owner again, so that its query runs as that role.
  SELECT 5 + depth, lower(kind) || ' ' || name, c.oid, format('DROP %s %s', kind, name),
    ARRAY[format('CREATE %s %s %s AS %s%s', kind, name, 'WITH (' || array_to_string(c.reloptions, ', ') || ')', rtrim(pg_get_viewdef(c.oid), ';'),
        CASE c.relkind WHEN 'm' THEN ' WITH NO DATA' END),
      format('COMMENT ON %s %s IS ', kind, name) || quote_literal(obj_description(c.oid, 'pg_class'))]
    || ARRAY(SELECT format('COMMENT ON COLUMN %s.%I IS ', name, attname) || quote_literal(col_description(attrelid, attnum)) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)
    || ARRAY(SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, pg_get_expr(adbin, adrelid))
         FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = c.oid)
    || ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid)
    || ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid)
    || ARRAY(SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN'),
    ARRAY[CASE WHEN c.relkind = 'm' AND c.relispopulated THEN 'REFRESH MATERIALIZED VIEW ' || name END]
  FROM (SELECT oid, max(depth) AS depth FROM views GROUP BY oid) v JOIN pg_class c USING (oid),
    LATERAL (SELECT CASE c.relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind, c.oid::regclass::text AS name) words
) attachment (step, what, view, remove, make, finish)
ORDER BY step, what
