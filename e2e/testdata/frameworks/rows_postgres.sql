INSERT INTO customers (name, address) SELECT concat('customer ', n), repeat(md5(n::text), 12) FROM generate_series(1, 12000) n;
INSERT INTO orders (customer_id, referrer_id, quantity, status, note)
SELECT 1 + n % 10000, CASE WHEN n % 3 = 0 THEN 1 + n % 700 END, n % 50, CASE WHEN n % 4 = 0 THEN 'paid' END, repeat(md5(n::text), 10)
FROM generate_series(1, 15000) n;
ANALYZE customers, orders;
