package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"instep/internal/wait"
)

const totalsQuery = "SELECT concat_ws(' ', count(*), sum(id), sum(total)) FROM orders"

// check shows the view, and tests it and the replica without instep's help. The application must have stopped.
func (d *demo) check(ctx context.Context) error {
	var totals string
	if err := d.shop.QueryRowContext(ctx, totalsQuery).Scan(&totals); err != nil {
		return err
	}
	const look = "SELECT * FROM shop.orders ORDER BY id LIMIT 5"
	rows, err := d.clickHouse.Query(ctx, look+" FORMAT PrettyCompactNoEscapes")
	if err != nil {
		return err
	}
	fmt.Printf("\nclickhouse> %s;\n%s\n", look, rows)

	const digest = "SELECT min(pg_typeof(id)::text) || md5(string_agg(orders::text, ',' ORDER BY id)) FROM orders"
	var source string
	if err := d.shop.QueryRowContext(ctx, digest).Scan(&source); err != nil {
		return err
	} else if err := d.awaitReplica(ctx, digest, source); err != nil {
		return err
	}
	fmt.Println("ok     The replica has the same orders as its source, value for value")

	const columns = "SELECT name FROM system.columns WHERE database = 'shop' AND table = 'orders' ORDER BY position"
	failed := false
	for _, c := range []struct{ claim, query, want string }{
		{"The view has as many orders as Postgres, with the same sums", "SELECT count(), sum(id), sum(total) FROM shop.orders", totals},
		{"It has the table's columns, in order", columns, "id customer_id total state placed_at currency"},
		{"Its key is 64 bits wide", "SELECT toTypeName(id) FROM shop.orders LIMIT 1", "Int64"},
		{"Old rows have the added column's default", "SELECT DISTINCT currency FROM shop.orders", "EUR"},
		{"No table in ClickHouse has the password hashes", "SELECT count() FROM system.columns WHERE database LIKE 'shop%' AND name = 'password_hash'", "0"},
	} {
		got, err := d.settle(ctx, c.query, c.want)
		if err != nil {
			return err
		}
		if got == c.want {
			fmt.Println("ok    ", c.claim)
		} else {
			failed = true
			fmt.Printf("FAILED %s: got %q, want %q\n", c.claim, got, c.want)
		}
	}
	if failed {
		return errors.New("a check failed")
	}
	return nil
}

// settle returns a query's values, parted by spaces. While they are not as wanted, it gives the last
// transactions some seconds to arrive.
func (d *demo) settle(ctx context.Context, query, want string) (string, error) {
	for deadline := time.Now().Add(10 * time.Second); ; {
		answer, err := d.clickHouse.Query(ctx, query)
		got := strings.Join(strings.Fields(answer), " ")
		if err != nil || got == want || time.Now().After(deadline) {
			return got, err
		}
		if err := wait.Sleep(ctx, 100*time.Millisecond); err != nil {
			return got, err
		}
	}
}
