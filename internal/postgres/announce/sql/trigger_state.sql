-- Stays the same for as long as the event triggers have been on without a break. Else it is empty.
SELECT CASE count(*) WHEN 3 THEN string_agg(oid || '.' || xmin, ' ' ORDER BY oid) ELSE '' END FROM pg_event_trigger
WHERE evtname IN ('instep_on_rewrite', 'instep_on_drop', 'instep_on_ddl') AND evtenabled = 'A'
