package keyreplay

import (
	"context"
	"errors"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/rebuild"
)

// briefComparison is the longest that is repeated without a word.
const briefComparison = time.Second

// errUnbalanced ends a swap attempt so that the rows are compared for writes that were not logged.
var errUnbalanced = errors.New("the server's count of writes does not match its log")

// audit decides whether the last comparison still holds, where a write can escape the capture.
//
// The server's count of writes proves it, if that has grown just as the capture's has. But the count
// includes writes that failed or were rolled back. So once a comparison has shown a surplus to be
// harmless, the count is of no more use, and time decides as it does where there is no count.
type audit struct {
	needed       bool    // a session can hide its writes from the capture
	counter      Counter // may be nil
	countUseless bool    // a surplus has been followed by a comparison that found nothing
	held         bool    // there has been a hold since the last comparison
	ended        time.Time
	took         time.Duration
}

func newAudit(log Log) *audit {
	if log == nil {
		return &audit{}
	}
	return &audit{needed: true, counter: log.Counter()}
}

func (a *audit) compared(began time.Time) {
	a.ended = time.Now()
	a.took = a.ended.Sub(began)
	a.held = false
}

func (a *audit) byCount() bool { return a.counter != nil && !a.countUseless }

// late reports whether another comparison would at least halve the time in which a write is missed.
// A hold always calls for one, since it is when people are at work on the server.
func (a *audit) late() bool {
	return a.needed && !a.byCount() && (a.held || time.Since(a.ended) > a.took)
}

// startCount takes the first tally, before the first comparison. If it gets no lock, the swap takes
// that tally, and the rows are compared once more.
func (d *driver) startCount(ctx context.Context) error {
	counter := d.audit.counter
	if counter == nil {
		return nil
	}
	err := d.phases.ShrinkBacklog(ctx)
	if err == nil || errors.Is(err, rebuild.ErrDoubt) {
		err = counter.Locked(ctx, func(s Session) error {
			if err := d.replayer.replayLocked(ctx, s); err != nil {
				return err
			}
			_, err := counter.Tally(ctx, s)
			return err
		})
	}
	if errors.Is(err, migrate.ErrBlocked) {
		return nil
	}
	return err
}
