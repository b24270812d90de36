// Package session gives an apply its connections to one server, and bounds how long they hold others up.
//
// It keeps three promises.
//
//   - One process works on a run at a time. It holds a claim, and each write to the journal and each
//     new session fails once that claim is lost.
//   - A process that is killed, frozen or cut off keeps no lock for long. The server ends its sessions
//     after some seconds of silence.
//   - Locks that the application would queue behind are taken only in an Attempt, which gives up at
//     a deadline.
package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/migrate"
	"instep/internal/postgres"
)

const oldestVersion = 140000

// idleInTransaction is the SQLSTATE with which the server ends a session that has been silent for too long.
const idleInTransaction = "25P03"

// Server is one database, and this process's claim on it.
type Server struct {
	Address postgres.Address
	// Pool is for the journal, and for watching other sessions. It never runs the script's statements.
	Pool     *pgxpool.Pool
	Database string
	Version  int // as server_version_num
	// Trace, if not nil, is given each query.
	Trace func(sql string)

	claim *claim // nil before Claim
}

// NewServer identifies the server behind a pool, and refuses one that is too old. The caller closes the pool.
func NewServer(ctx context.Context, address postgres.Address, pool *pgxpool.Pool, trace func(sql string)) (*Server, error) {
	s := &Server{Address: address, Pool: pool, Trace: trace}
	err := pool.QueryRow(ctx, "SELECT current_database(), current_setting('server_version_num')::int").Scan(&s.Database, &s.Version)
	if err != nil {
		return nil, err
	}
	if s.Version < oldestVersion {
		return nil, fmt.Errorf("%s is version %d, and instep needs 14 or later", address, s.Version/10000)
	}
	return s, nil
}

// Severity says what an error from a server means for a run.
func Severity(err error) migrate.Severity {
	code, class := postgres.Code(err), postgres.Class(err)
	switch {
	case errors.Is(err, errClaimLost), code == idleInTransaction, class == "08", class == "57" && code != postgres.QueryCanceled:
		return migrate.Disconnected
	case code == "" && isOfNetwork(err):
		return migrate.Disconnected
	case code != "" && postgres.Passing(err):
		return migrate.Passing
	}
	return migrate.Fatal
}

func isOfNetwork(err error) bool {
	_, network := errors.AsType[net.Error](err)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	return network || connecting || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, pgconn.ErrConnClosed)
}
