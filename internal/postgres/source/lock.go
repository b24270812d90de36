package source

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"time"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate"
)

// lockPatience lets the session of a process that has just been killed come to its end.
const lockPatience = 2 * time.Second

func (s *Source) lockKey() int64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(s.name)) // it cannot fail
	return int64(h.Sum64() >> 1)
}

// Lock implements replicate.Source. The lock is held by the session that streams, so that the
// server frees it together with the slot when a process stops answering.
func (s *Source) Lock(ctx context.Context) (err error) {
	s.walsender, err = s.Address.Replication(ctx)
	if err != nil {
		return refused(err)
	}
	_, err = s.walsender.Exec(ctx, fmt.Sprintf("SET lock_timeout = %d; SELECT pg_advisory_lock(%d); SET lock_timeout = 0", lockPatience.Milliseconds(), s.lockKey())).ReadAll()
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
		  coalesce((
		    SELECT concat(coalesce(nullif(a.application_name, ''), 'a process'), ' (Postgres pid ', l.pid, ')')
		    FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
		    WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND (l.classid::int8 << 32 | l.objid::int8) = $2 LIMIT 1), '')
		FROM pg_current_wal_flush_lsn() now (lsn) LEFT JOIN pg_replication_slots s ON s.slot_name = $1`, s.name, s.lockKey(),
	).Scan(&place.Now.Order, &place.Now.Time, &place.Attached, &place.Retained, &confirmed, &place.Holder)
	if at != nil {
		confirmed = at.Order
	}
	if confirmed != 0 && confirmed < place.Now.Order {
		place.Behind = int64(place.Now.Order - confirmed)
	}
	return place, err
}
