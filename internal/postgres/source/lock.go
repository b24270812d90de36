package source

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate"
)

// lockPatience lets the session of a process that has just been killed come to its end.
const lockPatience = 2 * time.Second

// Lock implements replicate.Source. The lock is held by the session that streams, so that the
// server frees it together with the slot when a process stops answering.
func (s *Source) Lock(ctx context.Context) (err error) {
	s.walsender, err = s.Address.Replication(ctx)
	if err != nil {
		return refused(err)
	}
	_, err = s.walsender.Exec(ctx, fmt.Sprintf("SET lock_timeout = %d; SELECT pg_advisory_lock(%d); SET lock_timeout = 0", lockPatience.Milliseconds(), postgres.NamedLock(s.name))).ReadAll()
	if postgres.Code(err) != postgres.LockNotAvailable {
		return err
	}
	place, err := s.Inspect(ctx, nil)
	if err != nil {
		return err
	}
	return replicate.Held{Holder: cmp.Or(place.Holder, "a process that has just ended")}
}

func (s *Source) unlock() {
	if s.stream != nil {
		s.stream.close()
	} else if s.walsender != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = s.walsender.Close(ctx) // the server ends the session either way
	}
	s.stream, s.walsender = nil, nil
}

// Inspect implements replicate.Source.
func (s *Source) Inspect(ctx context.Context, at *change.Position) (replicate.Inspection, error) {
	var place replicate.Inspection
	var confirmed uint64
	err := s.pool.QueryRow(ctx, `
		SELECT (now.lsn - '0/0')::int8, clock_timestamp(), coalesce(s.wal_status <> 'lost', false),
		  coalesce(now.lsn - s.restart_lsn, 0)::int8, coalesce(s.confirmed_flush_lsn - '0/0', 0)::int8,
		  coalesce((`+postgres.NamedLock(s.name).HoldersSQL()+` LIMIT 1), '')
		FROM pg_current_wal_flush_lsn() now (lsn) LEFT JOIN pg_replication_slots s ON s.slot_name = $1`, s.name,
	).Scan(&place.Now.Order, &place.Now.Time, &place.Attached, &place.Retained, &confirmed, &place.Holder)
	if at != nil {
		confirmed = at.Order
	}
	if confirmed != 0 && confirmed < place.Now.Order {
		place.Behind = int64(place.Now.Order - confirmed)
	}
	return place, err
}
