-- The statement that does action $2 to publication $1, with table $3.
SELECT CASE $2::text
  WHEN 'create' THEN format('CREATE PUBLICATION %I', $1::text)
    || CASE WHEN current_setting('server_version_num')::int >= 180000 THEN ' WITH (publish_generated_columns = stored)' ELSE '' END
  WHEN 'add' THEN format('ALTER PUBLICATION %I ADD TABLE ONLY %s', $1::text, $3::oid::regclass)
  WHEN 'remove' THEN format('ALTER PUBLICATION %I DROP TABLE ONLY %s', $1::text, $3::oid::regclass)
  WHEN 'drop' THEN format('DROP PUBLICATION IF EXISTS %I', $1::text)
END
