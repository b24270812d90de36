package liveness_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/blob"
	"instep/internal/clickhouse"
	"instep/internal/lake/catalog"
	"instep/internal/liveness"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
	"instep/internal/postgres"
	"instep/internal/testdb"
)

// slow outlasts every verdict, and is in seconds. A dead connection must have failed within patience.
const (
	slow     = 9
	patience = 40 * time.Second
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "32") // they only wait
	liveness.Period = 750 * time.Millisecond
	for _, variable := range new(testdb.S3).Env() {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value) // the names are valid
	}
	m.Run()
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// client has one connection, and takes locks that last as long as that.
type client struct {
	exec func(ctx context.Context, sql string) error
	// lock waits for a lock of a name, and sleep for so many seconds.
	lock, sleep string
	close       func()
}

func proxyFor(t *testing.T, server string) *testdb.Proxy {
	proxy := must(testdb.StartProxy(t.Context(), server, nil))(t)
	t.Cleanup(proxy.Close)
	return proxy
}

func succeeds(t *testing.T, work func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := work(ctx); err != nil {
		t.Fatal(err)
	}
}

func fails(t *testing.T, work func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := work(ctx); err == nil || ctx.Err() != nil {
		t.Fatalf("the silence was not noticed: %v", err)
	}
}

func (c client) run(format string, args ...any) func(context.Context) error {
	return func(ctx context.Context) error { return c.exec(ctx, fmt.Sprintf(format, args...)) }
}

func parallel(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}

// testSessions takes a function that reads an address once, and connects to it any number of times.
func testSessions(t *testing.T, server string, at func(t *testing.T, hostPort string) func() client) {
	parallel(t, "a slow statement is spared", func(t *testing.T) {
		c := at(t, server)()
		succeeds(t, c.run(c.sleep, slow))
	})
	parallel(t, "a wait for a lock and its idle holder are spared", func(t *testing.T) {
		connect := at(t, server)
		holder, waiter := connect(), connect()
		succeeds(t, holder.run(holder.lock, 1))
		alive := make(chan error, 1)
		time.AfterFunc(slow*time.Second, func() {
			alive <- holder.exec(t.Context(), "SELECT 1")
			holder.close()
		})
		succeeds(t, waiter.run(waiter.lock, 1))
		succeeds(t, func(context.Context) error { return <-alive })
	})
	parallel(t, "the locks of silent connections are freed", func(t *testing.T) {
		proxy := proxyFor(t, server)
		connect := at(t, proxy.Addr)
		used, unused := connect(), connect()
		succeeds(t, used.run(used.lock, 2))
		succeeds(t, unused.run(used.lock, 3))
		proxy.Silence()
		fails(t, used.run("SELECT 1"))
		unused.close()
		next := connect()
		succeeds(t, next.run(next.lock, 2))
		succeeds(t, next.run(next.lock, 3))
	})
	parallel(t, "a frozen server is noticed", func(t *testing.T) {
		proxy := proxyFor(t, server)
		connect := at(t, proxy.Addr)
		c := connect()
		succeeds(t, c.run(c.lock, 4))
		proxy.Freeze()
		fails(t, c.run("SELECT 1"))
		proxy.Thaw()
		succeeds(t, connect().run(c.lock, 4))
	})
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	server := must(testdb.StartPostgres(t.Context(), "18", testdb.HastyPostgres...))(t)
	t.Cleanup(server.Close)
	must(server.DB.Exec("CREATE ROLE owner; CREATE ROLE app LOGIN PASSWORD 'p' NOINHERIT IN ROLE owner; ALTER ROLE app SET role = owner"))(t)
	testSessions(t, server.Addr, func(t *testing.T, hostPort string) func() client {
		address := must(postgres.ParseAddress("postgres://app:p@" + hostPort + "/postgres"))(t)
		return func() client {
			conn := must(address.AsUser(t.Context(), nil))(t)
			return client{
				exec: func(ctx context.Context, sql string) error { return postgres.ExecAll(ctx, conn, sql) },
				lock: "SELECT pg_advisory_lock(%d)", sleep: "SELECT pg_sleep(%d)", close: func() { _ = conn.Close(t.Context()) },
			}
		}
	})
	parallel(t, "a lake's catalog", func(t *testing.T) {
		proxy := proxyFor(t, server.Addr)
		address := must(catalog.ParseServer("postgres://postgres@" + proxy.Addr + "/postgres"))(t)
		c := must(address.Open(t.Context(), "file:///lake", true))(t)
		defer c.Close()
		proxy.Freeze()
		fails(t, func(ctx context.Context) error {
			_, err := c.Tables(ctx)
			return err
		})
	})
}

func TestMySQL(t *testing.T) {
	t.Parallel()
	testMySQL(t, must(testdb.StartMySQL(t.Context(), testdb.Hasty...))(t))
}

func TestMariaDB(t *testing.T) {
	t.Parallel()
	testMySQL(t, must(testdb.StartMariaDB(t.Context(), testdb.Hasty...))(t))
}

func testMySQL(t *testing.T, server *testdb.MySQL) {
	t.Cleanup(server.Close)
	must(server.DB.Exec("CREATE USER app@'127.0.0.1' IDENTIFIED BY 'p'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO app@'127.0.0.1'"))(t)
	open := func(t *testing.T, hostPort string) *mysql.DB {
		db := must(mysql.Open(t.Context(), must(mysql.ParseAddress("mysql://app:p@"+hostPort))(t), nil))(t)
		t.Cleanup(db.Close)
		return db
	}
	testSessions(t, server.Addr, func(t *testing.T, hostPort string) func() client {
		db := open(t, hostPort)
		return func() client {
			conn := must(db.Conn(t.Context()))(t)
			return client{
				exec: func(ctx context.Context, sql string) error { return mysql.Run(ctx, conn, sql) },
				lock: "SELECT GET_LOCK('%d', 3600)", sleep: "SELECT SLEEP(%d)", close: conn.Close,
			}
		}
	})
	parallel(t, "the binary log", func(t *testing.T) {
		proxy := proxyFor(t, server.Addr)
		db := open(t, proxy.Addr)
		from := binlog.Start{Position: must(binlog.End(t.Context(), db))(t)}
		began := time.Now()
		time.AfterFunc(slow*time.Second, proxy.Silence)
		fails(t, func(ctx context.Context) error { return binlog.Listen(ctx, db, from, deaf{}) })
		if time.Since(began) < slow*time.Second {
			t.Fatal("a log without writes was taken for a dead one")
		}
		succeeds(t, func(ctx context.Context) (err error) {
			for dumps := 1; dumps > 0 && err == nil; time.Sleep(50 * time.Millisecond) {
				err = server.DB.QueryRowContext(ctx, "SELECT COUNT(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'").Scan(&dumps)
			}
			return err
		})
	})
}

type deaf struct{}

func (deaf) Wants(syntax.Name) bool   { return false }
func (deaf) Event(binlog.Event) error { return nil }
func (deaf) Reached(binlog.Position)  {}

func TestClickHouse(t *testing.T) {
	t.Parallel()
	server := must(testdb.StartClickHouse(t.Context()))(t)
	t.Cleanup(server.Close)
	must(server.Query(t.Context(), "CREATE TABLE default.t (n UInt64) ENGINE = Null"))(t)
	must(server.Query(t.Context(), "CREATE TABLE default.slow (n UInt64, x UInt8 DEFAULT sleep(2.3) + sleep(2.4) + sleep(2.5) + sleep(2.6)) ENGINE = Memory"))(t)
	open := func(t *testing.T, hostPort string) *clickhouse.DB {
		db := must(clickhouse.Open(t.Context(), must(clickhouse.ParseAddress("clickhouse://"+hostPort))(t), nil, nil))(t)
		t.Cleanup(db.Close)
		return db
	}
	query := func(db *clickhouse.DB, sql string, each func()) func(context.Context) error {
		return func(ctx context.Context) error {
			var ignored proto.Results
			return db.Do(ctx, ch.Query{Body: sql, Result: ignored.Auto(), OnResult: func(context.Context, proto.Block) error {
				each()
				return nil
			}})
		}
	}
	parallel(t, "a slow query that sends nothing is spared", func(t *testing.T) {
		succeeds(t, query(open(t, server.Addr), fmt.Sprintf("SELECT sum(sleepEachRow(1)) FROM numbers(%d) SETTINGS max_block_size = 1, interactive_delay = 60000000", slow), func() {}))
	})
	parallel(t, "a slow insert is spared", func(t *testing.T) {
		began := time.Now()
		succeeds(t, func(ctx context.Context) error {
			return open(t, server.Addr).Do(ctx, ch.Query{Body: "INSERT INTO default.slow (n) VALUES", Input: proto.Input{{Name: "n", Data: &proto.ColUInt64{1}}}})
		})
		if time.Since(began) < slow*time.Second {
			t.Fatal("the insert was not slow")
		}
	})
	for name, fail := range map[string]func(*testdb.Proxy){"silent": (*testdb.Proxy).Silence, "frozen": (*testdb.Proxy).Freeze} {
		parallel(t, name+" before a query", func(t *testing.T) {
			proxy := proxyFor(t, server.Addr)
			db := open(t, proxy.Addr)
			fail(proxy)
			fails(t, query(db, "SELECT 1", func() {}))
			proxy.Thaw()
			succeeds(t, query(db, "SELECT 1", func() {}))
		})
	}
	parallel(t, "an endless query is ended", func(t *testing.T) {
		proxy := proxyFor(t, server.Addr)
		fails(t, query(open(t, proxy.Addr), "SELECT sleepEachRow(0.05) AS endless FROM system.numbers SETTINGS max_block_size = 1", proxy.Silence))
		succeeds(t, func(ctx context.Context) (err error) {
			for left := ""; left != "0\n" && err == nil; time.Sleep(50 * time.Millisecond) {
				left, err = server.Query(ctx, "SELECT count() FROM system.processes WHERE query LIKE '%AS end' || 'less%'")
			}
			return err
		})
	})
	parallel(t, "silent within an insert", func(t *testing.T) {
		proxy := proxyFor(t, server.Addr)
		db := open(t, proxy.Addr)
		fails(t, func(ctx context.Context) error {
			return db.Do(ctx, ch.Query{Body: "INSERT INTO default.t VALUES", Input: proto.Input{{Name: "n", Data: &proto.ColUInt64{1}}}, OnInput: func(context.Context) error {
				proxy.Silence()
				return io.EOF
			}})
		})
	})
}

type hiddenSession struct{}

func (hiddenSession) Probe(context.Context, bool) liveness.State { return liveness.Hidden }

func TestWaitForAHiddenSessionEnds(t *testing.T) {
	t.Parallel()
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	defer func() { _ = listener.Close() }()
	conn := new(liveness.Watcher).Watch(must(new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String()))(t))
	defer func() { _ = conn.Close() }()
	conn.Identify(hiddenSession{})
	began := time.Now()
	must(0, conn.SetReadDeadline(began.Add(2*patience)))(t)
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, liveness.ErrSilent) || time.Since(began) < slow*time.Second {
		t.Fatalf("got %v after %s", err, time.Since(began))
	}
}

// trickle passes on 64 kB each tenth of a second.
func trickle(to io.Writer, from io.Reader) {
	for buffer := make([]byte, 64<<10); ; time.Sleep(100 * time.Millisecond) {
		n, err := from.Read(buffer)
		if _, failure := to.Write(buffer[:n]); err != nil || failure != nil {
			return
		}
	}
}

func TestS3(t *testing.T) {
	t.Parallel()
	server := must(testdb.StartS3(t.Context()))(t)
	t.Cleanup(server.Close)
	hostPort := strings.TrimPrefix(server.Endpoint, "http://")
	open := func(t *testing.T, proxy *testdb.Proxy) blob.Store {
		address := strings.Replace(server.URL(t.Name()), hostPort, proxy.Addr, 1)
		return must(blob.Parse(address, blob.ParseOptions{Noun: "store"}))(t).Store()
	}
	slowProxy := func(t *testing.T) *testdb.Proxy {
		proxy := must(testdb.StartProxy(t.Context(), hostPort, func() (requests, replies testdb.Relay) { return trickle, trickle }))(t)
		t.Cleanup(proxy.Close)
		return proxy
	}
	parallel(t, "a silent connection is replaced", func(t *testing.T) {
		proxy := proxyFor(t, hostPort)
		bucket := open(t, proxy)
		write := func(ctx context.Context) error { return bucket.Write(ctx, "k", []byte("v")) }
		succeeds(t, write)
		proxy.Silence()
		succeeds(t, write)
		proxy.Freeze()
		fails(t, write)
	})
	parallel(t, "a download that stalls fails", func(t *testing.T) {
		proxy := slowProxy(t)
		bucket := open(t, proxy)
		succeeds(t, func(ctx context.Context) error { return bucket.Write(ctx, "k", make([]byte, 1<<20)) })
		fails(t, func(ctx context.Context) error {
			body := must(bucket.Stream(ctx, "k"))(t)
			must(body.Read(make([]byte, 1)))(t)
			proxy.Freeze()
			_, err := io.Copy(io.Discard, body)
			closeErr := body.Close()
			return errors.Join(err, closeErr)
		})
	})
	parallel(t, "a slow transfer is spared", func(t *testing.T) {
		bucket := open(t, slowProxy(t))
		data := bytes.Repeat([]byte("x"), slow*10*64<<10)
		succeeds(t, func(ctx context.Context) error { return bucket.Write(ctx, "k", data) })
		succeeds(t, func(ctx context.Context) error {
			_, err := bucket.Read(ctx, "k")
			return err
		})
	})
}
