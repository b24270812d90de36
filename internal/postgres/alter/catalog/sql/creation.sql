-- The statements that make table $1 again under its own name, with its columns and the sequences of its serials,
-- but without what definition.sql has. Unlike LIKE they need no original. A dropped column leaves its gap in the
-- numbers, unless $2 has it as the table's oid, a dot and the number.
WITH t AS (SELECT c.*, c.oid::regclass AS name FROM pg_class c WHERE oid = $1),
a AS (
  SELECT a.*, y.typcollation, y.typstorage FROM pg_attribute a LEFT JOIN pg_type y ON y.oid = atttypid
  WHERE attrelid = $1 AND attnum > 0 AND attrelid || '.' || attnum <> ALL ($2::text[])),
serial AS (
  SELECT seqrelid::regclass AS name, seqtypid::regtype AS type, a.attname FROM pg_depend d JOIN pg_sequence ON seqrelid = d.objid JOIN a ON a.attnum = d.refobjsubid
  WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = $1 AND d.deptype = 'a')
SELECT sql FROM (
  SELECT 1, format('CREATE SEQUENCE %s AS %s', name, type) FROM serial
  UNION ALL
  SELECT 2, concat(format('CREATE %sTABLE %s (%s)', CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END, name, (
      SELECT string_agg(CASE WHEN attisdropped THEN format('instep_gap_%s bool', attnum) ELSE concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
          CASE attcompression WHEN 'p' THEN 'COMPRESSION pglz' WHEN 'l' THEN 'COMPRESSION lz4' END,
          CASE WHEN attcollation <> typcollation THEN 'COLLATE ' || attcollation::regcollation END,
          CASE attgenerated WHEN '' THEN 'DEFAULT (' ELSE 'GENERATED ALWAYS AS (' END || pg_get_expr(adbin, adrelid) ||
            CASE attgenerated WHEN '' THEN ')' WHEN 's' THEN ') STORED' ELSE ') VIRTUAL' END,
          'CONSTRAINT ' || quote_ident(k.conname), CASE WHEN attnotnull THEN 'NOT NULL' END, CASE WHEN k.connoinherit THEN 'NO INHERIT' END) END,
        ', ' ORDER BY attnum)
      FROM a LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
      LEFT JOIN pg_constraint k ON k.conrelid = attrelid AND k.contype = 'n' AND k.conkey[1] = attnum)),
    ' PARTITION BY ' || pg_get_partkeydef(oid),
    (SELECT ' USING ' || quote_ident(amname) FROM pg_am WHERE oid = t.relam),
    ' WITH (' || nullif(array_to_string(reloptions || ARRAY(SELECT 'toast.' || unnest(reloptions) FROM pg_class WHERE oid = t.reltoastrelid), ', '), '') || ')',
    (SELECT ' TABLESPACE ' || quote_ident(spcname) FROM pg_tablespace WHERE oid = t.reltablespace))
  FROM t
  UNION ALL
  SELECT 3, format('ALTER TABLE %s DROP instep_gap_%s', name, attnum) FROM t, a WHERE attisdropped
  UNION ALL
  SELECT 3, format('ALTER SEQUENCE %s OWNED BY %s.%I', serial.name, t.name, attname) FROM t, serial
  UNION ALL
  SELECT 3, format('ALTER TABLE ONLY %s ALTER %I SET STORAGE %s', name, attname,
    CASE attstorage WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' ELSE 'EXTENDED' END)
  FROM t, a WHERE attstorage <> typstorage
  UNION ALL
  SELECT 3, format('COMMENT ON COLUMN %s.%I IS ', name, attname) || quote_literal(col_description(attrelid, attnum)) FROM t, a WHERE NOT attisdropped
  UNION ALL
  SELECT 3, format('COMMENT ON TABLE %s IS ', name) || quote_literal(obj_description(oid, 'pg_class')) FROM t
  UNION ALL
  SELECT 4, format('ALTER TABLE %s ATTACH PARTITION %s %s', inhparent::regclass, name, pg_get_expr(relpartbound, oid))
  FROM t JOIN pg_inherits ON inhrelid = oid
) statement (step, sql) WHERE sql IS NOT NULL ORDER BY step
