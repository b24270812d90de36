-- The statements that put the clone $2 of table $1 into publications like that table's. $3 begins their
-- names, $4 matches those of the copies' publications, $5 is the table's root, and $6 and $7 are its schema
-- and its name. The word between at signs stands for catalog.PublicationDetailsSQL.
SELECT concat(format('CREATE PUBLICATION %I FOR TABLE ONLY %s', concat($3::text, p.oid, '_', $1::oid, '_', $5::oid), $2::text), @DETAILS@,
  format(' WITH (publish = %L, publish_via_partition_root = %s)', concat_ws(',', 'insert', CASE WHEN pubupdate THEN 'update' END, CASE WHEN pubdelete THEN 'delete' END), pubviaroot::text))
FROM pg_catalog.pg_publication p LEFT JOIN pg_catalog.pg_publication_rel r ON (r.prpubid, r.prrelid) = (p.oid, $1)
WHERE pubname !~ $4 AND NOT puballtables AND NOT starts_with(pubname, $3) AND (r.oid IS NOT NULL OR EXISTS (
  SELECT FROM pg_catalog.pg_publication_tables t WHERE t.pubname = p.pubname AND (schemaname, tablename) = ($6, $7)))
