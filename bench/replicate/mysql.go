package main

import (
	"context"
	"database/sql"
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"

	"instep/bench/harness"
	"instep/internal/testdb"
)

//go:embed orders_mysql.sql
var mysqlSchema string

const mysqlSums = `SELECT CONCAT_WS(' ', COUNT(*), SUM(id), SUM(customer_id), SUM(quantity), ROUND(SUM(total) * 100), SUM(LENGTH(status)),
	SUM(LENGTH(reference)), SUM(FLOOR(UNIX_TIMESTAMP(placed_at))), SUM(paid)) FROM orders`

// Durability only slows the making of the backlog, which is not timed.
var mysqlSettings = slices.Concat(testdb.Hasty, testdb.Logged, testdb.WithGTIDs,
	[]string{"--innodb-buffer-pool-size=1G", "--innodb-redo-log-capacity=1G", "--cte-max-recursion-depth=1000000000", "--default-time-zone=+00:00"})

// fromMySQL times instep and mysqlbinlog on the same backlog, which is made once.
func (b *bench) fromMySQL(ctx context.Context) error {
	server, err := testdb.StartMySQL(ctx, mysqlSettings...)
	if err != nil {
		return err
	}
	defer server.Close()
	if _, err := server.DB.ExecContext(ctx, "CREATE DATABASE shop"); err != nil {
		return err
	}
	db, err := server.Open("shop")
	if err != nil {
		return err
	}
	defer db.Close()
	transactions := b.opts.changes / changesPerTransaction
	seeded := transactions * oldRowsPerTransaction
	if _, err := db.ExecContext(ctx, fmt.Sprintf("%sCALL insert_orders(1, %d); FLUSH BINARY LOGS", mysqlSchema, seeded)); err != nil {
		return err
	}
	file, err := lastLog(ctx, db)
	if err != nil {
		return err
	}
	pipelines, rounds := make([]*pipeline, b.opts.rounds), make([]raceRound, b.opts.rounds)
	for i := range pipelines {
		pipelines[i], err = b.pipelineFrom(fmt.Sprint("mysql_", i), server.URL("shop"), db, mysqlSums)
		if err != nil {
			return err
		}
		for range 2 { // the second has nothing to copy
			rounds[i].fixed, err = pipelines[i].catchUp(ctx)
			if err != nil {
				return err
			}
		}
	}
	if _, err := db.ExecContext(ctx, fmt.Sprintf("CALL make_backlog(%d, %d)", transactions, seeded)); err != nil {
		return err
	}
	result := race{title: fmt.Sprintf("Backlog of %d changes, from MySQL", transactions*changesPerTransaction), peer: "mysqlbinlog"}
	for i, p := range pipelines {
		r := rounds[i]
		r.peer, err = discardLog(ctx, server, file)
		if err != nil {
			return err
		}
		r.instep, err = p.catchUp(ctx)
		if err != nil {
			return err
		}
		if err := p.finish(ctx); err != nil {
			return err
		}
		result.add(r)
	}
	b.report.races = append(b.report.races, result)
	return nil
}

func lastLog(ctx context.Context, db *sql.DB) (file string, err error) {
	var other string
	err = db.QueryRowContext(ctx, "SHOW BINARY LOG STATUS").Scan(&file, &other, &other, &other, &other)
	return file, err
}

// discardLog has mysqlbinlog read the log from a file on, over TLS as instep does. It decodes no row.
func discardLog(ctx context.Context, server *testdb.MySQL, file string) (harness.Usage, error) {
	program, err := server.Tool("mysqlbinlog")
	if err != nil {
		return harness.Usage{}, err
	}
	host, port, _ := net.SplitHostPort(server.Addr)
	return harness.Run(exec.CommandContext(ctx, program, "--no-defaults", "--read-from-remote-server", "--to-last-log",
		"--host="+host, "--port="+port, "--user=root", "--result-file="+os.DevNull, file))
}
