SELECT attname::text, atttypid, atttypmod, attnotnull,
  attidentity <> '' OR t.typtype = 'd' OR EXISTS (
    SELECT FROM family JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attname) = (family.oid, own.attname)
    WHERE a.attnotnull > own.attnotnull OR EXISTS (
      SELECT FROM pg_catalog.pg_depend d
      WHERE d.refclassid = 'pg_catalog.pg_class'::regclass AND (d.refobjid, d.refobjsubid) = (a.attrelid, a.attnum) AND (
        d.classid = 'pg_catalog.pg_constraint'::regclass
          AND d.objid IN (SELECT oid FROM pg_catalog.pg_constraint WHERE conrelid = a.attrelid AND contype NOT IN ('f', 'n'))
        OR d.classid = d.refclassid
          AND d.objid IN (SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = a.attrelid AND indisunique))))
FROM pg_catalog.pg_attribute own JOIN pg_catalog.pg_type t ON t.oid = atttypid
WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
ORDER BY attnum
