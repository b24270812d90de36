SELECT rolname, rolsuper,
  rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')),
  current_setting('wal_level'), current_setting('max_slot_wal_keep_size'),
  EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $2),
  current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
  current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication
    WHERE pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE slot_name = $2 AND active)),
  has_database_privilege(current_database(), 'CREATE'), pg_has_role('pg_read_all_data', 'usage'),
  ARRAY(SELECT oid::regclass::text FROM pg_class
    WHERE oid = ANY ($1) AND NOT (has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')) ORDER BY 1),
  ARRAY(SELECT oid::regclass::text FROM pg_class WHERE oid = ANY ($1) AND NOT pg_has_role(relowner, 'usage') ORDER BY 1),
  ARRAY(SELECT oid::regclass::text FROM pg_class WHERE oid = ANY ($1) AND row_security_active(oid) ORDER BY 1)
FROM pg_roles WHERE rolname = current_user
