package rebuild

import (
	"context"

	"instep/internal/migrate"
)

// LoggedShadow is a shadow whose changed keys wait in a table on the server. That log is written in the
// application's own transactions, so it misses nothing and outlives this process.
type LoggedShadow interface {
	Shadow
	// Session opens a connection for one goroutine.
	Session(ctx context.Context) (Session, error)
	// Swap makes one attempt: it stops the table's writers, replays the rest of the log, and puts the shadow in
	// the table's place. If the writers have waited long enough it lets them go, and fails with migrate.ErrBlocked.
	Swap(ctx context.Context) error
}

// SwapPreparer is a LoggedShadow with slow work that must be as fresh as it can be, and so comes after a hold.
type SwapPreparer interface {
	PrepareSwap(ctx context.Context) error
}

// Session works on the table and its LoggedShadow through one connection.
type Session interface {
	Chunker
	// Copy fills a range of the shadow that is empty.
	Copy(ctx context.Context, r Range) (rows int64, err error)
	// Replay brings the rows of all logged keys up to date. It is first called once the copy is complete.
	Replay(ctx context.Context) error
	// Compare counts the table's rows in r. It fails if a row differs whose key is not in the log.
	Compare(ctx context.Context, r Range) (rows int64, err error)
}

// Run takes a shadow from a checkpoint through to its swap.
func Run(ctx context.Context, job *migrate.Job, shadow LoggedShadow, from Checkpoint) error {
	session, err := shadow.Session(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	phases := Start(ctx, job, shadow, func(ctx context.Context, _ bool) (Backlog, error) {
		return Backlog{}, session.Replay(ctx)
	})
	defer phases.Stop()

	copying := NewWalk(phases, from, shadow.Session, func(ctx context.Context, s Session, chunk Range) (int64, error) {
		return s.Copy(ctx, chunk)
	})
	if err := phases.Copy(ctx, copying, nil); err != nil {
		return err
	}
	if err := phases.Index(ctx); err != nil {
		return err
	}
	if err := compare(ctx, phases, shadow); err != nil {
		return err
	}
	if err := job.AwaitCutover(ctx, phases.Follow); err != nil {
		return err
	}
	if preparer, prepares := shadow.(SwapPreparer); prepares {
		if err := preparer.PrepareSwap(ctx); err != nil {
			return err
		}
	}
	return phases.Swap(ctx, func() error {
		if err := phases.AwaitThrottle(ctx); err != nil {
			return err
		}
		if err := phases.ShrinkBacklog(ctx); err != nil {
			return err
		}
		return shadow.Swap(ctx)
	})
}

func compare(ctx context.Context, phases *Phases, shadow LoggedShadow) error {
	if err := phases.Announce(ctx, migrate.Verifying); err != nil {
		return err
	}
	if err := phases.CatchUp(ctx, true); err != nil {
		return err
	}
	comparing := NewWalk(phases, Checkpoint{}, shadow.Session, func(ctx context.Context, s Session, chunk Range) (int64, error) {
		return s.Compare(ctx, chunk)
	})
	return phases.Compare(ctx, comparing, func(ctx context.Context) (more bool, err error) {
		return false, phases.CatchUp(ctx, false)
	})
}
