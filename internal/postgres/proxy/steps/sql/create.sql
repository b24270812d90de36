CREATE SCHEMA IF NOT EXISTS instep;
CREATE UNLOGGED TABLE IF NOT EXISTS instep.exec_steps (number int PRIMARY KEY, format int NOT NULL, step json NOT NULL);
GRANT ALL ON SCHEMA instep TO pg_database_owner;
GRANT ALL ON instep.exec_steps TO pg_database_owner
