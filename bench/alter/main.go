// Command alter times one ALTER on MySQL or MariaDB with instep and with its peers, in the same run.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"instep/bench/harness"
	"instep/internal/testdb"
)

// Large enough for the table, its shadow and the old table to fit in memory at a million rows.
// Durability and the binary log are at their defaults.
var serverOptions = []string{"--innodb-buffer-pool-size=2G"}

func main() {
	rows := flag.Int("rows", 1_000_000, "rows in the table")
	rounds := flag.Int("rounds", 3, "how often each tool runs under each load; the median is reported")
	only := flag.String("tools", "", "the tools to run, separated by commas (default: all that are installed)")
	loads := flag.String("loads", "0,200", "transactions a second, separated by commas")
	pool := flag.String("buffer-pool", "", "the server's buffer pool, if not 2G")
	mariaDB := flag.Bool("mariadb", false, "run on MariaDB")
	flag.Parse()
	start, redo := testdb.StartMySQL, "--innodb-redo-log-capacity=2G"
	if *mariaDB {
		start, redo = testdb.StartMariaDB, "--innodb-log-file-size=2G"
	}
	if *pool != "" {
		serverOptions = append(serverOptions, "--innodb-buffer-pool-size="+*pool)
	}
	harness.Main(func(ctx context.Context, w harness.Workspace) error {
		server, err := start(ctx, append(serverOptions, redo)...)
		if err != nil {
			return err
		}
		defer server.Close()
		return run(ctx, server, w.Instep, *rows, *rounds, *only, *loads)
	})
}

func run(ctx context.Context, server *testdb.MySQL, instep string, rows, rounds int, only, loads string) error {
	tools := slices.DeleteFunc(installedTools(server, instep), func(t tool) bool {
		return only != "" && !slices.Contains(strings.Split(only, ","), t.name)
	})
	fmt.Fprintf(os.Stderr, "loading %d rows\n", rows)
	t := &table{server: server, rows: rows}
	if err := t.create(ctx); err != nil {
		return err
	}
	var results []result
	for load := range strings.SplitSeq(loads, ",") {
		var rate int
		if _, err := fmt.Sscan(load, &rate); err != nil {
			return fmt.Errorf("-loads: %w", err)
		}
		for range rounds {
			for _, tool := range tools {
				r, err := t.measure(ctx, tool, rate)
				if err != nil {
					return fmt.Errorf("%s: %w", tool.name, err)
				}
				fmt.Fprintf(os.Stderr, "%-8s %3d tx/s  %6.1f s\n", r.tool, rate, r.took.Seconds())
				results = append(results, r)
			}
		}
	}
	report(os.Stdout, results)
	return nil
}
