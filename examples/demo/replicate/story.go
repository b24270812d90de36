package main

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"time"

	"instep/internal/testdb"
	"instep/internal/wait"
)

// patience ends a demo that is stuck. The whole story takes seconds.
const patience = 2 * time.Minute

const change = "ALTER TABLE orders ALTER id TYPE bigint, ADD currency text NOT NULL DEFAULT 'EUR'"

type demo struct {
	instep     instep
	shop       *sql.DB
	replica    *sql.DB
	clickHouse *testdb.ClickHouse
	lake       string
	// before is a moment at which the lake had the orders, and not yet the change.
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

	if err := d.untilTheKill(ctx, fail); err != nil {
		return err
	}
	run, err := start(d.instep.command(ctx, "run"), fail)
	if err != nil {
		return err
	}
	defer run.kill()
	if err := d.instep.run(ctx, "apply", "-e", change); err != nil {
		return err
	}
	if err := d.awaitColumn(ctx, "id", "Int64"); err != nil {
		return err
	}
	if err := d.instep.run(ctx, "verify"); err != nil {
		return err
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

// untilTheKill loads the copies, begins the change, and kills both processes in the middle of it.
func (d *demo) untilTheKill(ctx context.Context, fail func(error)) error {
	run, err := start(d.instep.command(ctx, "run"), fail)
	if err != nil {
		return err
	}
	defer run.kill()
	if err := d.awaitColumn(ctx, "id", "Int32"); err != nil {
		return err
	}
	if err := d.awaitLake(ctx); err != nil {
		return err
	}
	if err := d.awaitReplica(ctx, "SELECT bool_and(srsubstate = 'r')::text FROM pg_subscription_rel", "true"); err != nil {
		return err
	}
	if err := d.instep.run(ctx, "plan", "-e", change); err != nil {
		return err
	}
	cmd := d.instep.command(ctx, "apply", "-e", change)
	middle := watch(cmd, "verifying")
	apply, err := start(cmd, fail)
	if err != nil {
		return err
	}
	select {
	case <-middle:
	case <-ctx.Done():
	}
	apply.kill()
	fmt.Printf("\n$ kill -9 %d %d    # apply and run\n", apply.process.Pid, run.process.Pid)
	return context.Cause(ctx)
}

// awaitReplica returns once a query there gives the value.
func (d *demo) awaitReplica(ctx context.Context, query, want string) error {
	for {
		var got string
		err := d.replica.QueryRowContext(ctx, query).Scan(&got)
		if err == nil && got == want {
			return nil
		}
		if err != nil {
			return fmt.Errorf("the replica gives %q, and not %q: %w", got, want, err)
		}
		if err := wait.Sleep(ctx, 100*time.Millisecond); err != nil {
			return fmt.Errorf("the replica gives %q, and not %q: %w", got, want, err)
		}
	}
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
