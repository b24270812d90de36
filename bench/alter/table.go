package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"

	"instep/bench/harness"
	"instep/internal/testdb"
)

// table is sysbench's table, with a second secondary index.
type table struct {
	server *testdb.MySQL
	rows   int
}

func (t *table) create(ctx context.Context) error {
	_, err := t.server.DB.ExecContext(ctx, "CREATE DATABASE bench; CREATE TABLE bench.seed (id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL)")
	const batch = 100_000
	depth := "cte_max_recursion_depth"
	if t.server.MariaDB {
		depth = "max_recursive_iterations"
	}
	for from := 0; from < t.rows && err == nil; from += batch {
		_, err = t.server.DB.ExecContext(ctx, "SET sql_log_bin = 0, "+depth+" = ?; INSERT INTO bench.seed "+
			"WITH RECURSIVE n(i) AS (SELECT ? UNION ALL SELECT i + 1 FROM n WHERE i < ?) "+
			"SELECT i, CRC32(i) % ?, LEFT(SHA2(i, 512), 119), LEFT(SHA2(-i, 256), 59) FROM n; SET sql_log_bin = 1", batch, from+1, min(from+batch, t.rows), t.rows)
	}
	return err
}

// reset gives each run the same table, and a server with nothing left to flush.
func (t *table) reset(ctx context.Context) error {
	_, err := t.server.DB.ExecContext(ctx, `SET sql_log_bin = 0; DROP TABLE IF EXISTS bench.t;
		CREATE TABLE bench.t (id INT AUTO_INCREMENT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL) SELECT * FROM bench.seed;
		ALTER TABLE bench.t ADD KEY k (k), ADD KEY c (c); ANALYZE TABLE bench.t;
		FLUSH TABLES bench.t FOR EXPORT; UNLOCK TABLES; SET sql_log_bin = 1;
		FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW()`)
	return err
}

// transaction makes two updates, a delete and an insert, and adds exactly 1 to the sum of k.
func (t *table) transaction(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
	id := func() int { return 1 + random.IntN(t.rows) }
	_, err := conn.ExecContext(ctx, fmt.Sprintf(`UPDATE bench.t SET k = k + 1 WHERE id = %d; UPDATE bench.t SET c = LEFT(SHA2(c, 512), 119) WHERE id = %d;
		SELECT k, c, pad INTO @k, @c, @pad FROM bench.t WHERE id = %d FOR UPDATE; DELETE FROM bench.t WHERE id = %[3]d;
		INSERT INTO bench.t VALUES (%[3]d, @k, @c, @pad)`, id(), id(), id()))
	return err
}

func (t *table) sum(ctx context.Context) (sum int64, err error) {
	var rows int
	err = t.server.DB.QueryRowContext(ctx, "SELECT COUNT(*), SUM(k) FROM bench.t").Scan(&rows, &sum)
	if err == nil && rows != t.rows {
		err = fmt.Errorf("the table has %d rows, not %d", rows, t.rows)
	}
	return sum, err
}

// measure runs one tool once, and fails if a write was lost.
func (t *table) measure(ctx context.Context, tool tool, rate int) (result, error) {
	r := result{tool: tool.name, rate: rate}
	if err := t.reset(ctx); err != nil {
		return r, err
	}
	before, err := t.sum(ctx)
	if err != nil {
		return r, err
	}
	stop := func() testdb.LoadStats { return testdb.LoadStats{} }
	if rate > 0 {
		stop = testdb.StartLoad(ctx, t.server.DB, 8, rate, t.transaction).Stop
	}
	args := tool.command("MODIFY k BIGINT NOT NULL")
	usage, err := harness.Run(exec.CommandContext(ctx, args[0], args[1:]...))
	r.took = usage.Took
	r.memory = usage.Memory
	r.load = stop()
	if err := errors.Join(err, r.load.Err); err != nil {
		return r, err
	}
	after, err := t.sum(ctx)
	if err == nil && after-before != int64(r.load.Commits) {
		err = fmt.Errorf("%d transactions were acknowledged, but the table shows %d", r.load.Commits, after-before)
	}
	return r, err
}
