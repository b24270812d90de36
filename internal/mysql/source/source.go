// Package source follows a MySQL or MariaDB server through its binary log, as the source of one copy.
// It writes nothing there.
//
// One goroutine reads the log ahead, and the stream takes it from there transaction by transaction.
// DDL goes to package tracker, which keeps the tables' definitions as of the stream's position, and row
// events go to package rows. Beside the stream, a scanner reads the catalog now and then, which checks
// those definitions. Package snapshot reads tables for a backfill.
//
// Orders count transactions, since files and offsets change with the server. So a transaction has
// the same order whether it is replayed from the same server or, after a failover, from another.
package source

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"instep/internal/change"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/source/server"
	"instep/internal/mysql/source/snapshot"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/schema"
)

// Config describes what one copy follows.
type Config struct {
	Address        mysql.Address
	Pipeline, Copy string
	Patterns       mask.Patterns
	Trace          func(sql string)
}

// Source implements contract.Source.
type Source struct {
	server    *server.Server
	catalog   catalog.Reader
	log       binaryLog
	preflight preflight
	lock      *copyLock
	snapshots *snapshot.Pool

	stream  atomic.Pointer[stream]
	closing sync.Once
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Source, error) {
	db, err := mysql.Open(ctx, config.Address, config.Trace)
	if mysql.Is(err, mysql.ErLogin...) {
		return nil, contract.Fatal{Err: err}
	}
	if err != nil {
		return nil, err
	}
	db.LimitConnections() // every table that waits for its load asks where the log ends
	srv, err := server.Identify(ctx, db)
	if err != nil {
		db.Close()
		return nil, err
	}
	reader := catalog.Reader{DB: db, Scope: catalog.NewScope(db, config.Patterns)}
	return &Source{
		server:    srv,
		catalog:   reader,
		log:       binaryLog{srv},
		preflight: preflight{srv, reader},
		lock:      newCopyLock(db, config.Pipeline, config.Copy),
		snapshots: snapshot.NewPool(srv, reader),
	}, nil
}

// Close implements contract.Source.
func (s *Source) Close() {
	s.closing.Do(func() {
		if st := s.stream.Load(); st != nil {
			st.close()
		}
		s.lock.release()
		s.snapshots.Close()
		s.server.DB.Close()
	})
}

// Lock implements contract.Source.
func (s *Source) Lock(ctx context.Context) error { return s.lock.acquire(ctx) }

// Detach has nothing to remove, but refuses while the copy is being fed, as on any source.
func (s *Source) Detach(ctx context.Context) ([]string, error) {
	if err := s.Lock(ctx); err != nil {
		return nil, err
	}
	return []string{"the server keeps nothing for a copy, so there is nothing to remove"}, nil
}

// Inspect implements contract.Source.
func (s *Source) Inspect(ctx context.Context, position *change.Position) (contract.Inspection, error) {
	holder, err := s.lock.holder(ctx)
	if err != nil || position == nil {
		return contract.Inspection{Holder: holder}, err
	}
	found, err := s.log.inspect(ctx, *position)
	found.Holder = holder
	return found, err
}

// Now implements contract.Source.
func (s *Source) Now(ctx context.Context) (uint64, error) {
	st := s.stream.Load()
	if st == nil {
		return 0, errors.New("the stream has not begun")
	}
	end, err := binlog.End(ctx, s.server.DB)
	if err != nil {
		return 0, err
	}
	return st.await(ctx, end)
}

// Horizon implements contract.Source.
func (s *Source) Horizon(ctx context.Context) (func(change.Position) bool, error) {
	end, err := binlog.End(ctx, s.server.DB)
	return func(p change.Position) bool {
		at, err := decodeBookmark(p)
		return err == nil && at.Server == s.server.ID && !at.Before(end)
	}, err
}

// AwaitWriters implements contract.Source. A transaction that is still open will be logged later, and
// in full, so only those that are committing matter.
func (s *Source) AwaitWriters(ctx context.Context, _ schema.TableID, waiting func(string)) error {
	_, err := s.server.AwaitCommits(ctx, waiting)
	return err
}

// Open implements contract.Source. Only a stream needs to know just what a keyless table's snapshot sees.
func (s *Source) Open(ctx context.Context, table *schema.Table) (contract.Snapshot, error) {
	return s.snapshots.Open(ctx, table, len(table.Key) == 0 && s.stream.Load() != nil)
}

// Tables implements contract.Source.
func (s *Source) Tables(ctx context.Context) ([]change.Definition, error) {
	tables, err := s.catalog.Read(ctx, nil)
	return tables.Definitions(), err
}

// Lists implements contract.Source.
func (s *Source) Lists(name schema.Name) bool { return s.catalog.Scope.Wants(name) }

// Has implements contract.Source. A table that the account may not see is taken to be there.
func (s *Source) Has(ctx context.Context, name schema.Name) (bool, error) {
	t, err := s.catalog.Describe(ctx, s.server.DB, name)
	return t != nil, err
}
