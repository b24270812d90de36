package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"instep/internal/testdb"
	"instep/internal/wait"
)

// patience ends a demo that is stuck. The whole story takes seconds.
const patience = 2 * time.Minute

type demo struct {
	instep     instep
	shop       *sql.DB
	clickHouse *testdb.ClickHouse
	lake       string
	// before is a moment at which the lake had the orders, and none of the changes.
	before time.Time
}

func (d *demo) play(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("no result within %s", patience))
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	fmt.Println("\nStarting an application that places, changes and cancels orders.")
	stopApplication := sync.OnceValue(testdb.StartLoad(ctx, d.shop, 4, 200, transaction).Stop)
	defer stopApplication()

	first, err := d.instep.start(ctx, fail)
	if err != nil {
		return err
	}
	defer first.kill()
	if err := d.beforeTheKill(ctx); err != nil {
		return err
	}
	fmt.Printf("\n$ kill -9 %d\n", first.process.Pid)
	first.kill()
	if err := d.alter(ctx, "ALTER COLUMN total TYPE bigint USING total * 100"); err != nil {
		return err
	}
	second, err := d.instep.start(ctx, fail)
	if err != nil {
		return err
	}
	defer second.kill()
	if err := d.awaitColumn(ctx, "total", "Int64"); err != nil {
		return err
	}
	if err := d.instep.command(ctx, "verify").Run(); err != nil {
		return errors.Join(fmt.Errorf("instep verify: %w", err), context.Cause(ctx))
	}

	stats := stopApplication()
	if stats.Err != nil {
		return stats.Err
	}
	fmt.Printf("\nMeanwhile the application committed %d transactions. It has now stopped.\n", stats.Commits)
	if err := d.check(ctx); err != nil {
		return err
	}
	return d.lookBack(ctx)
}

// beforeTheKill returns just after a change that instep has had no time to finish following.
func (d *demo) beforeTheKill(ctx context.Context) error {
	if err := d.awaitColumn(ctx, "id", "Int32"); err != nil {
		return err
	}
	if err := d.awaitLake(ctx); err != nil {
		return err
	}
	if err := d.alter(ctx, "ADD COLUMN currency text NOT NULL DEFAULT 'EUR'", "RENAME COLUMN state TO status"); err != nil {
		return err
	}
	if err := d.awaitColumn(ctx, "status", "String"); err != nil {
		return err
	}
	return d.alter(ctx, "ALTER COLUMN id TYPE bigint")
}

func (d *demo) alter(ctx context.Context, clauses ...string) error {
	fmt.Println()
	for _, clause := range clauses {
		statement := "ALTER TABLE orders " + clause
		fmt.Printf("postgres> %s;\n", statement)
		if _, err := d.shop.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// awaitColumn returns once the view of orders has a column.
func (d *demo) awaitColumn(ctx context.Context, name, columnType string) error {
	query := fmt.Sprintf("SELECT type FROM system.columns WHERE database = 'shop' AND table = 'orders' AND name = '%s'", name)
	for {
		got, err := d.clickHouse.Query(ctx, query)
		if err == nil && strings.TrimSpace(got) == columnType {
			fmt.Printf("ClickHouse shows shop.orders with %s %s.\n", name, columnType)
			return nil
		}
		if err == nil {
			err = wait.Sleep(ctx, 100*time.Millisecond)
		}
		if err != nil {
			return fmt.Errorf("waiting for %s %s in shop.orders: %w", name, columnType, err)
		}
	}
}
