-- The statements that make the sequences of table $1's clone $2, in schema $3, look like its own. An identity goes on
-- from the same number. A serial owns a sequence of the same name, though its default still draws from the live one.
SELECT CASE d.deptype
    WHEN 'i' THEN format('SELECT pg_catalog.setval(%L, %s)', clone.name, pg_catalog.pg_sequence_last_value(s.oid))
    ELSE format('CREATE SEQUENCE %s AS %s; ALTER SEQUENCE %1$s OWNED BY %3$s.%4$I', clone.name, q.seqtypid::regtype, $2::text, a.attname) END
FROM pg_catalog.pg_depend d
JOIN pg_catalog.pg_sequence q ON q.seqrelid = d.objid
JOIN pg_catalog.pg_class s ON s.oid = q.seqrelid
JOIN pg_catalog.pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid),
format('%s.%I', $3::text, s.relname) clone (name)
WHERE d.classid = 'pg_catalog.pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = $1
  AND CASE WHEN s.relkind <> 'S' THEN false WHEN d.deptype <> 'i' THEN true WHEN pg_catalog.has_sequence_privilege(s.oid, 'SELECT, USAGE') THEN pg_catalog.pg_sequence_last_value(s.oid) IS NOT NULL END
