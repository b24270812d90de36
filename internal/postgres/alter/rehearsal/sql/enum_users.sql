-- The tables with a column of the enum $1, or of an array or a domain over it, outside the schemas that begin
-- with $2.
WITH RECURSIVE holder (oid) AS (
  SELECT to_regtype($1)::oid UNION SELECT t.oid FROM holder h JOIN pg_catalog.pg_type t ON h.oid IN (t.typelem, t.typbasetype))
SELECT DISTINCT nspname::text, relname::text FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class c ON c.oid = attrelid JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
WHERE atttypid IN (TABLE holder) AND relkind IN ('r', 'p') AND NOT relispartition AND NOT starts_with(nspname, $2) ORDER BY 1, 2
