// Command replicate alters a busy shop on a throw-away Postgres, with a kill -9 in the middle, and checks
// its replica, ClickHouse and a lake. Run it from the repository's root.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"instep/internal/testdb"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	if _, err := os.Stat(pipeline); err != nil {
		return fmt.Errorf("%w\n  run the demo from the repository's root", err)
	}
	dir, err := os.MkdirTemp("", "instep-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Println("Building instep and starting throw-away servers: Postgres, its replica, and ClickHouse...")
	binary, err := testdb.BuildInstep(ctx, dir)
	if err != nil {
		return err
	}
	postgres, err := testdb.StartPostgres(ctx, "18", testdb.HastyPostgres...)
	if err != nil {
		return err
	}
	defer postgres.Close()
	second, err := testdb.StartPostgres(ctx, "18", testdb.HastyPostgres...)
	if err != nil {
		return err
	}
	defer second.Close()
	clickHouse, err := testdb.StartClickHouse(ctx)
	if err != nil {
		return err
	}
	defer clickHouse.Close()

	fmt.Printf("Loading a shop: %d customers and %d orders...\n", customers, orders)
	shop, err := openShop(ctx, postgres)
	if err != nil {
		return err
	}
	defer shop.Close()
	replica, err := openReplica(ctx, second, postgres.URL("shop"))
	if err != nil {
		return err
	}
	defer replica.Close()
	lake, err := clickHouse.NewFolder()
	if err != nil {
		return err
	}
	variables := []string{"POSTGRES_URL=" + postgres.URL("shop"), "REPLICA_URL=" + second.URL("shop"), "CLICKHOUSE_ADDR=" + clickHouse.Addr, "LAKE=" + lake}
	fmt.Printf("\n$ export %s\n", strings.Join(variables, "\n$ export "))
	d := &demo{instep: instep{path: binary, variables: variables}, shop: shop, replica: replica, clickHouse: clickHouse, lake: lake}
	return d.play(ctx)
}
