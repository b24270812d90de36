SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'),
  (SELECT oid FROM pg_database WHERE datname = current_database()),
  pg_snapshot_xmax(pg_current_snapshot())::text::int8, s.slot_name IS NOT NULL,
  coalesce(s.wal_status = 'lost' OR to_jsonb(s)->>'invalidation_reason' IS NOT NULL, false),
  coalesce(s.confirmed_flush_lsn - '0/0', 0)::int8
FROM (SELECT) one LEFT JOIN pg_replication_slots s ON s.slot_name = $1
