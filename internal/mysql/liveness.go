package mysql

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	driver "github.com/go-sql-driver/mysql"

	"instep/internal/liveness"
)

// IdentitySQL gives the id of a connection, and the name of its server, as Thread takes them.
const IdentitySQL = "SELECT CAST(CONNECTION_ID() AS CHAR), " + serverName

const serverName = "CONCAT(@@hostname, ':', @@port, ' ', @@server_id)"

// Dial opens a socket that fails once it has gone silent.
func (a Address) Dial(ctx context.Context) (*liveness.Conn, error) {
	socket, err := (&net.Dialer{Timeout: a.cfg.Timeout}).DialContext(ctx, a.cfg.Net, a.cfg.Addr)
	if err != nil {
		return nil, err
	}
	return a.watcher.Watch(socket), nil
}

// watchedConnector makes connections that fail once they have gone silent.
type watchedConnector struct {
	address Address
	cfg     *driver.Config
}

func (watchedConnector) Driver() sqldriver.Driver { return driver.MySQLDriver{} }

func (w watchedConnector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	var socket *liveness.Conn
	cfg := w.cfg.Clone()
	cfg.DialFunc = func(ctx context.Context, _, _ string) (_ net.Conn, err error) {
		socket, err = w.address.Dial(ctx)
		if err != nil {
			return nil, err
		}
		return socket, nil
	}
	connector, err := driver.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	conn, err := connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	session, err := w.identify(ctx, conn)
	if err != nil {
		_ = conn.Close() // it has failed already
		return nil, err
	}
	socket.Identify(session)
	return conn, nil
}

func (w watchedConnector) identify(ctx context.Context, conn sqldriver.Conn) (liveness.Session, error) {
	rows, err := conn.(sqldriver.QueryerContext).QueryContext(ctx, IdentitySQL, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }() // Next has reported any failure
	row := make([]sqldriver.Value, 2)
	if err := rows.Next(row); err != nil {
		return nil, err
	}
	return w.address.Thread(fmt.Sprintf("%s", row[0]), fmt.Sprintf("%s", row[1])), nil
}

// Thread is the server's end of a connection that has just run IdentitySQL.
func (a Address) Thread(id, server string) liveness.Session {
	return thread{address: a, id: id, server: server, seen: time.Now()}
}

type thread struct {
	address    Address
	id, server string
	seen       time.Time
}

// awaitsClient are parts of the states in which a thread waits for the network, or has sent all of the binary log.
var awaitsClient = []string{"Sending to client", "Receiving from client", "Writing to net", "Reading from net", "sent all binlog"}

func (t thread) Probe(ctx context.Context, end bool) liveness.State {
	state, err := t.probe(ctx, end)
	switch {
	case err == nil:
		return state
	case IsDisconnect(err) || ctx.Err() != nil:
		return liveness.Unreachable
	}
	return liveness.Unknown
}

func (t thread) probe(ctx context.Context, end bool) (liveness.State, error) {
	cfg := t.address.Config()
	cfg.DBName = ""
	cfg.Logger = &driver.NopLogger{}
	connector, err := driver.NewConnector(cfg)
	if err != nil {
		return 0, err
	}
	pool := sql.OpenDB(connector)
	defer pool.Close()
	q := runner{&DB{}, pool}
	state, err := t.state(ctx, q)
	if err == nil && state == liveness.Idle && end {
		err = Run(ctx, q, "KILL "+t.id)
	}
	return state, err
}

func (t thread) state(ctx context.Context, q Querier) (liveness.State, error) {
	// Another server, or this one after a restart, has given the id to someone else.
	age := time.Since(t.seen)
	server, err := QueryRow(ctx, q, "SELECT "+serverName)
	if err != nil {
		return 0, err
	}
	uptime, err := QueryRow(ctx, q, "SHOW GLOBAL STATUS LIKE 'Uptime'")
	if err != nil {
		return 0, err
	}
	if server.Text(0) != t.server || time.Duration(uptime.Int(1)+1)*time.Second < age {
		return liveness.Gone, nil
	}
	threads, err := q.Query(ctx, "SHOW PROCESSLIST")
	if err != nil {
		return 0, err
	}
	at := slices.IndexFunc(threads, func(r Row) bool { return r.Text(0) == t.id })
	if at < 0 {
		return liveness.Gone, nil
	}
	found := threads[at]
	command, state := found.Text(found.Index("Command")), found.Text(found.Index("State"))
	if command == "Sleep" || slices.ContainsFunc(awaitsClient, func(part string) bool { return strings.Contains(state, part) }) {
		return liveness.Idle, nil
	}
	return liveness.Working, nil
}
