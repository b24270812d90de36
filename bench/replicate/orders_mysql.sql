-- The table and the backlog of orders.sql, for MySQL.
CREATE TABLE orders (
  id          bigint PRIMARY KEY,
  customer_id int NOT NULL,
  quantity    int NOT NULL,
  total       decimal(12,2) NOT NULL,
  status      varchar(20) NOT NULL,
  reference   varchar(40) NOT NULL,
  placed_at   timestamp(6) NOT NULL,
  paid        boolean NOT NULL
);

CREATE PROCEDURE insert_orders(low bigint, high bigint)
  INSERT INTO orders
  WITH RECURSIVE series (i) AS (SELECT low UNION ALL SELECT i + 1 FROM series WHERE i < high)
  SELECT i, i * 7919 % 100000, 1 + i % 9, i * 104729 % 100000 * 0.01, ELT(1 + i % 3, 'new', 'packed', 'shipped'),
         CONCAT('ord-', LEFT(MD5(i), 16)), TIMESTAMP '2025-01-01 00:00:00' + INTERVAL i * 1000123 MICROSECOND, i % 4 = 0
  FROM series;

CREATE PROCEDURE make_backlog(transactions bigint, seeded bigint)
BEGIN
  DECLARE n bigint DEFAULT 0;
  CREATE TEMPORARY TABLE steps (i int PRIMARY KEY) WITH RECURSIVE series (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM series WHERE i < 39) TABLE series;
  WHILE n < transactions DO
    START TRANSACTION;
    CALL insert_orders(seeded + n * 60 + 1, seeded + n * 60 + 60);
    UPDATE steps STRAIGHT_JOIN orders ON id = 1 + (n * 40 + i) * 2147483647 % seeded
      SET quantity = quantity + 1, total = total + 9.99, status = 'delivered', paid = true WHERE i < 30;
    DELETE orders FROM steps STRAIGHT_JOIN orders ON id = 1 + (n * 40 + i) * 2147483647 % seeded WHERE i >= 30;
    COMMIT;
    SET n = n + 1;
  END WHILE;
END;
