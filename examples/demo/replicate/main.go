// Command replicate copies a busy shop from a throw-away Postgres to a throw-away ClickHouse and a
// lake, through schema changes and a kill -9, and checks the result. Run it from the repository's root.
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
	if stop(); err != nil {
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
	fmt.Println("\nBuilding instep and starting a throw-away Postgres and ClickHouse...")
	binary, err := testdb.BuildInstep(ctx, dir)
	if err != nil {
		return err
	}
	postgres, err := testdb.StartPostgres(ctx, "18", testdb.HastyPostgres...)
	if err != nil {
		return err
	}
	defer postgres.Close()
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
	lake, err := clickHouse.NewFolder()
	if err != nil {
		return err
	}
	variables := []string{"POSTGRES_URL=" + postgres.URL("shop"), "CLICKHOUSE_ADDR=" + clickHouse.Addr, "LAKE=" + lake}
	fmt.Printf("\n$ export %s\n", strings.Join(variables, " "))
	d := &demo{instep: instep{path: binary, variables: variables}, shop: shop, clickHouse: clickHouse, lake: lake}
	return d.play(ctx)
}
