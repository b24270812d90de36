package topology

import (
	"context"
	"fmt"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/wait"
)

const pollEvery = 20 * time.Millisecond

// poll reports whether a wait is over. Its progress is any text that changes while the subscriber is working.
type poll func() (done bool, progress string, err error)

// WaitPolicy says how long to wait for a subscriber that makes no progress, and whom to tell.
type WaitPolicy struct {
	For     time.Duration
	Waiting func(forWhat string)
}

// await polls until done, for as long as the progress keeps changing.
func (p WaitPolicy) await(ctx context.Context, what string, check poll) error {
	defer p.Waiting("")
	began := time.Now()
	moved := time.Now()
	last := ""
	for pause := pollEvery / 4; ; pause = min(2*pause, max(pollEvery, time.Since(began)/50), time.Second) {
		done, progress, err := check()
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
			return migrate.Unfinished(fmt.Errorf("waited for %s, and it made no progress for %s\n"+
				"  its server's log says why; --retry-for sets how long instep waits", what, p.For))
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// CatchUp returns once the node has all that was committed upstream, on the source too, before the call.
func (n *Node) CatchUp(ctx context.Context, policy WaitPolicy) error {
	for _, l := range n.In {
		if l.From.IsSubscriber() {
			if err := l.From.CatchUp(ctx, policy); err != nil {
				return err
			}
		}
		if err := l.CatchUp(ctx, policy); err != nil {
			return err
		}
	}
	return nil
}

// CatchUpWhereEnabled waits for the node's own links, but not for one that has been turned off.
func (n *Node) CatchUpWhereEnabled(ctx context.Context, policy WaitPolicy) error {
	for _, l := range n.In {
		if l.Subscription.Enabled && !l.IsSlony() {
			if err := l.CatchUp(ctx, policy); err != nil {
				return err
			}
		}
	}
	return nil
}

// CatchUp returns once the subscriber has applied all that its publisher had committed before the call.
func (l *Link) CatchUp(ctx context.Context, policy WaitPolicy) error {
	passed, err := l.barrier(ctx)
	if err != nil {
		return err
	}
	return policy.await(ctx, l.String()+" to catch up", passed)
}

// barrier commits on the publisher, and returns a test for whether the subscriber has passed that.
// The slot learns of that only when the subscriber has flushed. A keepalive that the apply worker has
// reached proves it sooner, but is seldom sent while there is a backlog.
func (l *Link) barrier(ctx context.Context) (poll, error) {
	if l.IsSlony() {
		return l.slonyBarrier(ctx)
	}
	var mark string
	if err := l.From.Pool.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()::text FROM pg_current_xact_id()").Scan(&mark); err != nil {
		return nil, err
	}
	return func() (done bool, progress string, err error) {
		err = l.From.Pool.QueryRow(ctx, `SELECT coalesce(max(confirmed_flush_lsn) >= $2::text::pg_lsn, false),
			  coalesce(max(confirmed_flush_lsn)::text, '')
			FROM pg_replication_slots WHERE slot_name = $1`, l.Subscription.Slot, mark).Scan(&done, &progress)
		if err != nil || done {
			return done, progress, err
		}
		done, err = postgres.Holds(ctx, l.To.Pool, `SELECT max(latest_end_lsn) >= $2::text::pg_lsn FROM pg_stat_subscription
			WHERE relid IS NULL AND subid = (`+subscriptionSQL+`)`, l.Subscription.Name, mark)
		return done, progress, err
	}, nil
}

// CheckLag refuses a subscriber that does not reach the present within the limit.
func (l *Link) CheckLag(ctx context.Context, limit time.Duration) error {
	// An idle publisher takes up to this long to flush a commit and report it.
	grace := time.Second
	if l.IsSlony() {
		grace = slonyGrace
	} else if !l.Subscription.Enabled {
		return fmt.Errorf("%s is disabled, so it lags past --max-lag\n  enable it, and let it catch up", l)
	}
	passed, err := l.barrier(ctx)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(limit + grace)
	for {
		late := time.Now().After(deadline)
		done, _, err := passed()
		if done || err != nil {
			return err
		}
		if late {
			return fmt.Errorf("%s lags by more than %s\n  let it catch up, or raise --max-lag", l, limit)
		}
		if err := wait.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}
