package rebuild

import (
	"context"
	"errors"
	"time"

	"instep/internal/migrate"
)

const (
	// maxApproaches bounds the rounds spent on shrinking the backlog before each swap attempt.
	maxApproaches = 5
	// maxBacklog is how long one attempt replays without catching up.
	maxBacklog = 3 * time.Second
)

// behind is a swap attempt that did not try for the lock.
type behind struct{}

func (behind) Error() string {
	return "cannot swap while the application changes rows faster than they can be replayed"
}

func (behind) Is(target error) bool { return target == migrate.ErrBlocked }

// swapper makes attempts at the swap.
type swapper struct {
	*rebuilder
	// aside is the time spent on throttling and on long comparisons, which --retry-for does not count.
	aside time.Duration
}

func (r *rebuilder) swap(ctx context.Context) error {
	if err := r.job.Enter(ctx, migrate.Swapping, 0, 0); err != nil {
		return err
	}
	s := &swapper{rebuilder: r}
	for began := time.Now(); ; {
		err := r.job.Retry(ctx, func() error { return s.attempt(ctx) }, r.follow)
		if !errors.Is(err, migrate.ErrBlocked) || time.Since(began)-s.aside >= r.job.Options.RetryFor {
			return err
		}
	}
}

func (s *swapper) attempt(ctx context.Context) error {
	for surpluses := 0; surpluses <= maxDoubts; surpluses++ {
		if err := s.prepare(ctx); err != nil {
			return err
		}
		tally := Balanced
		err := s.shadow.Swap(ctx, func(session Session) (err error) {
			if err := s.replayer.drain(ctx, session); err != nil || !s.audit.byCount() {
				return err
			}
			tally, err = s.traits.Counter.Tally(ctx, session)
			if err == nil && tally != Balanced {
				return errUnbalanced
			}
			return err
		})
		if errors.Is(err, ErrStale) {
			s.replayer.doubt = "writes made while the swap waited"
			if _, err := s.compareAgain(ctx); err != nil {
				return err
			}
		}
		if !errors.Is(err, errUnbalanced) {
			return err
		}
		unlogged, err := s.compareAgain(ctx)
		if err != nil {
			return err
		}
		s.audit.excused = tally == Unbalanced && !unlogged
	}
	return errors.New("writes that are not logged keep arriving\n  stop them, or run the command again with --capture triggers")
}

// prepare waits for the throttle, compares the rows again if that is due, and shrinks the backlog.
func (s *swapper) prepare(ctx context.Context) error {
	began := time.Now()
	for s.throttle.active() {
		if err := s.follow(ctx, roundInterval); err != nil {
			return err
		}
	}
	s.aside += time.Since(began)
	if s.audit.late() {
		// Comparing would wait for the replay without an end.
		if err := s.approach(ctx); err != nil {
			return err
		}
		unlogged, err := s.compareAgain(ctx)
		if err != nil {
			return err
		}
		s.audit.excused = s.audit.excused && !unlogged
	}
	return s.approach(ctx)
}

// compareAgain reports whether it found a write that was not logged.
func (s *swapper) compareAgain(ctx context.Context) (unlogged bool, err error) {
	if s.audit.took < briefComparison {
		return s.verify(ctx, comparison{forUnlogged: true, quiet: true})
	}
	s.job.Tell("comparing the rows again before the swap, for any write that the capture cannot have seen")
	began := time.Now()
	unlogged, err = s.verify(ctx, comparison{forUnlogged: true})
	if err != nil {
		return false, err
	}
	s.aside += time.Since(began)
	return unlogged, s.job.Enter(ctx, migrate.Swapping, 0, 0)
}

// approach shrinks the backlog, so that little is left to do while the writers wait.
func (r *rebuilder) approach(ctx context.Context) error {
	for range maxApproaches {
		began := time.Now()
		for {
			more, err := r.round(ctx, true)
			if err != nil {
				return err
			}
			if !more {
				break
			}
			if time.Since(began) > maxBacklog {
				return behind{}
			}
		}
		if r.replayer.doubt != "" {
			return errDoubt
		}
		if time.Since(began) < r.job.Options.LockTimeout/8 {
			break
		}
	}
	return nil
}
