SELECT atttypid, atttypmod,
  CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END,
  relfilenode <> c.oid AND (atthasdef OR attidentity <> ''),
  typtype = 'd',
  coalesce(NOT starts_with(typdefaultbin::text, '{CONST'), false)
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute ON attrelid = c.oid AND attnum = 1
JOIN pg_catalog.pg_type t ON t.oid = atttypid
WHERE c.oid = $1::text::regclass
