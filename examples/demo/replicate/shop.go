package main

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"math/rand/v2"

	"instep/internal/testdb"
)

//go:embed shop.sql
var schema string

const (
	customers = 2000
	orders    = 100_000
)

func openDatabase(ctx context.Context, server *testdb.Postgres, statements ...string) (*sql.DB, error) {
	if _, err := server.DB.ExecContext(ctx, "CREATE DATABASE shop"); err != nil {
		return nil, err
	}
	db, err := server.Open("shop")
	if err != nil {
		return nil, err
	}
	for _, statement := range append([]string{schema}, statements...) {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			db.Close()
			return nil, err
		}
	}
	return db, nil
}

// openReplica subscribes to the shop.
func openReplica(ctx context.Context, server *testdb.Postgres, source string) (*sql.DB, error) {
	return openDatabase(ctx, server, "CREATE SUBSCRIPTION replica CONNECTION '"+source+"' PUBLICATION replica")
}

// openShop makes the demo's database and fills it.
func openShop(ctx context.Context, server *testdb.Postgres) (*sql.DB, error) {
	return openDatabase(ctx, server, fmt.Sprintf(`
		INSERT INTO customers SELECT i, 'Customer ' || i, md5(i::text), CASE WHEN i %% 10 = 0 THEN 'infinity' ELSE current_date + i END
			FROM generate_series(1, %[1]d) i;
		INSERT INTO orders (customer_id, total, placed_at) SELECT 1 + i %% %[1]d, 1 + i * 7919 %% 20000 * 0.01, now() - (%[2]d - i) * interval '1 minute'
			FROM generate_series(1, %[2]d) i;
		CREATE PUBLICATION replica FOR TABLE customers, orders;
		ANALYZE`, customers, orders))
}

// transaction is the application's work. It is valid before and after the demo's change.
func transaction(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
	var work string
	switch n := random.IntN(10); {
	case n < 6:
		work = fmt.Sprintf("INSERT INTO orders (customer_id, total) VALUES (%d, %d)", 1+random.IntN(customers), 1+random.IntN(200))
	case n < 9:
		work = fmt.Sprintf("UPDATE orders SET total = total + 1 WHERE id = %d", 1+random.IntN(orders))
	default:
		work = fmt.Sprintf("DELETE FROM orders WHERE id = %d", 1+random.IntN(orders))
	}
	_, err := conn.ExecContext(ctx, work)
	return err
}
