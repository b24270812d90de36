-- Whether DML on the live tables $1 may read or write more than it names. It may change the columns $3 of the rows that
-- it finds, or for NULL any, and so may cascade to the tables $2.
WITH RECURSIVE child (oid) AS (
  SELECT unnest($2::oid[]) UNION SELECT confrelid FROM child JOIN pg_catalog.pg_constraint ON conrelid = child.oid AND contype = 'f')
SELECT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = ANY ($1) AND NOT tgisinternal AND tgenabled <> 'D' AND tgname <> 'instep_capture')
  OR EXISTS (SELECT FROM pg_catalog.pg_rewrite WHERE ev_class = ANY ($1))
  OR EXISTS (SELECT FROM pg_catalog.pg_constraint JOIN pg_catalog.pg_attribute ON attrelid = confrelid AND attnum = ANY (confkey)
    WHERE conrelid IN (TABLE child) AND confrelid = ANY ($1) AND coalesce(attname = ANY ($3::name[]), true))
