-- The tables $1, of which the first $2 are altered. An index stands for its table. With $3, the tables that refer to an
-- altered one are altered too. One is large above $4 bytes. Those that this transaction has made are left out.
WITH RECURSIVE named AS (
  SELECT coalesce((SELECT indrelid FROM pg_catalog.pg_index WHERE indexrelid = to_regclass(name)), to_regclass(name)) AS oid, place <= $2 AS altered
  FROM unnest($1::text[]) WITH ORDINALITY given (name, place)),
wanted AS (
  TABLE named
  UNION SELECT conrelid, true FROM named JOIN pg_catalog.pg_constraint ON confrelid = named.oid WHERE $3 AND altered),
tree AS (
  SELECT oid AS root, oid, altered FROM wanted
  UNION SELECT root, inhrelid, altered FROM tree JOIN pg_catalog.pg_inherits ON inhparent = tree.oid)
SELECT format('%s.%I', c.relnamespace::regnamespace, c.relname), sum(pg_total_relation_size(tree.oid)) > $4, altered
FROM tree JOIN pg_catalog.pg_class c ON c.oid = root
WHERE c.relkind IN ('r', 'p', 'm') AND c.relpersistence <> 't' AND (SELECT age(xmin) > 0 FROM pg_catalog.pg_type WHERE oid = c.reltype)
GROUP BY 1, 3
