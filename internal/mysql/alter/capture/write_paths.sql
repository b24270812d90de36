SELECT table_name, table_type <> 'BASE TABLE' FROM information_schema.tables
  WHERE table_schema NOT IN ('sys', 'information_schema', 'performance_schema')
UNION SELECT event_object_table, TRUE FROM information_schema.triggers WHERE event_object_schema <> 'sys'
UNION SELECT routine_name, TRUE FROM information_schema.routines WHERE routine_schema <> 'sys'
