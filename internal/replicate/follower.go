package replicate

import (
	"context"
	"errors"
	"time"

	"instep/internal/replicate/backfill"
	"instep/internal/replicate/cascade"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
)

// tick is how often an idle follower looks for work that is due.
const tick = 50 * time.Millisecond

// follower is the stream loop. It decides when to write, repair and commit, and leaves the work to its
// parts. All of them belong to the goroutine that reads the stream.
type follower struct {
	ctx     context.Context // ends with the follower; the stream's events carry none
	options Options
	sink    contract.Sink
	stream  contract.Stream

	tables  *running.Tables
	unsaved *running.Unsaved
	cursor  *running.Cursor
	tasks   *running.Tasks

	backfills  *backfill.Scheduler
	cascades   *cascade.Tracker
	writer     *writer
	masker     *masker
	dropper    *dropper
	unfollowed *unfollowed
	definer    *definer
	committer  *committer

	committedRoutinely bool
}

// follow reads the stream until it fails, the run is interrupted, or a run that should end has caught up.
func (f *follower) follow(interruption context.Context) error {
	f.tasks.Go(f.tickUntilDone)
	for {
		err := f.stream.Next(f.ctx, f.tasks.Woken(), f)
		switch {
		case contract.Is[contract.Ended](err) && !f.cursor.InTx:
			// The checkpoint must tell of every row, or a server that lacks some could take the lost one's place.
			f.cascades.GiveUpMoved()
			commitErr := f.committer.commit(f.ctx)
			return errors.Join(err, commitErr)
		case err != nil:
			return err
		case f.cursor.InTx && interruption.Err() != nil:
			return interruption.Err()
		case f.cursor.InTx:
			continue
		case interruption.Err() != nil:
			interrupted := interruption.Err()
			saveErr := f.saveProgress()
			return errors.Join(interrupted, saveErr)
		}
		if err := f.atBoundary(); err != nil {
			return err
		}
		if f.options.UntilCaughtUp && f.caughtUp() {
			done, err := f.finish()
			if done || err != nil {
				return err
			}
		}
	}
}

func (f *follower) tickUntilDone() {
	ticks := time.Tick(tick)
	for {
		select {
		case <-f.ctx.Done():
			return
		case <-ticks:
			f.tasks.Wake()
		}
	}
}

// atBoundary does what may only be done between transactions.
func (f *follower) atBoundary() error {
	if err := f.tasks.RunPosted(); err != nil {
		return err
	}
	now := time.Now()
	if err := f.backfills.Advance(f.ctx, now); err != nil {
		return err
	}
	if f.cursor.AllDefined {
		if err := f.unfollowed.check(f.ctx, now); err != nil {
			return err
		}
	}
	writes := f.writer.isDue(now) || f.cascades.IsDue(now)
	commits := f.unsaved.Urgent || f.committer.isDue(now, writes) && !f.cascades.DelaysCommit(now)
	if !writes && !commits {
		return nil
	}
	if err := f.repairCascades(commits); err != nil {
		return err
	}
	f.cascades.ExpireRereads(f.ctx)
	switch {
	case f.unsaved.Urgent:
		return f.committer.commit(f.ctx)
	case commits:
		return f.commitRoutinely()
	}
	return f.writer.flush(f.ctx)
}

func (f *follower) repairCascades(thorough bool) error {
	if !f.cascades.HasSuspects() {
		return nil
	}
	if err := f.writer.flush(f.ctx); err != nil {
		return err
	}
	return f.cascades.Repair(f.ctx, thorough)
}

// commitRoutinely also takes up requests, and sweeps.
func (f *follower) commitRoutinely() error {
	requests, err := f.sink.Requests(f.ctx)
	if err != nil {
		return err
	}
	if err := f.takeRequests(requests); err != nil {
		return err
	}
	if err := f.committer.commit(f.ctx); err != nil {
		return err
	}
	f.committedRoutinely = true
	return f.committer.sweepIfDue(f.ctx)
}

// takeRequests starts the resyncs that have been asked for. The next commit removes the requests.
func (f *follower) takeRequests(requests contract.Records) error {
	for key, pattern := range requests {
		f.unsaved.PutUrgent(key, "")
		f.unfollowed.checkSoon()
		chosen := mask.Patterns{pattern}
		for t := range f.tables.All() {
			if !chosen.Match(t.Name()) {
				continue
			}
			if err := f.definer.resync(f.ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

// saveProgress makes the last commit of a run that is interrupted.
func (f *follower) saveProgress() error {
	if err := f.repairCascades(false); err != nil {
		return err
	}
	return f.committer.commit(f.ctx)
}

// caughtUp reports whether every table is streaming or has failed.
func (f *follower) caughtUp() bool {
	for t := range f.tables.Stale() {
		if t.State.Failure == "" {
			return false
		}
	}
	return f.cursor.AllDefined
}

// finish ends a run that has caught up, unless a table is still suspect, or storing its last rows makes one stale.
func (f *follower) finish() (done bool, err error) {
	if err := f.repairCascades(true); err != nil || f.cascades.SuspectsStreaming() {
		return false, err
	}
	if err := f.committer.commit(f.ctx); err != nil || f.unsaved.Urgent || !f.caughtUp() {
		return false, err
	}
	if err := f.committer.sweepAtEnd(f.ctx); err != nil {
		return false, err
	}
	var stale []*state.Table
	for t := range f.tables.Stale() {
		stale = append(stale, &t.State)
	}
	state.SortByName(stale)
	return true, failures(state.Matching(stale, f.options.only))
}
