// Package alter changes the schema of a live PostgreSQL database.
//
// Each transaction of a script is first rehearsed on empty clones, in a transaction that is rolled
// back, to learn from the server whether it rewrites, scans or builds an index. One that does none
// of that on a large table runs as written, under a lock deadline. Otherwise its one slow statement
// is prepared out of sight, as concurrent indexes, validated constraints or a shadow table, and then
// takes effect in one brief transaction together with its entry in the journal.
package alter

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
	"instep/internal/postgres/subscribers"
	"instep/internal/schema"
)

const oldestVersion = 140000

// idleInTransaction is the SQLSTATE with which the server ends a session that has been silent for too long.
const idleInTransaction = "25P03"

// Config is a database, and the subscribers that are changed with it.
type Config struct {
	Address     postgres.Address
	Subscribers []postgres.Address
	// Wanted says whether a new table may be published unasked.
	Wanted func(schema.Name) bool
	// Foresee has the steps of a plan say what copies will see of them.
	Foresee bool
	Trace   func(sql string)
}

// Server implements migrate.Database.
type Server struct {
	Config
	pool     *pgxpool.Pool // for the journal, and for watching other sessions
	database string
	version  int
	claim    *claim
	migrated string // see historySchema

	// node is its place among the servers, and fleet all of them if it is their source. See discover.
	node  *subscribers.Node
	fleet *subscribers.Fleet
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Server, error) {
	pool, err := config.Address.Pool(ctx, 4, config.Trace)
	if err != nil {
		if postgres.Passing(err) {
			err = fmt.Errorf("%w: %w", migrate.ErrDisconnected, err)
		}
		return nil, err
	}
	s := &Server{Config: config, pool: pool}
	if err := s.identify(ctx); err != nil {
		pool.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) identify(ctx context.Context) error {
	err := s.pool.QueryRow(ctx, "SELECT current_database(), current_setting('server_version_num')::int").Scan(&s.database, &s.version)
	if err == nil && s.version < oldestVersion {
		err = fmt.Errorf("%s is version %d, and instep needs 14 or later", s.Address, s.version/10000)
	}
	return err
}

// discover finds the server's subscribers, unless it has, or is one itself.
func (s *Server) discover(ctx context.Context, opts migrate.Options) error {
	if s.node != nil {
		return nil
	}
	fleet, err := subscribers.Discover(ctx, &subscribers.Node{Name: s.Address.Name(), Address: s.Address, Pool: s.pool}, s.Subscribers, opts.IgnoredSlots, s.Trace)
	if err == nil {
		s.node, s.fleet = fleet.Source, fleet
	}
	return err
}

// Schema implements migrate.Database.
func (s *Server) Schema() string { return s.database }

// Close implements migrate.Database.
func (s *Server) Close() {
	s.release()
	if s.fleet != nil {
		s.fleet.Close()
	}
	s.pool.Close()
}

// Severity implements migrate.Database.
func (s *Server) Severity(err error) migrate.Severity {
	_, network := errors.AsType[net.Error](err)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	switch code, class := postgres.Code(err), postgres.Class(err); {
	case errors.Is(err, errClaimLost), code == idleInTransaction, class == "08", class == "57" && code != postgres.QueryCanceled:
		return migrate.Disconnected
	case code == "" && (network || connecting || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, pgconn.ErrConnClosed)):
		return migrate.Disconnected
	case code != "" && postgres.Passing(err):
		return migrate.Passing
	}
	return migrate.Fatal
}
