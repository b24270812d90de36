-- The statements that take the kept tables $1 out of their publications, and drop their statistics.
SELECT format('ALTER PUBLICATION %I DROP TABLE ONLY %s', p.pubname, r.prrelid::regclass) FROM pg_catalog.pg_publication_rel r JOIN pg_catalog.pg_publication p ON p.oid = r.prpubid
WHERE r.prrelid = ANY ($1) AND pg_has_role(p.pubowner, 'usage')
UNION ALL SELECT format('DROP STATISTICS %s.%I', stxnamespace::regnamespace, stxname) FROM pg_catalog.pg_statistic_ext WHERE stxrelid = ANY ($1)
