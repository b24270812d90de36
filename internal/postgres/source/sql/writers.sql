SELECT array_agg(DISTINCT virtualtransaction),
  coalesce(string_agg(DISTINCT coalesce('the open transaction of pid ' || pid, 'a prepared transaction'), ', '), '')
FROM pg_locks
WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND granted
  AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND (relation = $1 OR pg_partition_root(relation) = $1)
  AND ($2::text[] IS NULL OR virtualtransaction = ANY ($2))
