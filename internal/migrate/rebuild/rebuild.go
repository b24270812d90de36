package rebuild

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"instep/internal/migrate"
	"instep/internal/wait"
)

const (
	// roundInterval lets changes to hot rows coalesce, and spaces the commits that rounds cost.
	roundInterval = 250 * time.Millisecond
	// maxDoubts is how many times in a row untraceable writes may spoil a comparison or a swap.
	maxDoubts = 3
)

// errDoubt interrupts a hold or a swap so that the tables are compared again.
var errDoubt = errors.New("the shadow is in doubt")

type rebuilder struct {
	job      *migrate.Job
	shadow   Shadow
	traits   Traits
	throttle *throttle
	replayer *replayer
	audit    *audit
	session  Session // the replayer's, outside a swap
}

// Run takes a shadow from a checkpoint through to its swap.
func Run(ctx context.Context, job *migrate.Job, shadow Shadow, from Checkpoint) error {
	session, err := shadow.Session(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	r := &rebuilder{job: job, shadow: shadow, traits: shadow.Traits(), session: session, replayer: newReplayer()}
	r.audit = &audit{traits: r.traits}
	var stop func()
	r.throttle, stop = startThrottle(ctx, job, shadow)
	defer stop()

	if r.traits.Resumed {
		r.replayer.doubt = "writes made while instep was away"
	}
	if !from.Copied {
		from, err = r.copy(ctx, from)
		if err != nil {
			return err
		}
	}
	r.traits.Rows = from.Rows
	if err := r.index(ctx); err != nil {
		return err
	}
	if err := r.startCount(ctx); err != nil {
		return err
	}
	hold := func(ctx context.Context, d time.Duration) error {
		r.audit.held = true
		return r.follow(ctx, d)
	}
	for spoiled := 0; ; {
		if _, err := r.verify(ctx, comparison{}); err != nil {
			return err
		}
		err := job.AwaitCutover(ctx, hold)
		if err == nil {
			err = r.swap(ctx)
			spoiled++
		}
		if !errors.Is(err, errDoubt) {
			return err
		}
		if spoiled == maxDoubts {
			return r.endlessDoubt()
		}
	}
}

func (r *rebuilder) endlessDoubt() error {
	return fmt.Errorf("cannot keep up with writes that name no rows, such as %s\n"+
		"  have those sessions log rows, or run the command again with --capture triggers", r.replayer.doubt)
}

func (r *rebuilder) copy(ctx context.Context, from Checkpoint) (Checkpoint, error) {
	if err := r.job.Enter(ctx, migrate.Copying, from.Rows, r.traits.Rows); err != nil {
		return from, err
	}
	threads := r.job.Options.Threads
	if r.traits.Serial {
		threads = 1
	}
	w := r.newWalk(from, threads, func(ctx context.Context, s Session, chunk Range) (int64, error) {
		rows, parked, err := s.Copy(ctx, chunk)
		r.replayer.park(parked)
		return rows, err
	})
	saved := from
	save := func(ctx context.Context) (more bool, err error) {
		if now := w.checkpoint(); now != saved {
			saved = now
			return false, r.shadow.Save(ctx, now)
		}
		return false, nil
	}
	work := w.run
	if !r.traits.Serial && !r.traits.LateReplay {
		work = func(ctx context.Context) error {
			return beside(ctx, w.run, func(ctx context.Context) (bool, error) { return r.replayer.round(ctx, r.session, false, w.settle) })
		}
	}
	err := beside(ctx, work, save)
	if err == nil {
		_, err = save(ctx)
	}
	return saved, err
}

// index builds the deferred indexes. Replay waits meanwhile: the server would have to keep each
// replayed row in a log of limited size, and fails the build when that overflows.
func (r *rebuilder) index(ctx context.Context) error {
	if err := r.job.Enter(ctx, migrate.Indexing, 0, 0); err != nil {
		return err
	}
	for first := true; first || r.throttle.active(); first = false {
		if !first {
			if err := wait.Sleep(ctx, roundInterval); err != nil {
				return err
			}
		}
		if err := r.catchUp(ctx, false); err != nil {
			return err
		}
	}
	return r.shadow.BuildIndexes(ctx)
}

// round replays some of the changes once the copy is complete, and reports whether more are waiting.
func (r *rebuilder) round(ctx context.Context, thorough bool) (more bool, err error) {
	r.throttle.replaying()
	more, err = r.replayer.round(ctx, r.session, thorough, wholeTable)
	if !more {
		r.throttle.caughtUp()
	}
	return more, err
}

// catchUp replays every change committed before the call.
func (r *rebuilder) catchUp(ctx context.Context, thorough bool) error {
	for {
		more, err := r.round(ctx, thorough)
		if err != nil || !more {
			return err
		}
	}
}

// follow keeps the shadow current for a while.
func (r *rebuilder) follow(ctx context.Context, d time.Duration) error {
	for end := time.Now().Add(d); time.Now().Before(end); {
		if !r.throttle.behind() {
			if err := wait.Sleep(ctx, min(roundInterval, time.Until(end))); err != nil {
				return err
			}
		}
		if _, err := r.round(ctx, false); err != nil {
			return err
		}
		if r.replayer.doubt != "" {
			return errDoubt
		}
	}
	return nil
}

// beside runs work, and meanwhile calls round: every roundInterval, or at once if it has more to do.
// A round is never cut short unless the whole fails.
func beside(ctx context.Context, work func(context.Context) error, round func(context.Context) (more bool, err error)) error {
	group, ctx := errgroup.WithContext(ctx)
	done := make(chan struct{})
	group.Go(func() error {
		defer close(done)
		return work(ctx)
	})
	group.Go(func() error {
		for wait := roundInterval; ; {
			select {
			case <-done:
				return nil
			case <-time.After(wait):
			}
			more, err := round(ctx)
			if err != nil {
				return err
			}
			wait = roundInterval
			if more {
				wait = 0
			}
		}
	})
	return group.Wait()
}
