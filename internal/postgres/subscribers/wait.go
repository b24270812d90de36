package subscribers

import (
	"context"
	"fmt"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/wait"
)

const pollEvery = 20 * time.Millisecond

// Patience says how long to wait for a subscriber that makes no progress, and whom to tell.
type Patience struct {
	For     time.Duration
	Waiting func(forWhat string)
}

// await polls until done, for as long as the progress keeps changing.
func (p Patience) await(ctx context.Context, what string, poll func() (done bool, progress string, err error)) error {
	defer p.Waiting("")
	began := time.Now()
	moved := time.Now()
	last := ""
	for pause := pollEvery / 4; ; pause = min(2*pause, max(pollEvery, time.Since(began)/50), time.Second) {
		done, progress, err := poll()
		if done || err != nil {
			return err
		}
		if progress != last {
			moved, last = time.Now(), progress
		}
		if time.Since(began) > time.Second {
			p.Waiting(what)
		}
		if time.Since(moved) > max(p.For, 2*time.Second) {
			return migrate.Unfinished(fmt.Errorf("waited for %s, and it made no progress for %s\n  its server's log says why; --retry-for sets how long instep waits", what, p.For))
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// CatchUp returns once the node has all that was committed upstream, on the source too, before the call.
func (n *Node) CatchUp(ctx context.Context, p Patience) error {
	for _, l := range n.In {
		if l.From.fed() {
			if err := l.From.CatchUp(ctx, p); err != nil {
				return err
			}
		}
		if err := l.CatchUp(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// catchUpWhereEnabled waits for the node's own links, but not for one that has been turned off.
func (n *Node) catchUpWhereEnabled(ctx context.Context, p Patience) error {
	for _, l := range n.In {
		if l.Enabled && l.slony == nil {
			if err := l.CatchUp(ctx, p); err != nil {
				return err
			}
		}
	}
	return nil
}

// CatchUp returns once the subscriber has applied all that its publisher had committed before the call.
func (l *Link) CatchUp(ctx context.Context, p Patience) error {
	poll, err := l.barrier(ctx)
	if err != nil {
		return err
	}
	return p.await(ctx, l.String()+" to catch up", poll)
}

// barrier commits on the publisher, and returns a test for whether the subscriber has passed that.
// The slot learns of that only when the subscriber has flushed. A keepalive that the apply worker has
// reached proves it sooner, but is seldom sent while there is a backlog.
func (l *Link) barrier(ctx context.Context) (func() (bool, string, error), error) {
	if l.slony != nil {
		return l.slonyBarrier(ctx)
	}
	var mark string
	if err := l.From.Pool.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()::text FROM pg_current_xact_id()").Scan(&mark); err != nil {
		return nil, err
	}
	return func() (done bool, progress string, err error) {
		err = l.From.Pool.QueryRow(ctx, `SELECT coalesce(max(confirmed_flush_lsn) >= $2::text::pg_lsn, false), coalesce(max(confirmed_flush_lsn)::text, '')
			FROM pg_replication_slots WHERE slot_name = $1`, l.Slot, mark).Scan(&done, &progress)
		if err == nil && !done {
			done, err = postgres.Holds(ctx, l.To.Pool, `SELECT max(latest_end_lsn) >= $2::text::pg_lsn FROM pg_stat_subscription WHERE relid IS NULL AND subid = (`+subscriptionSQL+`)`, l.Name, mark)
		}
		return done, progress, err
	}, nil
}

// subscriptionSQL selects the oid of the subscription $1.
const subscriptionSQL = "SELECT oid FROM pg_subscription WHERE subname = $1 AND subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())"

// checkLag refuses a subscriber that does not reach the present within the limit.
func (l *Link) checkLag(ctx context.Context, limit time.Duration) error {
	// An idle publisher takes up to this long to flush a commit and report it.
	grace := time.Second
	if l.slony != nil {
		grace = slonyGrace
	} else if !l.Enabled {
		return fmt.Errorf("%s is disabled, so it lags past --max-lag\n  enable it, and let it catch up", l)
	}
	poll, err := l.barrier(ctx)
	for deadline := time.Now().Add(limit + grace); err == nil; err = wait.Sleep(ctx, pollEvery) {
		late := time.Now().After(deadline)
		if done, _, err := poll(); done || err != nil {
			return err
		} else if late {
			return fmt.Errorf("%s lags by more than %s\n  let it catch up, or raise --max-lag", l, limit)
		}
	}
	return err
}
