package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"instep/internal/testdb"
	"instep/internal/wait"
)

// ordersInLake returns the location of the table's metadata, once the lake has it.
func (d *demo) ordersInLake(ctx context.Context) (string, error) {
	for {
		var tables []struct {
			Name     string
			Location string `json:"metadata_location"`
		}
		out, err := exec.CommandContext(ctx, d.instep.path, "lake", "tables", d.lake, "--json").Output()
		if err == nil {
			err = json.Unmarshal(out, &tables)
		}
		for _, t := range tables {
			if t.Name == "public.orders" {
				return t.Location, nil
			}
		}
		if stopped := wait.Sleep(ctx, 100*time.Millisecond); stopped != nil {
			return "", fmt.Errorf("waiting for public.orders in the lake: %w", errors.Join(stopped, err))
		}
	}
}

func (d *demo) awaitLake(ctx context.Context) error {
	_, err := d.ordersInLake(ctx)
	d.before = time.Now()
	return err
}

// head shows the first lines of a command of the lake's, and returns them.
func (d *demo) head(ctx context.Context, lines int, verb string, args ...string) (string, error) {
	fmt.Printf("\n$ instep lake %s $LAKE %s | head -%d\n", verb, strings.Join(args, " "), lines)
	out, err := exec.CommandContext(ctx, d.instep.path, append([]string{"lake", verb, d.lake}, args...)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	all := slices.Collect(strings.Lines(string(out)))
	first := strings.Join(all[:min(lines, len(all))], "")
	fmt.Print(first)
	return first, nil
}

// lookBack shows the lake's orders as they are and as they were. The application must have stopped.
func (d *demo) lookBack(ctx context.Context) error {
	if _, err := d.head(ctx, 12, "schemas", "public.orders"); err != nil {
		return err
	}
	if _, err := d.head(ctx, 3, "scan", "public.orders"); err != nil {
		return err
	}
	past, err := d.head(ctx, 3, "scan", "public.orders", "--as-of", d.before.UTC().Format(time.RFC3339Nano))
	if err != nil {
		return err
	}
	if !strings.Contains(past, `"state":`) || strings.Contains(past, `"currency":`) {
		return errors.New("the lake's past does not have the columns from before the change")
	}
	fmt.Println("\nok     The lake has the orders as they were before the change")

	var want string
	if err := d.shop.QueryRowContext(ctx, totalsQuery).Scan(&want); err != nil {
		return err
	}
	for {
		location, err := d.ordersInLake(ctx)
		if err != nil {
			return err
		}
		got, err := d.clickHouse.Query(ctx, "SELECT count(), sum(id), sum(total) FROM "+testdb.Iceberg(location, nil))
		got = strings.Join(strings.Fields(got), " ")
		if err == nil && got == want {
			fmt.Println("ok     ClickHouse reads as many orders in the lake as Postgres has, with the same sums")
			return nil
		}
		if err != nil {
			return fmt.Errorf("the lake has the totals %q, and Postgres %q: %w", got, want, err)
		}
		if err := wait.Sleep(ctx, 200*time.Millisecond); err != nil {
			return fmt.Errorf("the lake has the totals %q, and Postgres %q: %w", got, want, err)
		}
	}
}
