// Package sink keeps a copy in PostgreSQL: ordinary tables, under the source's names.
//
// A table that readers see is written only between Prepare and Commit, in the one transaction that
// also stores the position. Until then its changes wait in temporary tables, and its new definition
// in memory. So a crash leaves nothing to undo, no lock is held while the source is being read, and a
// table that fails keeps a state that the source had.
//
// A generation that is being loaded is two tables in the copy's own schema: the rows that were read,
// and the changes that came meanwhile. Both can be written twice. When it is complete it becomes the
// readers' table, or, if users have built on the one that is there, its rows are merged into that.
//
// The Sink has these parts:
//
//   - naming says where each table is, and typeMapper which types its columns have.
//   - stateStore is the tables of the copy's own schema, and generations their picture in memory.
//   - session is the writer's one connection, with the changes that wait in it.
//   - A plan lists what a commit must do. A commit does that generation by generation, and a
//     transaction has its statements on single tables.
package sink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Config describes a copy.
type Config struct {
	Address postgres.Address
	// Owner tells this copy's tables and state from those of any other in the database.
	Owner string
	// Origin is the source, if that is Postgres. It is asked only about types that are not built in.
	Origin *postgres.Address
	// Home is the source's schema or database whose tables go to public, if that is not its name.
	Home  string
	Trace func(sql string)
}

const (
	oldestVersion = 150000 // for MERGE
	// connections bounds the loads that write at once. Idle ones are closed.
	connections = 16
)

// Sink implements contract.Transactional.
type Sink struct {
	address postgres.Address
	pool    *pgxpool.Pool
	version int

	names       naming
	types       typeMapper
	state       stateStore
	generations generations
	writer      session
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Sink, error) {
	pool, err := config.Address.Pool(ctx, connections, config.Trace)
	switch {
	case postgres.Class(err) == postgres.ClassAuthorization || postgres.Code(err) == postgres.InsufficientPrivilege:
		return nil, contract.Fatal{Err: err}
	case postgres.Code(err) == postgres.UnknownDatabase:
		return nil, contract.Fatalf("%w\n  create the database, or correct the copy's URL", err)
	case err != nil:
		return nil, err
	}
	version, err := checkServer(ctx, pool, config.Address)
	if err != nil {
		pool.Close()
		return nil, err
	}
	names := newNaming(config)
	state := stateStore{pool: pool, names: names}
	return &Sink{
		address: config.Address,
		pool:    pool,
		version: version,
		names:   names,
		types:   typeMapper{pool: pool, origin: config.Origin, trace: config.Trace},
		state:   state,
		writer:  session{state: state},
	}, nil
}

// checkServer refuses a server that cannot hold a copy, and returns its version.
func checkServer(ctx context.Context, q querier, address postgres.Address) (version int, err error) {
	var standby bool
	err = q.QueryRow(ctx, "SELECT current_setting('server_version_num')::int, pg_is_in_recovery()").Scan(&version, &standby)
	switch {
	case err != nil:
		return 0, err
	case version < oldestVersion:
		return 0, contract.Fatalf("%s is version %d, and a copy must be 15 or later", address, version/10000)
	case standby:
		return 0, fmt.Errorf("%s is a standby; name the primary as the copy", address)
	}
	return version, nil
}

// Close implements contract.Sink.
func (s *Sink) Close() {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	s.writer.close()
	s.pool.Close()
}

// Records implements contract.Sink.
func (s *Sink) Records(ctx context.Context) (contract.Records, error) {
	return s.state.read(ctx, "records")
}

// Requests implements contract.Sink.
func (s *Sink) Requests(ctx context.Context) (contract.Records, error) {
	return s.state.read(ctx, "requests")
}

// Request implements contract.Sink.
func (s *Sink) Request(ctx context.Context, key, value string) error {
	return s.state.request(ctx, key, value)
}

// Claim implements contract.Sink. It waits for an earlier writer's transaction to end.
func (s *Sink) Claim(ctx context.Context) (uint32, contract.Records, error) {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	s.writer.close()
	if err := s.state.install(ctx); err != nil {
		return 0, nil, err
	}
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return 0, nil, err
	}
	if err := s.writer.claim(ctx, conn.Hijack()); err != nil {
		return 0, nil, s.state.explain(err)
	}
	stored, err := s.state.readGenerations(ctx)
	s.generations.reset(stored)
	if err != nil {
		return 0, nil, s.state.explain(err)
	}
	records, err := s.Records(ctx)
	return s.writer.epoch, records, err
}

// Prepare implements contract.Transactional. It leaves the writer's transaction open for Commit.
func (s *Sink) Prepare(ctx context.Context, _ change.Position, tables []contract.TableAtCommit) (map[schema.TableID]error, error) {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	p := newPlan(s.names, s.generations.snapshot(), tables)
	deadline := time.Now().Add(lockRetryFor)
	for {
		tx, err := s.writer.begin(ctx)
		if err != nil {
			return nil, err
		}
		c := newCommit(tx, s.state, p, time.Now().Before(deadline))
		err = c.work()
		if err == nil {
			s.writer.prepared = c
			return p.faults, nil
		}
		if errors.Is(err, errAgain) {
			err = tx.rollbackAndPause()
		}
		if err != nil {
			s.writer.close()
			return nil, fmt.Errorf("cannot write to %s: %w", s.address, err)
		}
	}
}

// Commit implements contract.Sink.
func (s *Sink) Commit(ctx context.Context, records contract.Records) error {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	prepared := s.writer.prepared
	s.writer.prepared = nil
	if prepared == nil {
		if _, err := s.writer.begin(ctx); err != nil {
			return err
		}
	}
	if err := s.writer.commit(ctx, records); err != nil {
		s.writer.close()
		return s.state.explain(err)
	}
	if prepared != nil {
		s.writer.directSize = 0
		prepared.committed(&s.generations)
	}
	return nil
}
