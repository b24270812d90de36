DO $watch$
DECLARE
  copier constant int := %d;
  -- The COPY is the first statement that the session begins after this moment.
  since constant timestamptz := %s;
  patience constant interval := '%d ms';
  heard timestamptz := clock_timestamp();
  received bigint;
  seen record;
BEGIN
  LOOP
    PERFORM pg_stat_clear_snapshot();
    SELECT a.state, a.query_start, a.wait_event, p.bytes_processed INTO seen
      FROM pg_stat_activity a LEFT JOIN pg_stat_progress_copy p USING (pid) WHERE pid = copier;
    EXIT WHEN seen.query_start IS NULL OR seen.query_start > since AND seen.state <> 'active';
    IF seen.wait_event IS DISTINCT FROM 'ClientRead' OR seen.bytes_processed IS DISTINCT FROM received THEN
      heard := clock_timestamp();
      received := seen.bytes_processed;
    ELSIF received IS NOT NULL AND clock_timestamp() - heard > patience THEN
      PERFORM pg_terminate_backend(copier);
      EXIT;
    END IF;
    PERFORM pg_sleep(0.01);
  END LOOP;
END $watch$
