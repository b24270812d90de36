-- The statements that give another session the settings which this one's client has chosen, and then its role.
-- $1 are the names of custom settings. An apply has timeouts of its own, and a transaction has its own isolation.
SELECT format('SELECT pg_catalog.set_config(%L, %L, false)', name, value) FROM (
  SELECT 1 AS turn, name, current_setting(name) AS value FROM pg_catalog.pg_settings
  WHERE source IN ('session', 'client') AND context IN ('user', 'superuser')
    AND name NOT LIKE '%\_timeout' AND name NOT LIKE 'transaction\_%' AND name NOT LIKE 'client\_%' AND name NOT LIKE 'tcp\_%'
    AND name NOT IN ('application_name', 'standard_conforming_strings')
  UNION SELECT 1, name, current_setting(name, true) FROM unnest($1::text[]) name WHERE current_setting(name, true) <> ''
  UNION SELECT 2, 'role', current_user WHERE current_user <> (SELECT usename FROM pg_catalog.pg_stat_get_activity(pg_backend_pid()) JOIN pg_catalog.pg_user USING (usesysid))
) setting ORDER BY turn, name
