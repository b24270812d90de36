// Command alter alters a busy shop's orders table on a throw-away MySQL, and checks the result.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"

	"instep/internal/testdb"
)

//go:embed shop.sql
var schema string

const change = "ALTER TABLE orders MODIFY cents BIGINT NOT NULL, ADD COLUMN currency CHAR(3) NOT NULL DEFAULT 'EUR'"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "instep-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Println("Building instep and starting a throw-away MySQL...")
	instep, err := testdb.BuildInstep(ctx, dir)
	if err != nil {
		return err
	}
	server, err := testdb.StartMySQL(ctx, append(testdb.Hasty, "--innodb-buffer-pool-size=512M", "--innodb-redo-log-capacity=512M")...)
	if err != nil {
		return err
	}
	defer server.Close()

	fmt.Printf("Loading a shop: %d orders, with two triggers, a parent, a child and a check...\n", orders)
	s := &shop{server: server}
	if err := s.load(ctx); err != nil {
		return err
	}
	fmt.Printf("Starting an application that places orders, changes them and deletes customers.\n\n$ instep apply %s -e %q\n\n", server.URL("shop"), change)
	load := testdb.StartLoad(ctx, server.DB, 4, 200, s.transaction)
	cmd := exec.CommandContext(ctx, instep, "apply", server.URL("shop"), "--yes", "-e", change)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	err = cmd.Run()
	stats := load.Stop()
	if err := errors.Join(err, stats.Err); err != nil {
		return err
	}
	fmt.Printf("\nMeanwhile the application committed %d transactions. The slowest took %d ms, and %d had to be retried.\n\n",
		stats.Commits, stats.Stall.Milliseconds(), stats.Retries)
	return check(ctx, s, stats.Commits)
}

func check(ctx context.Context, s *shop, commits int) error {
	failed := false
	for _, c := range []struct {
		claim string
		holds func() (bool, error)
	}{
		{"Columns, indexes, checks, foreign keys and triggers are as the plain ALTER leaves them", func() (bool, error) { return s.sameAsNative(ctx) }},
		{"Every acknowledged transaction is in the ledger", s.is(ctx, fmt.Sprintf("SELECT COUNT(*) = %d FROM shop.ledger", commits))},
		{"The orders add up to the ledger: no write was lost or repeated",
			s.is(ctx, fmt.Sprintf("SELECT (SELECT SUM(cents) FROM shop.orders) = %d + (SELECT SUM(cents) FROM shop.ledger)", s.opening))},
		{"Each customer's total equals their orders: the triggers fired once for every write",
			s.is(ctx, "SELECT COUNT(*) = 0 FROM shop.customers c WHERE spent <> (SELECT COALESCE(SUM(cents), 0) FROM shop.orders WHERE customer_id = c.id)")},
		{"No order or shipment is an orphan: every cascade was followed",
			s.is(ctx, "SELECT NOT EXISTS (SELECT 1 FROM shop.orders WHERE customer_id NOT IN (SELECT id FROM shop.customers)) "+
				"AND NOT EXISTS (SELECT 1 FROM shop.shipments WHERE order_id NOT IN (SELECT id FROM shop.orders))")},
	} {
		holds, err := c.holds()
		if err != nil {
			return err
		}
		verdict := "ok    "
		if !holds {
			verdict, failed = "FAILED", true
		}
		fmt.Println(verdict, c.claim)
	}
	if failed {
		return errors.New("a check failed")
	}
	return nil
}
