package rebuild

import (
	"context"
	"errors"
	"time"

	"instep/internal/migrate"
	"instep/internal/wait"
)

const (
	// maxCatchUps bounds the catch-ups spent on shrinking the backlog before each swap attempt.
	maxCatchUps = 5
	// maxBacklog is how long one attempt replays without catching up.
	maxBacklog = 3 * time.Second
)

// ErrDoubt interrupts a hold or a swap so that the tables are compared again.
var ErrDoubt = errors.New("the shadow is in doubt")

// Replay is one round of replay on a shadow whose copy is complete. Unless thorough is set it may
// hold back changes that are costly to trace to keys.
type Replay func(ctx context.Context, thorough bool) (Backlog, error)

// Backlog is what a round of replay leaves.
type Backlog struct {
	More    bool // changes were held back to bound memory
	InDoubt bool // there has been a change that only a comparison of every row can find
}

// tooFarBehind is a swap attempt that did not try for the lock.
type tooFarBehind struct{}

func (tooFarBehind) Error() string {
	return "cannot swap while the application changes rows faster than they can be replayed"
}

func (tooFarBehind) Is(target error) bool { return target == migrate.ErrBlocked }

func (p *Phases) round(ctx context.Context, thorough bool) (Backlog, error) {
	p.throttle.replaying()
	left, err := p.replay(ctx, thorough)
	if !left.More {
		p.throttle.caughtUp()
	}
	return left, err
}

// CatchUp replays every change committed before the call.
func (p *Phases) CatchUp(ctx context.Context, thorough bool) error {
	for {
		left, err := p.round(ctx, thorough)
		if err != nil || !left.More {
			return err
		}
	}
}

// Follow keeps the shadow current for a while. It may fail with ErrDoubt.
func (p *Phases) Follow(ctx context.Context, d time.Duration) error {
	for end := time.Now().Add(d); time.Now().Before(end); {
		if !p.throttle.behind() {
			if err := wait.Sleep(ctx, min(roundInterval, time.Until(end))); err != nil {
				return err
			}
		}
		left, err := p.round(ctx, false)
		if err != nil {
			return err
		}
		if left.InDoubt {
			return ErrDoubt
		}
	}
	return nil
}

// ShrinkBacklog catches up until that is quick, so that little is left to do while the writers wait.
// It may fail with ErrDoubt or migrate.ErrBlocked.
func (p *Phases) ShrinkBacklog(ctx context.Context) error {
	for range maxCatchUps {
		began := time.Now()
		if err := p.catchUpBy(ctx, began.Add(maxBacklog)); err != nil {
			return err
		}
		if time.Since(began) < p.job.Options.LockTimeout/8 {
			break
		}
	}
	return nil
}

func (p *Phases) catchUpBy(ctx context.Context, deadline time.Time) error {
	for {
		left, err := p.round(ctx, true)
		switch {
		case err != nil:
			return err
		case !left.More && left.InDoubt:
			return ErrDoubt
		case !left.More:
			return nil
		case time.Now().After(deadline):
			return tooFarBehind{}
		}
	}
}
