package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate/contract"
	"instep/internal/wait"
)

// lockWait lets the session of a process that has just been killed come to its end.
const lockWait = 2 * time.Second

// slot is a copy's replication slot, and the lock that makes one process its reader.
type slot struct {
	name    string
	version int // the server's
	address postgres.Address
	pool    *pgxpool.Pool
	// session is the replication session that holds the lock. The stream takes it over, so that the
	// server frees the lock together with the slot when a process stops answering.
	session *pgconn.PgConn
}

// slotName fits Postgres's rules for slots, whose names are shared by all databases. Our own publication has it too.
func slotName(database, pipeline, copyName string) string {
	readable := strings.NewReplacer("-", "_", ".", "_").Replace(strings.ToLower(pipeline + "_" + copyName))
	sum := sha256.Sum256([]byte(database + "\x00" + pipeline + "\x00" + copyName))
	return fmt.Sprintf("instep_%.47s_%x", readable, sum[:4])
}

func (s *slot) lock(ctx context.Context) (err error) {
	s.session, err = s.address.Replication(ctx)
	if err != nil {
		return refused(err)
	}
	const lockSQL = "SET lock_timeout = %d; SELECT pg_advisory_lock(%d); SET lock_timeout = 0"
	_, err = s.session.Exec(ctx, fmt.Sprintf(lockSQL, lockWait.Milliseconds(), postgres.NamedLock(s.name))).ReadAll()
	if postgres.Code(err) != postgres.LockNotAvailable {
		return err
	}
	found, err := s.inspect(ctx, nil)
	if err != nil {
		return err
	}
	return contract.Held{Holder: cmp.Or(found.Holder, "a process that has just ended")}
}

func (s *slot) closeSession() {
	if s.session == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.session.Close(ctx) // the server ends the session either way
	s.session = nil
}

// inspect measures from a copy's position, or if that is nil from where the slot is confirmed.
func (s *slot) inspect(ctx context.Context, at *change.Position) (contract.Inspection, error) {
	var found contract.Inspection
	var confirmed uint64
	err := s.pool.QueryRow(ctx, `
		SELECT (now.lsn - '0/0')::int8, clock_timestamp(), coalesce(s.wal_status <> 'lost', false),
		  coalesce(now.lsn - s.restart_lsn, 0)::int8, coalesce(s.confirmed_flush_lsn - '0/0', 0)::int8,
		  coalesce((`+postgres.NamedLock(s.name).HoldersSQL()+` LIMIT 1), '')
		FROM pg_current_wal_flush_lsn() now (lsn) LEFT JOIN pg_replication_slots s ON s.slot_name = $1`, s.name,
	).Scan(&found.Now.Order, &found.Now.Time, &found.Attached, &found.Retained, &confirmed, &found.Holder)
	if at != nil {
		confirmed = at.Order
	}
	if confirmed != 0 && confirmed < found.Now.Order {
		found.Behind = int64(found.Now.Order - confirmed)
	}
	return found, err
}

// drop reports whether there was a slot to drop.
func (s *slot) drop(ctx context.Context) (bool, error) {
	deadline := time.Now().Add(lockWait)
	for {
		tag, err := s.pool.Exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", s.name)
		if err == nil {
			return tag.RowsAffected() > 0, nil
		}
		if postgres.Code(err) != postgres.ObjectInUse || time.Now().After(deadline) {
			return false, fmt.Errorf("cannot drop the slot %s: %w", s.name, err)
		}
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return false, err
		}
	}
}

// create makes the slot anew, and returns where its stream begins.
func (s *slot) create(ctx context.Context, tell func(string)) (from change.Position, err error) {
	if _, err := s.drop(ctx); err != nil {
		return from, err
	}
	if err := s.pool.QueryRow(ctx, "SELECT clock_timestamp()").Scan(&from.Time); err != nil {
		return from, err
	}
	slow := time.AfterFunc(2*time.Second, func() { tell("the new slot waits for the source's open transactions to end") })
	defer slow.Stop()
	options := "SNAPSHOT 'nothing'"
	if s.version >= failoverVersion {
		options += ", FAILOVER"
	}
	results, err := s.session.Exec(ctx, "CREATE_REPLICATION_SLOT "+s.name+" LOGICAL pgoutput ("+options+")").ReadAll()
	if err != nil {
		return from, fmt.Errorf("cannot create the slot %s: %w", s.name, err)
	}
	point, err := pglogrepl.ParseLSN(string(results[0].Rows[0][1]))
	from.Order = uint64(point)
	return from, err
}
