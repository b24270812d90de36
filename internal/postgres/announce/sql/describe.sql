-- Describes the tables whose oids are in $1, partitions aside. $2 says that the caller has just
-- changed them, and adds what can only be known then. It takes no lock that the caller lacks.
SELECT coalesce(jsonb_agg(jsonb_build_object(
  'oid', c.oid::int8, 'schema', n.nspname, 'name', c.relname, 'partitioned', c.relkind = 'p', 'last_column', c.relnatts,
  'key', (
    SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i
    WHERE i.indrelid = c.oid AND i.indimmediate AND i.indisvalid
      AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END),
  'leaves', leaves.described, 'unfit', leaves.unfit,
  'columns', (
    SELECT jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
      'id', a.attnum, 'name', a.attname,
      'not_null', a.attnotnull AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated AND conkey = ARRAY[a.attnum]),
      'type', a.atttypid::int8, 'modifier', a.atttypmod,
      'native', format_type(a.atttypid, a.atttypmod), 'xmin', a.xmin::text, 'has_missing', a.atthasmissing,
      'base', base.oid::int8, 'base_modifier', base.modifier, 'dimensions', base.dimensions, 'delimiter', base.delimiter,
      'formula', (SELECT d.oid::text FROM pg_attrdef d WHERE a.attgenerated <> '' AND (d.adrelid, d.adnum) = (a.attrelid, a.attnum)),
      'labels', inner_types.labels, 'fields', inner_types.fields,
      -- What earlier rows read in a column that was added without a rewrite. Partitions hold it.
      'missing', (
        SELECT array_to_string(m.attmissingval, '') FROM pg_attribute m
        WHERE $2 AND m.attrelid = leaves.oids[1] AND m.attname = a.attname AND m.atthasmissing)
    )) ORDER BY a.attnum)
    FROM pg_attribute a,
    LATERAL (
      WITH RECURSIVE chain (oid, modifier, dimensions, depth) AS (
        SELECT a.atttypid, a.atttypmod, greatest(a.attndims - 1, 0), 0
        UNION ALL
        SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END, CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE modifier END,
          dimensions + CASE t.typtype WHEN 'd' THEN greatest(t.typndims - 1, 0) ELSE 1 END, depth + 1
        FROM chain JOIN pg_type t USING (oid) WHERE t.typtype = 'd' OR t.typoutput = 'array_out'::regproc)
      SELECT chain.*, t.typdelim::text AS delimiter FROM chain JOIN pg_type t USING (oid) ORDER BY depth DESC LIMIT 1) base,
    LATERAL (
      -- The enums and composite types inside the column's type decide how its values print.
      WITH RECURSIVE inside (oid) AS (
        SELECT base.oid WHERE base.oid >= 16384
        UNION
        SELECT next.oid FROM inside JOIN pg_type t USING (oid), LATERAL (
          VALUES (t.typbasetype), (t.typelem)
          UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
          UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) next (oid)
        WHERE next.oid >= 16384)
      SELECT
        (SELECT jsonb_object_agg(e.oid, e.enumlabel) FROM pg_enum e WHERE e.enumtypid = ANY (ARRAY(TABLE inside))) AS labels,
        (SELECT md5(string_agg(concat_ws('.', f.attrelid, f.attnum, f.atttypid), ' ' ORDER BY f.attrelid, f.attnum)) FROM pg_attribute f
         WHERE f.attrelid = ANY (ARRAY(SELECT typrelid FROM pg_type WHERE oid = ANY (ARRAY(TABLE inside)))) AND f.attnum > 0) AS fields) inner_types
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
  'publications', (
    SELECT jsonb_agg(jsonb_build_object(
      'name', p.pubname, 'entry', coalesce(s.oid, r.oid, p.oid)::int8, 'xmin', p.xmin::text, 'listed', r.oid IS NOT NULL,
      'columns', r.prattrs::int2[], 'filter', CASE WHEN s.oid IS NULL THEN md5(r.prqual::text) END, 'via_root', p.pubviaroot,
      'all_operations', p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate,
      'in_part', NOT covered.whole OR parts.narrowed AND NOT p.pubviaroot) ORDER BY p.pubname)
    FROM pg_publication p
    LEFT JOIN pg_publication_rel r ON (r.prpubid, r.prrelid) = (p.oid, c.oid)
    LEFT JOIN pg_publication_namespace s ON (s.pnpubid, s.pnnspid) = (p.oid, c.relnamespace),
    LATERAL (SELECT p.puballtables OR r.oid IS NOT NULL OR s.oid IS NOT NULL AS whole) covered,
    LATERAL (
      SELECT count(*) > 0 AS listed, count(coalesce(l.prattrs::text, l.prqual::text)) > 0 AS narrowed FROM pg_publication_rel l
      WHERE c.relkind = 'p' AND l.prpubid = p.oid AND l.prrelid = ANY (leaves.oids)) parts
    WHERE covered.whole OR parts.listed)
) ORDER BY c.oid), '[]')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
LATERAL (
  -- The relations that hold the rows: the table itself, or its partitions.
  WITH RECURSIVE tree (oid, fresh, attached) AS (
    SELECT c.oid, false, NULL::text
    UNION ALL
    SELECT i.inhrelid, fresh OR age(i.xmin) <= 0, concat_ws(' ', attached, i.xmin) FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid
    WHERE c.relkind = 'p' AND NOT i.inhdetachpending)
  SELECT array_agg(l.oid ORDER BY l.oid) AS oids,
    jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
      'oid', l.oid::int8, 'file', l.relfilenode::int8, 'attached', tree.attached, 'identity', identity.names,
      'empty', CASE WHEN $2 AND tree.fresh THEN pg_relation_size(l.oid) = 0 END)) ORDER BY l.oid) AS described,
    -- Why publishing the table would fail, or would make the application's UPDATEs fail.
    min(CASE
      WHEN l.relkind = 'f' OR l.relpersistence <> 'p' THEN 'unlogged '
      WHEN l.relreplident <> 'f' AND identity.names IS NULL THEN 'keyless '
      WHEN l.relreplident = 'f' AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = l.oid AND attgenerated = 'v' AND NOT attisdropped) THEN 'virtual '
    END || l.oid::regclass::text) AS unfit
  FROM tree JOIN pg_class l USING (oid),
  LATERAL (
    SELECT array_agg(a.attname) AS names FROM pg_index i
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
    WHERE i.indrelid = l.oid AND i.indimmediate AND i.indisvalid
      AND CASE l.relreplident WHEN 'i' THEN i.indisreplident WHEN 'd' THEN i.indisprimary END) identity
  WHERE l.relkind <> 'p') leaves
WHERE c.oid = ANY ($1) AND c.oid >= 16384 AND c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.relpersistence <> 't'
