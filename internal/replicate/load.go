package replicate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"instep/internal/change"
)

const (
	// startsPerBoundary keeps a thousand first loads from holding up the stream.
	startsPerBoundary = 16
	// loadOrdinal puts a load's rows after every change of the transaction before it.
	loadOrdinal = 1 << 62
	// changedPause is the wait before loading again a table whose definition is ahead of the stream.
	changedPause = 200 * time.Millisecond
)

// advanceLoads takes each stale table to its next step, if that is due. See the package's doc.
func (f *follower) advanceLoads(now time.Time) error {
	starts := 0
	for t := range f.stale {
		var err error
		switch {
		case t.problem != "" || t.Source.Pending || t.orphaned() || now.Before(t.retryAt):
		case t.cancel == nil && t.Phase == Waiting:
			f.prepare(t)
		case t.cancel == nil:
			f.resume(t)
		case t.until == 0 || f.order < t.until:
		case t.Phase == Loading:
			f.completeLoad(t)
		case starts < startsPerBoundary:
			starts++
			err = f.blame(t, f.beginLoad(t))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// spawn runs a step beside the stream. The next step is due once the stream has passed its end.
func (f *follower) spawn(t *table, step func() error) {
	task := t.task
	f.tasks.Go(func() {
		var until uint64
		err := step()
		if err == nil {
			until, err = f.source.Now(task)
		}
		f.post(task, func() error {
			t.until = until
			return f.stepFailed(t, err)
		})
	})
}

func (f *follower) stepFailed(t *table, err error) error {
	switch {
	case errors.Is(err, ErrChanged):
		t.retryAt = time.Now().Add(changedPause)
	case is[Fault](err) && t.Phase == Loading && len(t.Copied.Key) > 0:
		// The generation has missed no change, so the load can go on from its cursor later.
		f.suspend(t, err)
		t.abandon()
		return nil
	}
	return f.blame(t, err)
}

func (f *follower) settler(t *table) func() error {
	task := t.task
	id := t.Copied.ID
	name := t.name().String()
	return func() error {
		return f.source.Settle(task, id, func(whom string) {
			f.copy.tell(f.options, Event{Phase: Waiting, Table: name, Message: "its load waits for " + whom})
		})
	}
}

func (f *follower) prepare(t *table) {
	t.task, t.cancel = context.WithCancel(f.ctx)
	f.spawn(t, f.settler(t))
}

func (f *follower) beginLoad(t *table) error {
	if len(t.Copied.Key) == 0 {
		if ok, err := f.takeSnapshot(t); !ok {
			return err
		}
	}
	if err := f.create(t); err != nil {
		return err
	}
	t.Phase, t.until = Loading, 0
	t.Load = loadState{Version: change.Version{Order: f.checkpoint.Era<<eraShift | (f.order - 1), Ordinal: loadOrdinal}, Time: f.stream.Position().Time}
	// A log must not show the start of a load that a crash could forget.
	t.committed = func() { f.launch(t) }
	return nil
}

// takeSnapshot gives a keyless table a snapshot that sees every change that the stream has
// delivered. If there is none to be had right now, it reports false.
func (f *follower) takeSnapshot(t *table) (bool, error) {
	if !f.bags.TryAcquire(1) {
		return false, nil
	}
	snapshot, err := openNow(t.task, f.source, t.Copied)
	if err == nil && !seesAll(snapshot, t.recent) {
		snapshot.Close()
		err = ErrBusy
	}
	if err != nil {
		f.bags.Release(1)
		t.retryAt = time.Now().Add(changedPause)
		if errors.Is(err, ErrBusy) {
			t.retryAt, err = time.Now().Add(time.Second), nil
		}
		return false, err
	}
	t.recent, t.snapshot = nil, snapshot
	t.launched = make(chan struct{})
	task, launched := t.task, t.launched
	f.tasks.Go(func() {
		select {
		case <-launched: // the load closes it
		case <-task.Done():
			snapshot.Close()
			f.bags.Release(1)
		}
	})
	return true, nil
}

func (f *follower) resume(t *table) {
	t.task, t.cancel = context.WithCancel(f.ctx)
	f.launch(t)
}

func (f *follower) launch(t *table) {
	task := t.task
	l := &loader{follower: f, ctx: task, generation: t.Live, state: t.Load, began: time.Now(), rowsBefore: t.Load.Rows}
	l.saved = func(state loadState) {
		f.post(task, func() error {
			t.Load, f.touched[t] = state, true
			return nil
		})
	}
	why := t.Why
	if t.Load.Cursor != "" {
		why = fmt.Sprintf("resuming after %d rows", t.Load.Rows)
	}
	f.say(t, Loading, "loading: %s", why)
	if snapshot := t.snapshot; snapshot != nil {
		select {
		case t.launched <- struct{}{}:
		case <-task.Done():
			return
		}
		f.spawn(t, func() error {
			defer f.bags.Release(1)
			defer snapshot.Close()
			return l.loadBag(snapshot)
		})
		return
	}
	settle := f.settler(t)
	f.spawn(t, func() error {
		if err := settle(); err != nil {
			return err
		}
		return l.loadChunks()
	})
}

func (f *follower) completeLoad(t *table) {
	rows := t.Load.Rows
	t.abandon()
	t.Phase = Streaming
	t.Load = loadState{}
	t.Why = ""
	t.Since = time.Time{}
	t.Failure = ""
	delete(f.stale, t)
	f.touch(t)
	t.committed = func() {
		t.backOff = 0 // not before: a sink may yet refuse to show it
		f.copy.tell(f.options, Event{Phase: Streaming, Table: t.name().String(), Rows: rows, Message: fmt.Sprintf("loaded %d rows", rows)})
	}
}
