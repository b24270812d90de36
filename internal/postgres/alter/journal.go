package alter

import (
	"context"

	"instep/internal/migrate"
)

// Package migrate asks the Server itself for its journal and its history. Package journal has both.

// Run implements migrate.Journal.
func (s *Server) Run(ctx context.Context, id string) (*migrate.Run, error) {
	return s.journal.Run(ctx, id)
}

// Unfinished implements migrate.Journal.
func (s *Server) Unfinished(ctx context.Context) ([]*migrate.Run, error) {
	return s.journal.Unfinished(ctx)
}

// Store implements migrate.Journal.
func (s *Server) Store(ctx context.Context, run *migrate.Run) error { return s.journal.Store(ctx, run) }

// Forget implements migrate.Journal.
func (s *Server) Forget(ctx context.Context, id string) error { return s.journal.Forget(ctx, id) }

// SaveInFlight implements migrate.Journal.
func (s *Server) SaveInFlight(ctx context.Context, id string, state []byte) error {
	return s.journal.SaveInFlight(ctx, id, state)
}

// SaveProgress implements migrate.Journal.
func (s *Server) SaveProgress(ctx context.Context, id string, p migrate.Progress) error {
	return s.journal.SaveProgress(ctx, id, p)
}

// Controls implements migrate.Journal.
func (s *Server) Controls(ctx context.Context, id string) (migrate.Controls, error) {
	return s.journal.Controls(ctx, id)
}

// Steer implements migrate.Journal.
func (s *Server) Steer(ctx context.Context, id string, command migrate.Command) error {
	return s.journal.Steer(ctx, id, command)
}

// Records implements migrate.History.
func (s *Server) Records(ctx context.Context) ([]migrate.Record, error) {
	return s.history.Records(ctx)
}

// Remember implements migrate.History.
func (s *Server) Remember(ctx context.Context, records ...migrate.Record) error {
	return s.history.Remember(ctx, records...)
}

// Rival implements migrate.History.
func (s *Server) Rival(ctx context.Context) (string, error) { return s.history.Rival(ctx) }

// SessionReset implements migrate.History.
func (s *Server) SessionReset(context.Context) (string, error) { return "RESET ALL; RESET ROLE", nil }
