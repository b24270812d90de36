-- Whether DML on the live tables $1, which calls functions by the names $2, may read or write more than it names.
SELECT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = ANY ($1) AND NOT tgisinternal AND tgenabled <> 'D' AND tgname <> 'instep_capture')
  OR EXISTS (SELECT FROM pg_catalog.pg_rewrite WHERE ev_class = ANY ($1))
  OR EXISTS (SELECT FROM pg_catalog.pg_proc JOIN pg_catalog.pg_language l ON l.oid = prolang
    WHERE proname = ANY ($2::name[]) AND provolatile <> 'i' AND lanname NOT IN ('c', 'internal') AND pronamespace <> 'pg_catalog'::regnamespace)
