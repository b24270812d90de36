-- Any role sees the name and the database of another's session. A physical WAL sender has no database.
SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical')
    OR EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity a USING (pid) WHERE a.datid IS NULL),
  EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE '%slotsync worker'),
  coalesce(current_setting('synchronized_standby_slots', true), '') <> '',
  EXISTS (SELECT FROM pg_replication_slots s WHERE slot_name = $1 AND to_jsonb(s)->>'failover' = 'false')
