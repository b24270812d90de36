-- The columns of table $1, in order, as the fields of Column.
SELECT attnum, attname::text, format_type(atttypid, atttypmod), atttypid, atttypmod, attnotnull, attgenerated <> '',
  atthasdef OR attidentity <> '' OR t.typdefault IS NOT NULL,
  CASE WHEN attgenerated = '' THEN coalesce(pg_get_expr(d.adbin, attrelid), pg_get_expr(t.typdefaultbin, 0), '') ELSE '' END,
  attidentity <> '',
  CASE attcollation WHEN 0 THEN '' ELSE attcollation::regcollation::text END,
  coalesce(limited.name, ''), coalesce(limited.modifier, -1)
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
LEFT JOIN LATERAL (
  WITH RECURSIVE base (oid, modifier, is_array) AS (
    SELECT atttypid, atttypmod, false
    UNION ALL
    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod), is_array OR typtype <> 'd'
    FROM base JOIN pg_type USING (oid) WHERE typtype = 'd' OR typelem <> 0 AND typlen = -1)
  SELECT format('pg_catalog."%s"%s', typname, CASE WHEN is_array THEN '[]' END), CASE WHEN is_array THEN -1 ELSE modifier END
  FROM base JOIN pg_type USING (oid) WHERE modifier >= 0 AND oid = ANY ('{varchar,bpchar,pg_catalog.bit,varbit}'::regtype[])
) limited (name, modifier) ON true
WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum
