CREATE TABLE t (id int PRIMARY KEY, a int, b varchar(10) NOT NULL, n numeric(6, 2))
INSERT INTO t WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 20) SELECT i, i * 10, concat('b', i), i / 4.0 FROM s
UPDATE t SET a = NULL WHERE id = 7
