SELECT 'the table has a rule on UPDATE'
  FROM pg_rewrite WHERE ev_class IN (TABLE family) AND ev_type = '2'
UNION ALL SELECT format('its check %I is NOT VALID, and may refuse a row that is written again', conname)
  FROM pg_constraint WHERE conrelid IN (TABLE family) AND contype = 'c' AND NOT convalidated
UNION ALL SELECT 'row-level security is forced on it, and the role lacks BYPASSRLS'
  FROM family WHERE row_security_active(oid)
