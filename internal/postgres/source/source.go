// Package source follows a PostgreSQL database through logical decoding, as the source of one copy.
//
// Table definitions reach the CDC stream in two ways. Event triggers write a signed message with each
// DDL statement, in order with the rows. And a catalog scan reads the catalog and then writes a marker,
// at which its findings are applied: that defines the tables at first, notices what the triggers
// missed, and is all there is where they cannot be installed. Rows are checked against the
// definitions by pgoutput's own Relation messages. No text from the stream is ever executed.
//
// A Source is made of a catalog, a slot and its publications. Follow starts a stream, which reads
// messages through package pgoutput, keeps the definitions in a tracker.Tracker, and has a scanner
// beside it. Open takes a snapshot for a backfill.
package source

import (
	"context"
	_ "embed"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/postgres/announce"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/schema"
	"instep/internal/wait"
)

// spareConnections serve catalog scans, lookups and a keyless load, beside the chunks.
const spareConnections = 6

// Config describes what one copy follows.
type Config struct {
	Address        postgres.Address
	Pipeline, Copy string
	Patterns       mask.Patterns
	// Publications are the user's own. Without any, the source keeps one for the copy.
	Publications []string
	Threads      int
	Trace        func(sql string)
}

// Source implements contract.Source.
type Source struct {
	pool    *pgxpool.Pool
	trace   func(sql string)
	version int

	catalog      *catalog
	slot         *slot
	publications *publications
	stream       *stream // once it has taken over the slot's session
	closing      sync.Once
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Source, error) {
	pool, err := config.Address.Pool(ctx, config.Threads+spareConnections, config.Trace)
	if err != nil {
		return nil, refused(err)
	}
	s, err := newSource(ctx, config, pool)
	if err != nil {
		pool.Close()
	}
	return s, err
}

func newSource(ctx context.Context, config Config, pool *pgxpool.Pool) (*Source, error) {
	var database string
	var version int
	var standby bool
	row := pool.QueryRow(ctx, "SELECT current_database(), current_setting('server_version_num')::int, pg_is_in_recovery()")
	if err := row.Scan(&database, &version, &standby); err != nil {
		return nil, err
	}
	if version < announce.OldestVersion {
		return nil, contract.Fatalf("%s is version %d, and a source must be 15 or later", config.Address, version/10000)
	}
	if standby {
		return nil, fmt.Errorf("%s is a standby; name the primary as the source", config.Address)
	}
	moneyScale, err := readMoneyScale(ctx, config)
	if err != nil {
		return nil, err
	}
	name := slotName(database, config.Pipeline, config.Copy)
	publications := newPublications(pool, name, config.Publications)
	reader := &announce.Reader{Version: version, MoneyScale: moneyScale, Publications: publications.names, OwnPublication: publications.own}
	return &Source{
		pool: pool, trace: config.Trace, version: version,
		catalog:      newCatalog(pool, reader, config.Patterns),
		slot:         &slot{name: name, version: version, address: config.Address, pool: pool},
		publications: publications,
	}, nil
}

// readMoneyScale needs a session of its own, since ours override lc_monetary.
func readMoneyScale(ctx context.Context, config Config) (scale int, _ error) {
	conn, err := config.Address.AsUser(ctx, config.Trace)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close(ctx) }() // it has only read
	err = conn.QueryRow(ctx, "SELECT pg_catalog.scale('0'::pg_catalog.money::numeric)").Scan(&scale)
	return scale, err
}

// outdated says why a server's minor version cannot be followed, or returns "". Up to the one before the last of
// those, the changes to a table that was published beside an open transaction could be left out for good.
// The last has the fix for that, which can use up the server's memory.
func outdated(version int) string {
	major, minor := version/10000, version%10000
	fixed := map[int]int{15: 14, 16: 10, 17: 6}[major]
	fault := "can leave a newly published table's changes out of the stream"
	switch {
	case minor >= fixed:
		return ""
	case minor == fixed-1:
		fault = "can run out of memory while it streams overlapping transactions with DDL"
	}
	return fmt.Sprintf("Postgres %d.%d %s; %[1]d.%[4]d is the first without such faults", major, minor, fault, fixed)
}

// refused marks the errors of logins and privileges, which trying again would not fix.
func refused(err error) error {
	switch code := postgres.Code(err); {
	case postgres.Class(err) == postgres.ClassAuthorization, code == postgres.UnknownDatabase:
		return contract.Fatal{Err: err}
	case code == postgres.InsufficientPrivilege:
		return contract.Fatalf("%w\n  instep check --sql prints what an administrator must run", err)
	}
	return err
}

// Lock implements contract.Source.
func (s *Source) Lock(ctx context.Context) error { return s.slot.lock(ctx) }

// unlock ends the slot's session, whoever has it.
func (s *Source) unlock() {
	if s.stream == nil {
		s.slot.closeSession()
		return
	}
	s.stream.close()
	s.stream = nil
	s.slot.session = nil
}

// Close implements contract.Source.
func (s *Source) Close() {
	s.closing.Do(func() {
		s.unlock()
		s.pool.Close()
	})
}

// Inspect implements contract.Source.
func (s *Source) Inspect(ctx context.Context, at *change.Position) (contract.Inspection, error) {
	return s.slot.inspect(ctx, at)
}

// Tables implements contract.Source.
func (s *Source) Tables(ctx context.Context) ([]change.Definition, error) {
	return s.catalog.definitions(ctx)
}

// Lists implements contract.Source.
func (s *Source) Lists(name schema.Name) bool { return s.catalog.wants(name) }

// Has implements contract.Source.
func (s *Source) Has(ctx context.Context, name schema.Name) (bool, error) {
	return s.catalog.has(ctx, name)
}

// Now implements contract.Source.
func (s *Source) Now(ctx context.Context) (uint64, error) { return writeMarker(ctx, s.pool, "") }

// Horizon implements contract.Source.
func (s *Source) Horizon(ctx context.Context) (func(change.Position) bool, error) {
	now, err := s.Now(ctx)
	return func(p change.Position) bool { return p.Order >= now }, err
}

// writersSQL lists the transactions that have a write lock on table $1: all, or those of an earlier list $2.
//
//go:embed sql/writers.sql
var writersSQL string

// AwaitWriters implements contract.Source. A transaction keeps its locks until others can see its commit.
func (s *Source) AwaitWriters(ctx context.Context, table schema.TableID, waiting func(string)) error {
	const quietFor = 2 * time.Second
	lineage, err := announce.ReadLineage(ctx, s.pool)
	if err != nil {
		return err
	}
	var writers []string
	began := time.Now()
	told := false
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		var whom string
		err := s.pool.QueryRow(ctx, writersSQL, lineage.OID(table), writers).Scan(&writers, &whom)
		if err != nil || len(writers) == 0 {
			return err
		}
		if !told && time.Since(began) > quietFor {
			waiting(whom)
			told = true
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
