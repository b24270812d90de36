package replicate

import (
	"cmp"
	"context"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/schema"
	"instep/internal/wait"
)

const (
	// commitEvery is also how fresh status is, so an idle copy commits too.
	commitEvery = time.Second
	// sweepDelay lets a reader that has just resolved a view finish opening the generation behind it.
	sweepDelay = 200 * time.Millisecond
	// sweepEvery catches up on what a sweep had to leave.
	sweepEvery = time.Minute
)

// committer stores checkpoints, lets readers see what they cover, and sweeps what they no longer need.
type committer struct {
	sink       contract.Sink
	stream     contract.Stream
	schedule   contract.CommitSchedule
	isLog      bool
	tables     *running.Tables
	unsaved    *running.Unsaved
	cursor     *running.Cursor
	writer     *writer
	dropper    *dropper
	writeAhead *state.WriteAhead
	reporter   progress.Reporter
	stats      *progress.Stats

	checkpoint state.Checkpoint
	commitAt   time.Time
	sweepAt    time.Time
	graceUntil time.Time // before which a reader may still be opening what a view has just left
}

// isDue reports whether it is time for a routine commit, given whether it is time for a write.
func (c *committer) isDue(now time.Time, writes bool) bool {
	return now.After(c.commitAt) || writes && c.schedule.AfterWrites
}

// commit stores the rows, then the state, and only then releases the log and moves the views. It
// comes between two transactions. An error ends the follower.
func (c *committer) commit(ctx context.Context) error {
	if err := c.writer.flush(ctx); err != nil {
		return err
	}
	position := c.stream.Position()
	c.dropper.expire()
	faults, err := c.prepare(ctx, position)
	if err != nil {
		return err
	}
	if err := c.dropper.endSuccessions(ctx, faults); err != nil {
		return err
	}

	saving := c.unsaved.Take()
	c.checkpoint.Position = &position
	saving.Records[state.CheckpointKey] = state.Encode(&c.checkpoint)
	if c.cursor.AllDefined {
		c.writeAhead.ForgetRereads(saving.Records)
	}
	newlyKept := c.dropper.kept.save(saving.Records, faults)
	movesViews := false
	for t := range saving.Tables {
		moves := c.promoteLive(t)
		movesViews = movesViews || moves
		saving.Records[state.TableKey(t.ID())] = state.Encode(&t.State)
	}
	if err := c.sink.Commit(ctx, saving.Records); err != nil {
		return err
	}

	if releaser, ok := c.stream.(contract.LogReleaser); ok {
		releaser.Release(position)
	}
	for t := range saving.Tables {
		if err := c.show(ctx, t); err != nil {
			return err
		}
	}
	if err := c.showDropped(ctx, newlyKept); err != nil {
		return err
	}
	c.commitAt = time.Now().Add(cmp.Or(c.schedule.Every, commitEvery))
	if movesViews && !contract.IsTransactional(c.sink) {
		c.graceUntil = time.Now().Add(sweepDelay)
	}
	if saving.Urgent {
		c.sweepAt = c.graceUntil
	}
	c.updateStats(position.Time)
	return nil
}

// isCurrent reports whether readers are to see a table's live generation.
func (c *committer) isCurrent(t *running.Table) bool {
	return t.State.Live != nil && (t.IsStreaming() || c.isLog)
}

// promoteLive makes a current table's live generation the shown one, and reports whether that supersedes another.
func (c *committer) promoteLive(t *running.Table) (supersedes bool) {
	if !c.isCurrent(t) {
		return false
	}
	shown, live := t.State.Shown, t.State.Live
	t.State.Shown = live
	return shown != nil && (shown.ID != live.ID || !shown.Table.Equal(live.Table))
}

// prepare comes before the records are made, so that they tell of a table that a transactional sink had to leave.
func (c *committer) prepare(ctx context.Context, position change.Position) (faults map[schema.TableID]error, err error) {
	sink, ok := c.sink.(contract.Transactional)
	if !ok {
		return nil, nil
	}
	var tables []contract.TableAtCommit
	for t := range c.tables.All() {
		tables = append(tables, contract.TableAtCommit{ID: t.ID(), Shown: t.State.Shown, Live: t.State.Live, Current: c.isCurrent(t)})
	}
	faults, err = sink.Prepare(ctx, position, c.dropper.withDropped(tables))
	if err != nil {
		return nil, err
	}
	for id, fault := range faults {
		t := c.tables.Get(id)
		if t == nil {
			continue
		}
		if err := c.tables.HandleError(t, fault); err != nil {
			return nil, err
		}
	}
	return faults, nil
}

func (c *committer) show(ctx context.Context, t *running.Table) error {
	if views, ok := c.sink.(contract.ViewSwitcher); ok && t.State.Shown != nil {
		if err := views.Show(ctx, t.State.Shown); err != nil {
			t.State.Shown = nil
			return c.tables.HandleError(t, err)
		}
	}
	if t.AfterCommit != nil {
		t.AfterCommit()
		t.AfterCommit = nil
	}
	return nil
}

// showDropped lets readers see dropped tables under their new names. The sweep tries again, and reports a fault.
func (c *committer) showDropped(ctx context.Context, generations []*contract.Generation) error {
	views, ok := c.sink.(contract.ViewSwitcher)
	if !ok || c.isLog {
		return nil
	}
	for _, g := range generations {
		if err := views.Show(ctx, g); err != nil && !contract.ConcernsOneTable(err) {
			return err
		}
	}
	return nil
}

func (c *committer) updateStats(complete time.Time) {
	all, stale, failed := c.tables.Count()
	c.stats.Tables.Store(int64(all))
	c.stats.Stale.Store(int64(stale))
	c.stats.Failed.Store(int64(failed))
	c.stats.Complete.Store(complete.UnixMicro())
}

func (c *committer) sweepIfDue(ctx context.Context) error {
	if time.Now().After(c.sweepAt) {
		return c.sweep(ctx)
	}
	return nil
}

func (c *committer) sweepAtEnd(ctx context.Context) error {
	if err := wait.Sleep(ctx, time.Until(c.graceUntil)); err != nil {
		return err
	}
	return c.sweep(ctx)
}

// sweep removes what the committed state does not need. It must directly follow a commit.
func (c *committer) sweep(ctx context.Context) error {
	if c.unsaved.Urgent {
		return nil // a table has failed since, so what is in memory is ahead of what is stored
	}
	var shown, hidden []*contract.Generation
	if c.isLog {
		hidden = c.dropper.kept.generations()
	} else {
		shown = c.dropper.kept.generations()
	}
	for t := range c.tables.All() {
		if t.State.Shown != nil {
			shown = append(shown, t.State.Shown)
		}
		if t.State.Live != nil {
			hidden = append(hidden, t.State.Live)
		}
	}
	c.sweepAt = time.Now().Add(sweepEvery)
	err := c.sink.Sweep(ctx, shown, hidden)
	if contract.ConcernsOneTable(err) {
		c.reporter.Tell(progress.Event{Phase: state.Streaming, Message: "cannot remove what is no longer needed: " + err.Error()})
		return nil
	}
	return err
}
