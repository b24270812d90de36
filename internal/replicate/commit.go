package replicate

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"instep/internal/replicate/contract"

	"instep/internal/change"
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

// commit stores the rows, then the state, and only then moves the views and releases the log.
func (f *follower) commit() error {
	if err := f.flush(); err != nil {
		return err
	}
	position := f.stream.Position()
	f.expireDropped()
	faults, err := f.prepareCommit(position)
	if err != nil {
		return err
	}
	if err := f.endSuccessions(faults); err != nil {
		return err
	}
	f.checkpoint.Position = &position
	records := f.records
	touched := f.touched
	reshaped := f.urgent
	records[checkpointKey] = encode(&f.checkpoint)
	if f.surveyed {
		f.frontier.forgetRereads(records)
	}
	setAside := f.dropped.save(records, faults)
	superseded := false
	for t := range touched {
		if f.current(t) {
			if t.Shown != nil && (t.Shown.ID != t.Live.ID || !t.Shown.Table.Equal(t.Live.Table)) {
				superseded = true
			}
			t.Shown = t.Live
		}
		records[t.key()] = encode(&t.tableState)
	}
	if err := f.sink.Commit(f.ctx, records); err != nil {
		return err
	}
	f.records = Records{}
	f.touched = map[*table]bool{}
	f.urgent = false
	if releaser, ok := f.stream.(contract.LogReleaser); ok {
		releaser.Release(position)
	}
	for t := range touched {
		if err := f.show(t); err != nil {
			return err
		}
	}
	if err := f.showDropped(setAside); err != nil {
		return err
	}
	f.commitAt = time.Now().Add(cmp.Or(contract.ScheduleOf(f.sink).Every, commitEvery))
	if superseded && !contract.IsTransactional(f.sink) {
		f.graceUntil = time.Now().Add(sweepDelay)
	}
	if reshaped {
		f.sweepAt = f.graceUntil
	}
	f.record(position.Time)
	return nil
}

func (f *follower) current(t *table) bool {
	return t.Live != nil && (t.Phase == Streaming || contract.IsLog(f.sink))
}

// prepareCommit comes before the records are made, so that they tell of a table that the sink had to leave.
func (f *follower) prepareCommit(position change.Position) (faults map[schema.TableID]error, err error) {
	sink, ok := f.sink.(contract.Transactional)
	if !ok {
		return nil, nil
	}
	tables := make([]Standing, 0, len(f.tables))
	for id, t := range f.tables {
		tables = append(tables, Standing{ID: id, Shown: t.Shown, Live: t.Live, Current: f.current(t)})
	}
	for _, s := range f.successions {
		s.standIn(tables)
	}
	faults, err = sink.Prepare(f.ctx, position, append(tables, f.dropped.standings()...))
	for id, fault := range faults {
		if t := f.tables[id]; t != nil && err == nil {
			err = f.blame(t, fault)
		}
	}
	return faults, err
}

func (f *follower) show(t *table) error {
	if views, ok := f.sink.(contract.ViewSwitcher); ok && t.Shown != nil {
		if err := views.Show(f.ctx, t.Shown); err != nil {
			t.Shown = nil
			return f.blame(t, err)
		}
	}
	if t.committed != nil {
		t.committed()
		t.committed = nil
	}
	return nil
}

func (f *follower) record(complete time.Time) {
	failed := 0
	for t := range f.stale {
		if t.Failure != "" {
			failed++
		}
	}
	stats := &f.copy.Stats
	stats.Tables.Store(int64(len(f.tables)))
	stats.Stale.Store(int64(len(f.stale)))
	stats.Failed.Store(int64(failed))
	stats.Complete.Store(complete.UnixMicro())
}

func (f *follower) routineCommit() error {
	requests, err := f.sink.Requests(f.ctx)
	if err != nil {
		return err
	}
	if err := f.resync(requests); err != nil {
		return err
	}
	if err := f.commit(); err != nil {
		return err
	}
	f.progressed = true
	if time.Now().After(f.sweepAt) {
		return f.sweep()
	}
	return nil
}

// sweep removes what the committed state does not need. It must directly follow a commit.
func (f *follower) sweep() error {
	if f.urgent {
		return nil // a table has failed since, so what is in memory is ahead of what is stored
	}
	var shown, hidden []*Generation
	if contract.IsLog(f.sink) {
		hidden = f.dropped.generations()
	} else {
		shown = f.dropped.generations()
	}
	for _, t := range f.tables {
		if t.Shown != nil {
			shown = append(shown, t.Shown)
		}
		if t.Live != nil {
			hidden = append(hidden, t.Live)
		}
	}
	f.sweepAt = time.Now().Add(sweepEvery)
	err := f.sink.Sweep(f.ctx, shown, hidden)
	if is[Fault](err) || errors.Is(err, ErrReload) {
		f.copy.tell(f.options, Event{Phase: Streaming, Message: "cannot remove what is no longer needed: " + err.Error()})
		return nil
	}
	return err
}

// finish ends a run that has caught up, unless storing its last rows makes a table stale.
func (f *follower) finish() (done bool, err error) {
	if err := f.commit(); err != nil || f.urgent || !f.caughtUp() {
		return false, err
	}
	if err := wait.Sleep(f.ctx, time.Until(f.graceUntil)); err != nil {
		return false, err
	}
	if err := f.sweep(); err != nil {
		return false, err
	}
	var stale []*tableState
	for t := range f.stale {
		stale = append(stale, &t.tableState)
	}
	slices.SortFunc(stale, byName)
	return true, failures(matching(stale, f.options.only))
}
