// Package source follows a PostgreSQL database through pgoutput.
//
// Table definitions reach the stream in two ways. Event triggers write a signed message with each
// DDL statement, in order with the rows. And a survey reads the catalog and then writes a marker, at
// which its findings are applied: that defines the tables at first, notices what the triggers
// missed, and is all there is where they cannot be installed. Rows are checked against the
// definitions by pgoutput's own Relation messages. No text from the stream is ever executed.
package source

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/postgres"
	"instep/internal/replicate"
	"instep/internal/schema"
	"instep/internal/wait"
)

const (
	// OldestVersion is the first that can be followed.
	OldestVersion = 150000
	// spareConnections serve surveys, lookups and a keyless load, beside the chunks.
	spareConnections = 6
)

// Config describes what one copy follows.
type Config struct {
	Address        postgres.Address
	Pipeline, Copy string
	Patterns       replicate.Patterns
	// Publications are the user's own. Without any, the source keeps one for the copy.
	Publications []string
	Threads      int
	Trace        func(sql string)
}

// Source implements replicate.Source.
type Source struct {
	Config
	pool     *pgxpool.Pool
	database string
	version  int
	// moneyScale is the digits after the point that money has for the database's users.
	moneyScale int
	// name is that of the slot, and of our own publication.
	name string

	walsender *pgconn.PgConn // holds the lock, until the stream takes it over
	stream    *stream
	nudges    chan struct{} // asks for a survey
	closing   sync.Once
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Source, error) {
	pool, err := config.Address.Pool(ctx, config.Threads+spareConnections, config.Trace)
	if err != nil {
		return nil, refused(err)
	}
	s := &Source{Config: config, pool: pool, nudges: make(chan struct{}, 1)}
	var standby bool
	err = pool.QueryRow(ctx, "SELECT current_database(), current_setting('server_version_num')::int, pg_is_in_recovery()").Scan(&s.database, &s.version, &standby)
	switch {
	case err != nil:
	case s.version < OldestVersion:
		err = replicate.Fatalf("%s is version %d, and a source must be 15 or later", config.Address, s.version/10000)
	case standby:
		err = fmt.Errorf("%s is a standby; name the primary as the source", config.Address)
	default:
		s.moneyScale, err = readMoneyScale(ctx, config)
	}
	if err != nil {
		pool.Close()
		return nil, err
	}
	s.name = slotName(s.database, config.Pipeline, config.Copy)
	return s, nil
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

// outdated says why the server's minor version cannot be followed, or returns "". Before these, the
// changes to a table that was published beside an open transaction could be left out for good.
func (s *Source) outdated() string {
	major, minor := s.version/10000, s.version%10000
	if fixed := map[int]int{15: 13, 16: 9, 17: 5}[major]; minor < fixed {
		return fmt.Sprintf("Postgres %d.%d can leave a newly published table's changes out of the stream, which %[1]d.%[3]d has mended", major, minor, fixed)
	}
	return ""
}

// refused marks the errors on connecting that trying again would not mend.
func refused(err error) error {
	if code := postgres.Code(err); postgres.Class(err) == postgres.ClassAuthorization || code == postgres.UnknownDatabase {
		return replicate.Fatal{Err: err}
	} else if code == postgres.InsufficientPrivilege {
		return replicate.Fatalf("%w\n  instep check --sql prints what an administrator must run", err)
	}
	return err
}

// slotName fits Postgres's rules for slots, whose names are shared by all databases.
func slotName(database, pipeline, copyName string) string {
	readable := strings.NewReplacer("-", "_", ".", "_").Replace(strings.ToLower(pipeline + "_" + copyName))
	sum := sha256.Sum256([]byte(database + "\x00" + pipeline + "\x00" + copyName))
	return fmt.Sprintf("instep_%.47s_%x", readable, sum[:4])
}

// Close implements replicate.Source.
func (s *Source) Close() {
	s.closing.Do(func() {
		s.unlock()
		s.pool.Close()
	})
}

func (s *Source) publications() []string {
	if s.ownPublication() {
		return []string{s.name}
	}
	return s.Publications
}

func (s *Source) ownPublication() bool { return len(s.Publications) == 0 }

// The prefixes of our messages in the WAL.
const (
	newsPrefix   = "instep"
	markerPrefix = "instep marker"
)

// Now implements replicate.Source.
func (s *Source) Now(ctx context.Context) (uint64, error) { return s.mark(ctx, "") }

// mark commits a message, and returns a position inside its transaction.
func (s *Source) mark(ctx context.Context, text string) (order uint64, err error) {
	err = s.pool.QueryRow(ctx, "SELECT (pg_logical_emit_message(true, $1, $2::text) - '0/0')::int8", markerPrefix, text).Scan(&order)
	return order, refused(err)
}

// Settle implements replicate.Source. A transaction keeps its locks until others can see its commit.
func (s *Source) Settle(ctx context.Context, table schema.TableID, waiting func(string)) error {
	const patience = 2 * time.Second
	swaps, err := readLineage(ctx, s.pool)
	if err != nil {
		return err
	}
	var writers []string
	began, told := time.Now(), false
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		var whom string
		err := s.pool.QueryRow(ctx, `
			SELECT array_agg(DISTINCT virtualtransaction), coalesce(string_agg(DISTINCT coalesce('the open transaction of pid ' || pid, 'a prepared transaction'), ', '), '')
			FROM pg_locks
			WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND granted
			  AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND (relation = $1 OR pg_partition_root(relation) = $1)
			  AND ($2::text[] IS NULL OR virtualtransaction = ANY ($2))`, swaps.oidOf(table), writers).Scan(&writers, &whom)
		if err != nil || len(writers) == 0 {
			return err
		}
		if !told && time.Since(began) > patience {
			waiting(whom)
			told = true
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// querier is a pool, a connection or a transaction.
type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}
