// Package alter applies schema changes to MySQL and MariaDB: it is the engine behind package migrate and the
// dialect behind package rebuild.
//
// It never works out what an ALTER means. It rehearses the statement on empty copies of the
// table and its neighbours, and reads the result, or the error, from the server.
package alter

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/mysql"
)

const (
	// minVersion is the first that allows temporary tables inside transactions under GTIDs.
	minVersion = 80013
	minMariaDB = 101100
)

// errNotReady marks a setting or privilege that has been lost since a rebuild began.
var errNotReady = errors.New("cannot resume")

// Server is a connected MySQL server. It implements migrate.Database.
type Server struct {
	*journal
	db    *mysql.DB
	trace func(sql string)
}

// Open connects to a server that instep supports. If trace is not nil it is given every statement.
func Open(ctx context.Context, address mysql.Address, trace func(sql string)) (*Server, error) {
	db, err := mysql.Open(ctx, address, trace)
	switch {
	case mysql.IsDisconnect(err):
		return nil, unreachable{err}
	case err != nil:
		return nil, err
	case db.Version < minVersion || db.IsMariaDB() && db.Version < minMariaDB:
		db.Close()
		return nil, fmt.Errorf("%s runs %s, and instep needs MySQL 8.0.13 or MariaDB 10.11, or later", address, db.Banner)
	}
	return &Server{journal: &journal{db: db}, db: db, trace: trace}, nil
}

// unreachable keeps an error's text and makes it a migrate.ErrDisconnected.
type unreachable struct{ error }

func (unreachable) Is(target error) bool { return target == migrate.ErrDisconnected }

// Schema implements migrate.Database.
func (s *Server) Schema() string { return s.db.Address.Schema() }

// Close implements migrate.Database.
func (s *Server) Close() {
	if s.claim != nil {
		s.claim.release()
	}
	s.db.Close()
}

// Severity implements migrate.Database.
func (s *Server) Severity(err error) migrate.Severity {
	switch {
	case mysql.IsDisconnect(err):
		return migrate.Disconnected
	case mysql.IsPassing(err), errors.Is(err, errNotReady):
		return migrate.Passing
	}
	return migrate.Fatal
}

// Undo implements migrate.Database.
func (s *Server) Undo(ctx context.Context, job *migrate.Job) error {
	state, err := decodeInFlight(job.Run.InFlight)
	if err != nil {
		return err
	}
	if state.Rebuild != nil {
		return s.crewFor(job, state).undo(ctx)
	}
	applied, err := s.tookEffect(ctx, state.Direct)
	switch {
	case applied:
		return s.write(ctx, advanceSQL(job.Run.ID, state.Advance))
	case err != nil && !errors.Is(err, migrate.ErrUnknownOutcome):
		return err
	}
	return job.SaveInFlight(ctx, nil)
}

// retryable turns a lock attempt that gave way into the error that Job.Retry repeats.
func retryable(err error) error {
	if _, ok := errors.AsType[*mysql.BlockedError](err); ok {
		return blocked{err}
	}
	return err
}

// blocked keeps an error's text and makes it a migrate.ErrBlocked.
type blocked struct{ error }

func (blocked) Is(target error) bool { return target == migrate.ErrBlocked }
