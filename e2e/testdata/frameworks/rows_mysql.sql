CREATE TEMPORARY TABLE numbers AS
WITH RECURSIVE few (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM few WHERE n < 149)
SELECT 1 + a.n * 100 + b.n AS n FROM few a, few b WHERE b.n < 100;
INSERT INTO customers (id, name, address) SELECT n, CONCAT('customer ', n), REPEAT(MD5(n), 12) FROM numbers WHERE n <= 12000 ORDER BY n;
INSERT INTO orders (id, customer_id, referrer_id, quantity, status, note)
SELECT n, 1 + n % 10000, IF(n % 3 = 0, 1 + n % 700, NULL), n % 50, IF(n % 4 = 0, 'paid', NULL), REPEAT(MD5(n), 10)
FROM numbers ORDER BY n;
ANALYZE TABLE customers, orders;
-- A rebuild makes an ordinary index of one that the server made for a foreign key, as docs/limits.md says.
-- A key that is added again then no longer renames it. This does the same to the twin's.
SELECT CONCAT('ALTER TABLE orders RENAME INDEX ', index_name, ' TO ', index_name) INTO @ordinary FROM information_schema.statistics
WHERE table_schema = DATABASE() AND table_name = 'orders' AND column_name = 'customer_id';
PREPARE ordinary FROM @ordinary;
EXECUTE ordinary;
