SELECT coalesce(obj_description(n.oid, 'pg_namespace'), ''), ({{.TriggerState}}),
  v.oid IS NOT NULL AND p.oid IS NOT NULL,
  (SELECT count(*) FROM pg_event_trigger e JOIN pg_proc f ON f.oid = e.evtfoid WHERE f.pronamespace = n.oid AND f.proowner = n.nspowner),
  coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(v.oid, 'SELECT') AND has_function_privilege(p.oid, 'EXECUTE'), false),
  EXISTS (SELECT FROM pg_proc WHERE pronamespace = n.oid AND proname = 'swap'), coalesce(pg_has_role(n.nspowner, 'usage'), false)
FROM (SELECT) one LEFT JOIN pg_namespace n ON n.nspname = 'instep_stream'
LEFT JOIN pg_class v ON v.relnamespace = n.oid AND v.relname = 'secret' AND v.relispopulated
LEFT JOIN pg_proc p ON p.pronamespace = n.oid AND p.proname = 'publish'
