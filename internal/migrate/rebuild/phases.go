package rebuild

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"instep/internal/migrate"
	"instep/internal/wait"
)

// roundInterval lets changes to hot rows coalesce, and spaces the commits that rounds cost.
const roundInterval = 250 * time.Millisecond

// Phases has the steps of one rebuild, for a driver to take in order.
type Phases struct {
	job      *migrate.Job
	shadow   Shadow
	replay   Replay
	throttle *Throttle
	size     Size
	// extension is the time in the swap phase that --retry-for does not count.
	extension time.Duration
}

// Start begins to watch the load on the servers, until Stop.
func Start(ctx context.Context, job *migrate.Job, shadow Shadow, replay Replay) *Phases {
	return &Phases{job: job, shadow: shadow, replay: replay, size: shadow.Size(), throttle: StartThrottle(ctx, job, shadow.Pressure)}
}

// Stop ends what Start began.
func (p *Phases) Stop() { p.throttle.Stop() }

// Announce enters a phase that goes through all the rows.
func (p *Phases) Announce(ctx context.Context, phase migrate.Phase) error {
	return p.job.Enter(ctx, phase, 0, p.size.Rows)
}

// Task is work that is done now and then beside a walk. It reports whether it has more to do at once.
type Task func(context.Context) (more bool, err error)

// Copy runs a walk that fills the shadow, and stores its checkpoints. The task may be nil.
func (p *Phases) Copy(ctx context.Context, walk *Walk, task Task) error {
	saved := walk.checkpoint()
	if saved.Copied {
		p.size.Rows = saved.Rows
		return nil
	}
	if err := p.job.Enter(ctx, migrate.Copying, saved.Rows, p.size.Rows); err != nil {
		return err
	}
	save := func(ctx context.Context) (more bool, err error) {
		now := walk.checkpoint()
		if now == saved {
			return false, nil
		}
		saved = now
		return false, p.shadow.Save(ctx, now)
	}
	work := walk.run
	if task != nil {
		work = func(ctx context.Context) error { return beside(ctx, walk.run, task) }
	}
	if err := beside(ctx, work, save); err != nil {
		return err
	}
	_, err := save(ctx)
	p.size.Rows = saved.Rows
	return err
}

// Index builds the deferred indexes. Replay waits meanwhile: the server would have to keep each
// replayed row in a log of limited size, and fails the build when that overflows.
func (p *Phases) Index(ctx context.Context) error {
	if err := p.job.Enter(ctx, migrate.Indexing, 0, 0); err != nil {
		return err
	}
	for {
		if err := p.CatchUp(ctx, false); err != nil {
			return err
		}
		if !p.throttle.Active() {
			return p.shadow.BuildIndexes(ctx)
		}
		if err := wait.Sleep(ctx, roundInterval); err != nil {
			return err
		}
	}
}

// Compare runs a walk that compares the rows, with a task beside it, and then the task until that has no more to do.
func (p *Phases) Compare(ctx context.Context, walk *Walk, task Task) error {
	err := beside(ctx, walk.run, task)
	for more := true; err == nil && more; {
		more, err = task(ctx)
	}
	p.size.Rows = walk.checkpoint().Rows
	return err
}

// Swap repeats an attempt while it fails with migrate.ErrBlocked, and keeps the shadow current in between.
func (p *Phases) Swap(ctx context.Context, attempt func() error) error {
	if err := p.job.Enter(ctx, migrate.Swapping, 0, 0); err != nil {
		return err
	}
	p.extension = 0
	began := time.Now()
	for {
		err := p.job.Retry(ctx, attempt, p.Follow)
		if !errors.Is(err, migrate.ErrBlocked) || time.Since(began)-p.extension >= p.job.Options.RetryFor {
			return err
		}
	}
}

// ExtendRetries leaves out of --retry-for some time that an attempt at the swap has spent on other work.
func (p *Phases) ExtendRetries(d time.Duration) { p.extension += d }

// AwaitThrottle keeps the shadow current until the servers need no pause. That time is excused.
func (p *Phases) AwaitThrottle(ctx context.Context) error {
	began := time.Now()
	for p.throttle.Active() {
		if err := p.Follow(ctx, roundInterval); err != nil {
			return err
		}
	}
	p.ExtendRetries(time.Since(began))
	return nil
}

// beside runs work, and meanwhile the task: every roundInterval, or at once if it has more to do.
// The task is never cut short unless the whole fails.
func beside(ctx context.Context, work func(context.Context) error, task Task) error {
	group, ctx := errgroup.WithContext(ctx)
	done := make(chan struct{})
	group.Go(func() error {
		defer close(done)
		return work(ctx)
	})
	group.Go(func() error {
		for pause := roundInterval; ; {
			select {
			case <-done:
				return nil
			case <-time.After(pause):
			}
			more, err := task(ctx)
			if err != nil {
				return err
			}
			pause = roundInterval
			if more {
				pause = 0
			}
		}
	})
	return group.Wait()
}
