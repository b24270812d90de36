-- The tables that refer to table $1, directly or through others.
WITH RECURSIVE child (oid) AS (SELECT $1::oid UNION SELECT conrelid FROM child JOIN pg_catalog.pg_constraint ON confrelid = child.oid)
SELECT array_agg(oid) FROM child
