package keyreplay

import (
	"context"
	"errors"
	"time"

	"instep/internal/migrate"
)

// attemptSwap makes one attempt at the lock, or a few if the server's count of writes calls for another comparison.
func (d *driver) attemptSwap(ctx context.Context) error {
	for surpluses := 0; surpluses <= maxDoubts; surpluses++ {
		if err := d.prepareSwap(ctx); err != nil {
			return err
		}
		tally := Balanced
		err := d.shadow.Swap(ctx, func(session Session) (err error) {
			if err := d.replayer.drain(ctx, session); err != nil || !d.audit.byCount() {
				return err
			}
			tally, err = d.audit.counter.Tally(ctx, session)
			if err == nil && tally != Balanced {
				return errUnbalanced
			}
			return err
		})
		if errors.Is(err, ErrStale) {
			d.replayer.doubt = "writes made while the swap waited"
			if _, err := d.compareAgain(ctx); err != nil {
				return err
			}
		}
		if !errors.Is(err, errUnbalanced) {
			return err
		}
		unlogged, err := d.compareAgain(ctx)
		if err != nil {
			return err
		}
		d.audit.countUseless = tally == Unbalanced && !unlogged
	}
	return errors.New("writes that are not logged keep arriving\n  stop them, or run the command again with --capture triggers")
}

// prepareSwap waits for the throttle, compares the rows again if that is due, and shrinks the backlog.
func (d *driver) prepareSwap(ctx context.Context) error {
	if err := d.phases.AwaitThrottle(ctx); err != nil {
		return err
	}
	if d.audit.late() {
		// Comparing would wait for the replay without an end.
		if err := d.phases.ShrinkBacklog(ctx); err != nil {
			return err
		}
		unlogged, err := d.compareAgain(ctx)
		if err != nil {
			return err
		}
		d.audit.countUseless = d.audit.countUseless && !unlogged
	}
	return d.phases.ShrinkBacklog(ctx)
}

// compareAgain reports whether it found a write that was not logged.
func (d *driver) compareAgain(ctx context.Context) (unlogged bool, err error) {
	if d.audit.took < briefComparison {
		return d.verify(ctx, comparison{forUnlogged: true, quiet: true})
	}
	d.job.Tell("comparing the rows again before the swap, for any write that the capture cannot have seen")
	began := time.Now()
	unlogged, err = d.verify(ctx, comparison{forUnlogged: true})
	if err != nil {
		return false, err
	}
	d.phases.ExtendRetries(time.Since(began))
	return unlogged, d.job.Enter(ctx, migrate.Swapping, 0, 0)
}
