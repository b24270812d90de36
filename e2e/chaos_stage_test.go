package e2e

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"instep/internal/testdb"
)

// chaos is the stage of one history: a route to every sink, an application, and on Postgres a subscriber.
type chaos struct {
	*pipelineScenario
	app *application
	// copyServer has the Postgres copy and the subscriber.
	copyServer *testdb.Postgres
	subscriber *sql.DB
	// relays has one for run and one for apply, which p.yaml and a.yaml lead through.
	relays map[string]*relay

	runs     []*process
	runFlags []string
	frozen   *process
	// ousted says that the run may stop a copy, because of a rival or a restore.
	ousted, restored bool

	applying  *process
	applies   []*process
	applyArgs []string
	applied   *entry
	// disturbed says that the apply that is running has been given cause to fail.
	disturbed bool
}

func newChaos(ctx context.Context, plan itinerary, dir string) (_ *chaos, err error) {
	c := &chaos{pipelineScenario: &pipelineScenario{sessions: map[string]*sql.Conn{}, dir: dir}, relays: map[string]*relay{}}
	c.route, err = newRoute(ctx, plan)
	if err != nil {
		return nil, err
	}
	c.app = &application{route: c.route, ledger: "ledger"}
	c.copyServer = c.sinkOf("postgres").(*postgresCopies).server
	if err := c.setUp(); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *chaos) setUp() (err error) {
	servers, target := []string{c.copyServer.Addr, c.clickhouse.Addr}, "name: "+c.name+"_p\nsource: "+c.origin.url()+"\n"
	if c.postgres != nil {
		servers, target = append(servers, c.postgres.Addr), target+"subscribers: ['"+c.copyServer.URL(c.name+"_subscriber")+"']\n"
		c.app.ledger, err = "shop.ledger", c.makeSubscriber()
	} else {
		servers = append(servers, c.mysql.Addr)
	}
	if err != nil {
		return err
	}
	if err := c.writePipeline(nil); err != nil {
		return err
	}
	pipeline, err := os.ReadFile(filepath.Join(c.dir, "p.yaml"))
	if err != nil {
		return err
	}
	if c.postgres == nil {
		target = string(pipeline)
	}
	for name, file := range map[string]struct{ name, text string }{"run": {"r.yaml", string(pipeline)}, "apply": {"a.yaml", target}} {
		c.relays[name], err = startRelay(c.route, servers...)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(c.dir, file.name), []byte(c.relays[name].addresses.Replace(file.text)), 0o600); err != nil {
			return err
		}
	}
	return c.everywhere("CREATE TABLE " + c.app.ledger + " (serial int PRIMARY KEY)")
}

func (c *chaos) makeSubscriber() (err error) {
	for _, statement := range []string{"ALTER SYSTEM SET wal_retrieve_retry_interval = '200ms'", "SELECT pg_reload_conf()", "CREATE DATABASE " + c.name + "_subscriber"} {
		if _, err := c.copyServer.DB.ExecContext(c.ctx, statement); err != nil {
			return err
		}
	}
	c.subscriber, err = c.copyServer.Open(c.name + "_subscriber")
	if err != nil {
		return err
	}
	c.cleanup = append(c.cleanup, func() {
		for _, statement := range []string{"ALTER SUBSCRIPTION feed DISABLE", "ALTER SUBSCRIPTION feed SET (slot_name = NONE)", "DROP SUBSCRIPTION feed"} {
			_, _ = c.subscriber.Exec(statement) // it may have none
		}
		c.subscriber.Close()
	})
	return c.everywhere("CREATE SCHEMA shop")
}

func (c *chaos) close() {
	_ = c.app.close() // judge has told of its error
	c.pipelineScenario.close()
	c.discard(c.route)
	for _, database := range []string{"_subscriber", "_p_postgres"} {
		_, _ = c.copyServer.DB.Exec("DROP DATABASE IF EXISTS " + c.name + database + " WITH (FORCE)")
	}
}

// discard keeps hundreds of histories from filling a server.
func (c *chaos) discard(r *route) {
	r.close()
	if r.postgres != nil {
		_, _ = r.postgres.DB.Exec("DROP DATABASE " + r.name + " WITH (FORCE)")
	} else {
		_, _ = r.mysql.DB.Exec("DROP DATABASE " + r.name + "; DROP DATABASE " + r.name + "_expected")
	}
}

// plainly runs statements in the source between two of the writers' transactions.
func (c *chaos) plainly(statements string) error {
	c.app.pause()
	defer c.app.resume()
	c.app.note(&entry{statements: []string{statements}})
	if _, err := c.db.ExecContext(c.ctx, statements); err != nil {
		return err
	}
	return c.app.findTables()
}

func (c *chaos) everywhere(statements string) error {
	if c.subscriber != nil {
		if _, err := c.subscriber.ExecContext(c.ctx, statements); err != nil {
			return err
		}
	}
	return c.plainly(statements)
}

func (c *chaos) fillTable(args []string) error {
	columns, err := c.columnsOf(c.db, args[0])
	if err != nil {
		return err
	}
	ids := make([]int, atoi(args[1]))
	for i := range ids {
		ids[i] = i
	}
	insert := newDice(c.app.seed, uint64(len(ids))<<32, c.postgres != nil).insert(args[0], columns, ids...)
	return c.plainly(fmt.Sprintf("DELETE FROM %s WHERE id < %d; %s", args[0], len(ids), insert))
}

// bloat makes an empty table too large for apply to alter it as written.
func (c *chaos) bloat(args []string) error {
	_, err := c.db.ExecContext(c.ctx, fmt.Sprintf(`ALTER TABLE %s SET (fillfactor = 10); DO 'BEGIN
		WHILE pg_relation_size(''%[1]s'') < 4200000 LOOP INSERT INTO %[1]s (id) SELECT generate_series(1, 1000); DELETE FROM %[1]s; END LOOP;
		END'; ALTER TABLE %[1]s RESET (fillfactor)`, args[0]))
	return err
}

func (c *chaos) subscribe(args []string) error {
	if err := c.exec("CREATE PUBLICATION feed FOR " + args[0]); err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(c.postgres.Addr)
	if _, err := c.subscriber.ExecContext(c.ctx, fmt.Sprintf("CREATE SUBSCRIPTION feed CONNECTION 'host=%s port=%s dbname=%s user=postgres' PUBLICATION feed WITH (%s)",
		host, port, c.name, strings.Join(slices.Concat(args[1:], []string{"slot_name = " + c.name + "_feed"}), ", "))); err != nil {
		return err
	}
	return eventually("the subscriber's first copy", func() (ready bool, err error) {
		err = c.subscriber.QueryRowContext(c.ctx, "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel").Scan(&ready)
		return ready, err
	})
}

// atoi reads a number of a history.
func atoi(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		panic(err)
	}
	return n
}
