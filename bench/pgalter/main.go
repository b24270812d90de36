// Command pgalter times migrations on Postgres, with instep and as plain transactions.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"time"

	"instep/bench/harness"
	"instep/internal/testdb"
)

// migrations are by the names that -parts takes.
var migrations = map[string]string{
	"key": "ALTER TABLE t ALTER id TYPE bigint",
	"file": `ALTER TABLE t ADD tag text;
		UPDATE t SET tag = left(c, 8) || k;
		ALTER TABLE t ALTER tag SET NOT NULL;
		CREATE INDEX ON t (tag);
		CREATE INDEX ON t (k, tag)`,
}

type bench struct {
	workspace  harness.Workspace
	server     *testdb.Postgres
	rows, rate int
	change     string // the migration that is being timed
}

type result struct {
	usage harness.Usage
	load  testdb.LoadStats
}

func main() {
	b := &bench{}
	flag.IntVar(&b.rows, "rows", 1_000_000, "rows in the table")
	flag.IntVar(&b.rate, "rate", 200, "the writers' transactions a second")
	rounds := flag.Int("rounds", 3, "how often each runs; the median is reported")
	parts := flag.String("parts", "key,file", "the migrations to time")
	flag.Parse()
	harness.Main(func(ctx context.Context, w harness.Workspace) (err error) {
		b.workspace = w
		b.server, err = testdb.StartPostgres(ctx, "18", "shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=1h")
		if err != nil {
			return err
		}
		defer b.server.Close()
		for _, part := range strings.Split(*parts, ",") {
			b.change = migrations[part]
			if b.change == "" {
				return fmt.Errorf("-parts takes key and file, and not %q", part)
			}
			fmt.Printf("\n%s\n\n", part)
			if err := b.run(ctx, *rounds); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *bench) run(ctx context.Context, rounds int) error {
	tools, results := []string{"native", "instep"}, map[string][]result{}
	for range rounds {
		for _, tool := range tools {
			r, err := b.measure(ctx, tool)
			if err != nil {
				return fmt.Errorf("%s: %w", tool, err)
			}
			fmt.Fprintf(os.Stderr, "%-8s %6.1f s\n", tool, r.usage.Took.Seconds())
			results[tool] = append(results[tool], r)
		}
	}
	median := func(tool string) float64 {
		return harness.Median(results[tool], func(r result) time.Duration { return r.usage.Took }).usage.Took.Seconds()
	}
	fmt.Println("| Tool | Seconds | Time against native | Longest stall | Peak memory |\n|---|--:|--:|--:|--:|")
	for _, tool := range tools {
		var worst result
		for _, r := range results[tool] {
			worst.load.Stall, worst.usage.Memory = max(worst.load.Stall, r.load.Stall), max(worst.usage.Memory, r.usage.Memory)
		}
		fmt.Printf("| %s | %.1f | %.2fx | %d ms | %s |\n", tool, median(tool), median(tool)/median("native"), worst.load.Stall.Milliseconds(), worst.usage.Memory)
	}
	return nil
}

// measure runs one tool on a fresh table under writes, and fails if a write was lost.
func (b *bench) measure(ctx context.Context, tool string) (r result, err error) {
	db := b.server.DB
	for _, statement := range []string{
		"DROP TABLE IF EXISTS t",
		fmt.Sprintf("CREATE TABLE t AS SELECT i AS id, 0 AS n, (random() * %d)::int AS k, md5(i::text) AS c, repeat('-', 60) AS pad FROM generate_series(1, %[1]d) i", b.rows),
		"ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (k); CREATE INDEX ON t (c)", "VACUUM ANALYZE t", "CHECKPOINT",
	} {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return r, err
		}
	}
	cmd := exec.CommandContext(ctx, b.workspace.Instep, "apply", b.server.URL("postgres"), "-e", b.change, "--again")
	if tool == "native" {
		cmd, err = b.server.Command(ctx, "psql", "-X", "-c", b.change, "postgres")
		if err != nil {
			return r, err
		}
	}
	load := testdb.StartLoad(ctx, db, 8, b.rate, func(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
		_, err := conn.ExecContext(ctx, fmt.Sprintf("UPDATE t SET n = n + 1, k = k + 1 WHERE id = %d", 1+random.IntN(b.rows)))
		return err
	})
	r.usage, err = harness.Run(cmd)
	r.load = load.Stop()
	if err != nil || r.load.Err != nil {
		return r, errors.Join(err, r.load.Err)
	}
	var rows, writes int
	err = db.QueryRowContext(ctx, "SELECT count(*), sum(n) FROM t").Scan(&rows, &writes)
	if err == nil && (rows != b.rows || writes != r.load.Commits) {
		err = fmt.Errorf("the table has %d rows and %d writes, and not %d and %d", rows, writes, b.rows, r.load.Commits)
	}
	return r, err
}
