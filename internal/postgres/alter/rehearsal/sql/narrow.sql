-- Notes on what stays narrow when the integer column $2 of table $1 gets the wider type $3, as the fields of Note.
WITH widened AS (
  SELECT a.attrelid, a.attnum, CASE $3::oid WHEN 'int4'::regtype THEN 'int4' ELSE 'int8' END::regtype AS enough
  FROM pg_attribute a WHERE a.attrelid = $1 AND a.attname = $2)
SELECT format('sequence %1$s stays %2$s, and will run out as before; also run ALTER SEQUENCE %1$s AS %3$s', seqrelid::regclass, seqtypid::regtype, enough),
  (SELECT relname::text FROM pg_class WHERE oid = seqrelid), ''
FROM widened a JOIN pg_sequence ON seqtypid NOT IN (enough, 'int8'::regtype)
WHERE seqrelid IN (
  SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid AND (refobjid, refobjsubid) = (a.attrelid, a.attnum) AND deptype = 'a'
  UNION ALL
  SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid WHERE (adrelid, adnum) = (a.attrelid, a.attnum))
UNION ALL
SELECT format('%s.%I refers to it and stays %s, so it cannot refer to a larger value', k.conrelid::regclass, child.attname, child.atttypid::regtype),
  (SELECT relname::text FROM pg_class WHERE oid = k.conrelid), child.attname::text
FROM widened a JOIN pg_constraint k ON k.confrelid = a.attrelid AND k.conparentid = 0 AND a.attnum = ANY (k.confkey)
JOIN pg_attribute child ON (child.attrelid, child.attnum) = (k.conrelid, k.conkey[array_position(k.confkey, a.attnum)])
WHERE child.atttypid NOT IN (enough, 'int8'::regtype)
