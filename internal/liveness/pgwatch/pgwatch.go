// Package pgwatch watches connections to Postgres, for that engine and for a lake's catalog.
package pgwatch

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"instep/internal/liveness"
)

// Watch has every connection that is made with the config, or with a copy of it, watched.
func Watch(config *pgconn.Config) {
	plain := config.Copy()
	watcher := new(liveness.Watcher)
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := plain.DialFunc(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watcher.Watch(socket), nil
	}
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return plain.BuildFrontend(liveness.Beneath(w.(net.Conn)).Awaited(r), w)
	}
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		// Behind a pooler, the process id that came with the handshake is not the server's.
		results, err := conn.Exec(ctx, identitySQL).ReadAll()
		if err != nil {
			return err
		}
		row := results[0].Rows[0]
		liveness.Beneath(conn.Conn()).Identify(backend{config: plain, pid: row[0], seen: row[1], serverStart: row[2]})
		return nil
	}
}

const identitySQL = "SELECT pg_catalog.pg_backend_pid(), extract(epoch FROM pg_catalog.clock_timestamp()), " +
	"extract(epoch FROM pg_catalog.pg_postmaster_start_time())"

// backend is a server process. One with its id is another if it began after this was seen, or on another server.
type backend struct {
	config                 *pgconn.Config
	pid, seen, serverStart []byte
}

// A WAL sender that waits for WAL answers its client at once, so its silence is not that of work.
const probeSQL = `
	SELECT idle, CASE WHEN idle AND $3::bool THEN pg_terminate_backend(pid) END
	FROM pg_stat_activity, coalesce(wait_event IN ('ClientRead', 'ClientWrite') OR wait_event LIKE 'WalSender%' AND query LIKE 'START\_REPLICATION%', false) idle
	WHERE pid = $1::int AND extract(epoch FROM backend_start) <= $2::numeric AND extract(epoch FROM pg_postmaster_start_time()) = $4::numeric`

func (b backend) Probe(ctx context.Context, end bool) liveness.State {
	rows, err := b.query(ctx, end)
	_, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case refused:
		return liveness.Unknown
	case err != nil:
		return liveness.Unreachable
	case len(rows) == 0:
		return liveness.Gone
	case string(rows[0][0]) == "t":
		return liveness.Idle
	}
	return liveness.Working
}

func (b backend) query(ctx context.Context, end bool) ([][][]byte, error) {
	conn, err := pgconn.ConnectConfig(ctx, b.config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close(ctx) }() // the answer is in
	// Only the role that logged in is sure to see its own sessions.
	if _, err := conn.Exec(ctx, "SET ROLE NONE").ReadAll(); err != nil {
		return nil, err
	}
	ends := []byte("f")
	if end {
		ends = []byte("t")
	}
	result := conn.ExecParams(ctx, probeSQL, [][]byte{b.pid, b.seen, ends, b.serverStart}, nil, nil, nil).Read()
	return result.Rows, result.Err
}
