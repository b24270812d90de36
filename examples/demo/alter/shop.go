package main

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"

	"instep/internal/testdb"
)

const (
	customers = 20_000
	orders    = 400_000
)

// shop is the demo's database. Its application notes in a ledger what each transaction adds to the orders.
type shop struct {
	server  *testdb.MySQL
	opening int64 // the orders' sum before the first transaction
}

func (s *shop) load(ctx context.Context) error {
	// The triggers come after the rows, which is quicker. The twin has no rows.
	tables, triggers, _ := strings.Cut(schema, "CREATE TRIGGER")
	rows := fmt.Sprintf(`SET cte_max_recursion_depth = %[2]d;
		INSERT INTO customers (id, name) WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %[1]d) SELECT i, CONCAT('Customer ', i) FROM n;
		INSERT INTO orders WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %[2]d) SELECT i, 1 + i %% %[1]d, 1 + CRC32(i) %% 9999, MD5(i) FROM n;
		INSERT INTO shipments SELECT id FROM orders WHERE id %% 7 = 0;
		UPDATE customers c SET spent = (SELECT SUM(cents) FROM orders WHERE customer_id = c.id);`, customers, orders)
	for database, data := range map[string]string{"shop": rows, "twin": ""} {
		script := "CREATE DATABASE " + database + "; USE " + database + "; CREATE TABLE ledger (id INT AUTO_INCREMENT PRIMARY KEY, cents BIGINT NOT NULL);" +
			tables + data + "CREATE TRIGGER" + triggers
		if _, err := s.server.Client(ctx, "mysql", strings.NewReader(script)); err != nil {
			return err
		}
	}
	return s.server.DB.QueryRowContext(ctx, "SELECT SUM(cents) FROM shop.orders").Scan(&s.opening)
}

func (s *shop) transaction(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
	customer := 1 + random.IntN(customers)
	order := 1 + random.IntN(orders)
	cents := 1 + random.IntN(9999)
	var work string
	switch n := random.IntN(20); {
	case n < 10:
		work = fmt.Sprintf(`INSERT INTO shop.orders (customer_id, cents, reference) VALUES (%d, %d, MD5(RAND()));
			INSERT INTO shop.shipments VALUES (LAST_INSERT_ID()); SET @added = %[2]d`, customer, cents)
	case n < 19:
		work = fmt.Sprintf("UPDATE shop.orders SET cents = cents + %d WHERE id = %d; SET @added = ROW_COUNT() * %[1]d", cents, order)
	default:
		work = fmt.Sprintf(`SELECT -spent INTO @added FROM shop.customers WHERE id = %d FOR UPDATE;
			DELETE FROM shop.customers WHERE id = %[1]d; INSERT INTO shop.customers (id, name) VALUES (%[1]d, 'New customer')`, customer)
	}
	_, err := conn.ExecContext(ctx, work+"; INSERT INTO shop.ledger (cents) VALUES (@added)")
	return err
}

func (s *shop) is(ctx context.Context, query string) func() (bool, error) {
	return func() (holds bool, err error) {
		err = s.server.DB.QueryRowContext(ctx, query).Scan(&holds)
		return holds, err
	}
}

var counter = regexp.MustCompile(` AUTO_INCREMENT=\d+`)

// sameAsNative runs the plain statement on the twin, and compares what mysqldump prints for both.
func (s *shop) sameAsNative(ctx context.Context) (bool, error) {
	if _, err := s.server.Client(ctx, "mysql", strings.NewReader(change), "twin"); err != nil {
		return false, err
	}
	var dumps []string
	for _, database := range []string{"shop", "twin"} {
		dump, err := s.server.Client(ctx, "mysqldump", nil, "--no-data", "--compact", database)
		if err != nil {
			return false, err
		}
		dumps = append(dumps, counter.ReplaceAllString(dump, ""))
	}
	return dumps[0] == dumps[1], nil
}
