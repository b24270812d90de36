SELECT @@performance_schema
  AND (SELECT enabled = 'YES' FROM performance_schema.setup_consumers WHERE name = 'global_instrumentation')
  AND (SELECT enabled = 'YES' FROM performance_schema.setup_instruments WHERE name = 'wait/io/table/sql/handler')
  AND (SELECT MIN(enabled = 'YES') AND MAX(object_schema = '%' AND object_name = '%') FROM performance_schema.setup_objects
    WHERE object_type = 'TABLE' AND object_schema NOT IN ('mysql', 'performance_schema', 'information_schema'))
  AND (SELECT MIN(enabled = 'YES') AND MAX(host = '%' AND user = '%') FROM performance_schema.setup_actors)
  AND (SELECT MIN(instrumented = 'YES') FROM performance_schema.threads WHERE type = 'FOREGROUND')
  AND EXISTS (SELECT 1 FROM performance_schema.table_io_waits_summary_by_table)
