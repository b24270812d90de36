UPDATE orders SET quantity = quantity + 1, note = 'changed {a:15000}' WHERE id = {a}
UPDATE orders SET status = 'sent', referrer_id = {b:10000} WHERE id = {a:15000}
INSERT INTO orders (customer_id, referrer_id, quantity, status, note) VALUES ({a:10000}, {b:10000}, {c:50}, 'paid', 'added')
DELETE FROM orders WHERE id = 20 + {a:15000}
UPDATE customers SET name = 'renamed {a:12000}' WHERE id = {a}
INSERT INTO customers (name, address) VALUES ('added', ''); INSERT INTO orders (customer_id, quantity, status, note) SELECT max(id), 1, 'paid', 'first' FROM customers
DELETE FROM customers WHERE id = 10000 + {a:2000}
