SELECT format('subscription %I writes to it; apply the change to its source, with a pipeline that lists this server in subscribers', subname)
  FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid
  WHERE srrelid = ANY ($1) AND subname <> ALL (coalesce($2::text[], '{}'))
UNION ALL SELECT 'Slony-I replicates it, and knows a table by an oid and column numbers that a shadow would not have'
  FROM pg_trigger g JOIN pg_proc f ON f.oid = g.tgfoid
  WHERE g.tgrelid = ANY ($1) AND f.proname IN ('logtrigger', 'denyaccess')
UNION ALL SELECT format('publication %I is FOR ALL TABLES, so a subscriber of the slot %s would stop at the shadow; list it in subscribers, or pass --ignore-slot %2$s', pubname, slot)
  FROM pg_publication, unnest($3::text[]) slot WHERE puballtables
