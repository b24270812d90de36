SELECT coalesce(jsonb_object_agg(substr(typname, 9), entry), '{}')::text FROM (
  SELECT oid, typname, obj_description(oid, 'pg_type')::jsonb AS entry FROM pg_type
  WHERE typname LIKE 'retired\_%' AND typtype = 'd' AND typnamespace = to_regnamespace('instep_stream') OFFSET 0) entries
WHERE entry->>'domain' = oid::text
