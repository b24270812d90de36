package backup

import (
	"context"

	"instep/internal/clickhouse/backup/create"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/restore"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/clickhouse/backup/transfer"
)

// The old names of what has moved.
type (
	// Server is host.Server.
	Server = host.Server
	// Options is transfer.Options.
	Options = transfer.Options
	// CreateOptions is create.Options.
	CreateOptions = create.Options
	// Created is create.Result.
	Created = create.Result
	// RestoreOptions is restore.Options.
	RestoreOptions = restore.Options
	// Restored is restore.Result.
	Restored = restore.Result
	// PruneOptions is store.PruneOptions.
	PruneOptions = store.PruneOptions
	// Removal is store.Removal.
	Removal = store.Removal
	// Summary is store.Summary.
	Summary = store.Summary
	// Verdict is store.Verification.
	Verdict = store.Verification
)

// Complete is store.Complete.
const Complete = store.Complete

// CheckName is store.CheckName.
func CheckName(name string) error { return store.CheckName(name) }

// Store is store.Store, with create.Run and restore.Run as its methods.
type Store struct{ *store.Store }

// OpenStore is store.Open.
func OpenStore(address string) (*Store, error) {
	s, err := store.Open(address)
	return &Store{s}, err
}

// Create is create.Run.
func (s *Store) Create(ctx context.Context, server Server, name string, opts CreateOptions) (Created, error) {
	return create.Run(ctx, s.Store, server, name, opts)
}

// Restore is restore.Run.
func (s *Store) Restore(ctx context.Context, server Server, name string, opts RestoreOptions) (Restored, error) {
	return restore.Run(ctx, s.Store, server, name, opts)
}
