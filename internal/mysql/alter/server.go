// Package alter applies schema changes to MySQL and MariaDB. It is the engine behind package migrate.
//
// This package runs a script, one unit at a time, so that each takes effect exactly once:
//
//   - A write of rows commits together with its update of the journal: see transaction.go.
//   - DDL cannot, so it shares a packet with that update: see direct.go.
//   - An ALTER that would block writes becomes a rebuild, which package online runs: see alter_table.go.
//
// The packages below it, each of which imports only those that come after it here:
//
//	online     a rebuild from its start, or an interruption, to its end
//	chunked    an UPDATE or a DELETE in chunks, under --batch
//	plan       rehearsals, which pick each ALTER's method
//	script     the user's SQL, read into units
//	swap       putting shadows in place, on MySQL and on MariaDB
//	capture    the keys of changed rows, from the binary log or triggers
//	shadow     making, filling and comparing shadow tables
//	preflight  the settings and privileges that a rebuild needs
//	throttle   replica lag and server load
//	journal    runs, claims and the history of a folder
//	spec       what a rebuild is to do, as the journal stores it
//	rowkey     the keys of rows, as text and in SQL
//	ddl        instep's own DDL, and the connection that runs it
package alter

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/check"
	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/online"
	"instep/internal/mysql/alter/preflight"
	"instep/internal/mysql/alter/script"
)

const (
	// minVersion is the first that allows temporary tables inside transactions under GTIDs.
	minVersion = 80013
	minMariaDB = 101100
)

// Server is a connected MySQL or MariaDB server. It implements history.Database.
type Server struct {
	db      *mysql.DB
	journal *journal.Journal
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
	return &Server{db: db, journal: journal.New(db)}, nil
}

// unreachable keeps an error's text and makes it a migrate.ErrDisconnected.
type unreachable struct{ error }

func (unreachable) Is(target error) bool { return target == migrate.ErrDisconnected }

// Schema implements migrate.Database.
func (s *Server) Schema() string { return s.db.Address.Schema() }

// Close implements migrate.Database.
func (s *Server) Close() {
	s.journal.Release()
	s.db.Close()
}

// Check implements migrate.Database.
func (s *Server) Check(ctx context.Context) ([]check.Finding, error) {
	return preflight.Findings(ctx, s.db)
}

// Load implements migrate.Database.
func (s *Server) Load(ctx context.Context, sources []migrate.Source) (migrate.Script, error) {
	loaded, err := script.Load(ctx, s.db, sources)
	if err != nil {
		return nil, err
	}
	return &runner{server: s, db: s.db, journal: s.journal, script: loaded, nontransactional: nontransactional{}}, nil
}

// EndsInside implements migrate.Lexer.
func (s *Server) EndsInside(ctx context.Context, sql string) (bool, error) {
	return script.EndsInside(ctx, s.db, sql)
}

// Claim implements migrate.Database.
func (s *Server) Claim(ctx context.Context, runID string, tables []string) (context.Context, error) {
	return s.journal.Acquire(ctx, runID, tables)
}

// Severity implements migrate.Database.
func (s *Server) Severity(err error) migrate.Severity {
	switch {
	case mysql.IsDisconnect(err):
		return migrate.Disconnected
	case mysql.IsPassing(err), errors.Is(err, online.ErrNotReady):
		return migrate.Passing
	}
	return migrate.Fatal
}

// Undo implements migrate.Database.
func (s *Server) Undo(ctx context.Context, job *migrate.Job) error {
	state, err := journal.DecodeInFlight(job.Run.Position.InFlight)
	if err != nil {
		return err
	}
	if state.Batch != nil {
		return state.Batch.Undo(ctx, job)
	}
	if state.Rebuild != nil {
		return online.New(s.db, s.journal, job, state.Advance, state.Group()).Undo(ctx)
	}
	applied, err := tookEffect(ctx, s.db, state.Direct)
	switch {
	case applied:
		return s.journal.Advance(ctx, job.Run.ID, state.Advance)
	case err != nil && !errors.Is(err, migrate.ErrUnknownOutcome):
		return err
	}
	return job.SaveInFlight(ctx, nil)
}

// Journal implements migrate.Database.
func (s *Server) Journal() migrate.Journal { return s.journal }

// History implements history.Database.
func (s *Server) History() history.Store { return s.journal.History() }

// ToolServer implements history.Database.
func (s *Server) ToolServer() history.ToolServer { return s.journal.ToolServer() }

// SessionReset implements history.Database.
func (s *Server) SessionReset(ctx context.Context) (string, error) {
	return script.SessionReset(ctx, s.db)
}

var _ history.Database = (*Server)(nil)
