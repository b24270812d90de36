-- Table $1 and its descendants, with what it takes to send column $2 again. A value that is stored out of line
-- (TOAST) is sent only if it is written anew, and an identity cannot be assigned at all.
WITH RECURSIVE family (oid) AS (SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid)
SELECT c.oid::regclass::text, relfilenode, pg_relation_size(c.oid) / current_setting('block_size')::int,
  coalesce((SELECT CASE WHEN attname = $2 AND attlen < 0 THEN format('%I = %1$I::text::%s', attname, format_type(atttypid, atttypmod)) ELSE format('%I = %1$I', attname) END
    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attidentity <> 'a' AND attgenerated = '' ORDER BY attname <> $2, attnum LIMIT 1), ''),
  coalesce(disable_triggers, ''), coalesce(enable_triggers, '')
FROM family JOIN pg_class c USING (oid), LATERAL (
  SELECT string_agg(format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', c.oid::regclass, tgname), '; '),
    string_agg(format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', c.oid::regclass, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname), '; ')
  FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & 16 <> 0) triggers (disable_triggers, enable_triggers)
WHERE relkind = 'r' ORDER BY c.oid
