-- The statements that give a table which LIKE has made the rest of relation $1's definition. $2, if
-- not null, is what each schema's oid is appended to in order to name the schema of its clones.
WITH named AS NOT MATERIALIZED (
  SELECT c.*, format('%I.%I', n.nspname, c.relname) AS was, s.schema, format('%s.%I', s.schema, c.relname) AS name
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, coalesce($2::text || n.oid, quote_ident(n.nspname)) s (schema)),
t AS (SELECT * FROM named WHERE oid = $1)
SELECT kind, name, relation, coalesce(make, '') AS make, coalesce(unmake, '') AS unmake, valid, oid::int8 FROM (
  SELECT 1 AS step, 'check' AS kind, k.conname::text AS name, t.name AS relation, k.oid, k.convalidated AS valid,
    format('ALTER TABLE %s ADD CONSTRAINT %I %s', t.name, k.conname, pg_get_constraintdef(k.oid)) AS make,
    format('ALTER TABLE %s DROP CONSTRAINT %I', t.name, k.conname) AS unmake
  FROM t JOIN pg_constraint k ON k.conrelid = t.oid WHERE k.contype = 'c' AND (k.coninhcount = 0 OR NOT $3)
  UNION ALL
  SELECT 2, 'index', x.relname, t.name, x.oid, true,
    concat_ws('; ',
      format('SET LOCAL default_tablespace = %L', coalesce((SELECT spcname FROM pg_tablespace WHERE oid = x.reltablespace), '')),
      CASE WHEN k.oid IS NULL THEN replace(replace(pg_get_indexdef(x.oid), ' ON ONLY ' || t.was || ' ', ' ON ONLY ' || t.name || ' '), ' ON ' || t.was || ' ', ' ON ' || t.name || ' ')
        ELSE format('ALTER TABLE ONLY %s ADD CONSTRAINT %I %s', t.name, k.conname, pg_get_constraintdef(k.oid)) END,
      CASE WHEN k.oid IS NOT NULL AND x.relkind = 'i' THEN 'ALTER INDEX ' || x.name || ' SET (' || array_to_string(x.reloptions, ', ') || ')' END,
      (SELECT format('ALTER INDEX %s ATTACH PARTITION %s', p.name, x.name) FROM pg_inherits h JOIN named p ON p.oid = h.inhparent WHERE h.inhrelid = x.oid AND $3),
      (SELECT string_agg(format('ALTER INDEX %s ALTER %s SET STATISTICS %s', x.name, attnum, attstattarget), '; ') FROM pg_attribute WHERE attrelid = x.oid AND attstattarget >= 0),
      CASE WHEN i.indisclustered THEN format('ALTER TABLE %s CLUSTER ON %I', t.name, x.relname) END,
      'COMMENT ON INDEX ' || x.name || ' IS ' || quote_literal(obj_description(x.oid, 'pg_class')),
      format('COMMENT ON CONSTRAINT %I ON %s IS ', x.relname, t.name) || quote_literal(obj_description(k.oid, 'pg_constraint'))),
    CASE WHEN x.relispartition THEN NULL WHEN k.oid IS NULL THEN 'DROP INDEX ' || x.name ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', t.name, k.conname) END
  FROM t JOIN pg_index i ON i.indrelid = t.oid JOIN named x ON x.oid = i.indexrelid
  LEFT JOIN pg_constraint k ON k.conindid = x.oid AND k.conrelid = t.oid AND k.contype IN ('p', 'u', 'x')
  WHERE i.indisvalid OR x.relkind = 'I'
  UNION ALL
  SELECT 3, 'late', 'replica identity', t.name, t.oid, true, format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', t.name,
    CASE t.relreplident WHEN 'f' THEN 'FULL' ELSE coalesce('USING INDEX ' || (
      SELECT quote_ident(relname) FROM pg_index JOIN pg_class x ON x.oid = indexrelid WHERE indrelid = t.oid AND indisreplident), 'NOTHING') END), NULL
  FROM t WHERE t.relreplident <> 'd' AND t.relkind IN ('r', 'p')
  UNION ALL
  SELECT 4, 'foreign key', k.conname, child.name, k.oid, k.convalidated,
    format('ALTER TABLE %s ADD CONSTRAINT %I %s', child.name, k.conname, replace(pg_get_constraintdef(k.oid), ' REFERENCES ' || parent.was || '(', ' REFERENCES ' || parent.name || '(')),
    format('ALTER TABLE %s DROP CONSTRAINT %I', child.name, k.conname)
  FROM pg_constraint k JOIN named child ON child.oid = k.conrelid JOIN named parent ON parent.oid = k.confrelid
  WHERE k.contype = 'f' AND k.conparentid = 0 AND $1 IN (k.conrelid, k.confrelid)
  UNION ALL
  SELECT 5, CASE k.contype WHEN 'f' THEN 'foreign key comment' ELSE 'late' END, k.conname, child.name, k.oid, true,
    format('COMMENT ON CONSTRAINT %I ON %s IS %L', k.conname, child.name, obj_description(k.oid, 'pg_constraint')), NULL
  FROM pg_constraint k JOIN named child ON child.oid = k.conrelid
  WHERE k.contype IN ('f', 'c', 'n') AND $1 IN (k.conrelid, k.confrelid) AND obj_description(k.oid, 'pg_constraint') IS NOT NULL
  UNION ALL
  SELECT 6, 'late', g.tgname, t.name, g.oid, true,
    concat_ws('; ',
      CASE WHEN g.tgparentid = 0 OR NOT $3 THEN replace(pg_get_triggerdef(g.oid), ' ON ' || t.was || ' ', ' ON ' || t.name || ' ') END,
      format('ALTER TABLE ONLY %s ', t.name) || CASE g.tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA' END || format(' TRIGGER %I', g.tgname),
      format('COMMENT ON TRIGGER %I ON %s IS ', g.tgname, t.name) || quote_literal(obj_description(g.oid, 'pg_trigger'))),
    CASE WHEN g.tgparentid = 0 THEN format('DROP TRIGGER %I ON %s', g.tgname, t.name) END
  FROM t JOIN pg_trigger g ON g.tgrelid = t.oid WHERE NOT g.tgisinternal AND g.tgname <> 'instep_capture'
  UNION ALL
  SELECT 7, 'late', p.polname, t.name, p.oid, true,
    concat(format('CREATE POLICY %I ON %s AS %s FOR %s TO %s', p.polname, t.name, CASE WHEN p.polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
        CASE p.polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
        (SELECT string_agg(CASE r WHEN 0 THEN 'PUBLIC' ELSE r::regrole::text END, ', ') FROM unnest(p.polroles) r)),
      ' USING (' || pg_get_expr(p.polqual, t.oid) || ')', ' WITH CHECK (' || pg_get_expr(p.polwithcheck, t.oid) || ')',
      format('; COMMENT ON POLICY %I ON %s IS ', p.polname, t.name) || quote_literal(obj_description(p.oid, 'pg_policy'))),
    format('DROP POLICY %I ON %s', p.polname, t.name)
  FROM t JOIN pg_policy p ON p.polrelid = t.oid
  UNION ALL
  SELECT 8, 'late', 'row security', t.name, t.oid, true,
    format('ALTER TABLE %s %s ROW LEVEL SECURITY, %s ROW LEVEL SECURITY', t.name, CASE WHEN t.relrowsecurity THEN 'ENABLE' ELSE 'DISABLE' END, CASE WHEN t.relforcerowsecurity THEN 'FORCE' ELSE 'NO FORCE' END),
    format('ALTER TABLE %s DISABLE ROW LEVEL SECURITY, NO FORCE ROW LEVEL SECURITY', t.name)
  FROM t WHERE t.relrowsecurity OR t.relforcerowsecurity
  UNION ALL
  SELECT 9, 'late', e.stxname, t.name, e.oid, true,
    concat_ws('; ',
      format('CREATE STATISTICS %s.%I %s', s.schema, e.stxname,
        replace(substr(pg_get_statisticsobjdef(e.oid), length(format('CREATE STATISTICS %I.%I ', n.nspname, e.stxname))), ' FROM ' || t.was, ' FROM ' || t.name)),
      CASE WHEN current_setting('is_superuser')::bool THEN format('ALTER STATISTICS %s.%I OWNER TO %s', s.schema, e.stxname, e.stxowner::regrole) END,
      CASE WHEN e.stxstattarget >= 0 THEN format('ALTER STATISTICS %s.%I SET STATISTICS %s', s.schema, e.stxname, e.stxstattarget) END,
      format('COMMENT ON STATISTICS %s.%I IS ', s.schema, e.stxname) || quote_literal(obj_description(e.oid, 'pg_statistic_ext'))),
    format('DROP STATISTICS %s.%I', s.schema, e.stxname)
  FROM t JOIN pg_statistic_ext e ON e.stxrelid = t.oid JOIN pg_namespace n ON n.oid = e.stxnamespace, coalesce($2::text || n.oid, quote_ident(n.nspname)) s (schema)
  UNION ALL
  SELECT 0, 'column', a.attname, t.name, a.attnum::int::oid, true,
    concat_ws('; ',
      CASE WHEN a.attstattarget >= 0 THEN format('ALTER TABLE ONLY %s ALTER %I SET STATISTICS %s', t.name, a.attname, a.attstattarget) END,
      format('ALTER TABLE ONLY %s ALTER %I SET (', t.name, a.attname) || array_to_string(a.attoptions, ', ') || ')',
      (SELECT format('ALTER TABLE %s ALTER %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %s)', t.name, a.attname,
          CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, q.name, seqstart, seqincrement, seqmin, seqmax, seqcache, CASE WHEN seqcycle THEN 'CYCLE' ELSE 'NO CYCLE' END)
          || coalesce('; COMMENT ON SEQUENCE ' || q.name || ' IS ' || quote_literal(obj_description(q.oid, 'pg_class')), '')
        FROM pg_depend d JOIN named q ON q.oid = d.objid JOIN pg_sequence ON seqrelid = q.oid
        WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND (d.refobjid, d.refobjsubid) = (t.oid, a.attnum) AND d.deptype = 'i')), NULL
  FROM t JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
) item WHERE make <> '' ORDER BY step, oid
