package replicate

import (
	"errors"
	"time"

	"instep/internal/replicate/contract"
)

// A table that has failed is tried again after a pause that doubles between these.
const (
	firstRetry = 2 * time.Second
	lastRetry  = 5 * time.Minute
)

// invalidate sends a table back to wait for a load. Readers keep what was last shown.
func (f *follower) invalidate(t *table, why string) {
	t.abandon()
	if t.Phase == Streaming {
		t.Since = time.Now()
	}
	if t.Phase != Waiting {
		t.Why = why
		f.copy.Stats.Reloads.Add(1)
		f.touch(t)
		if t.Failure == "" {
			f.say(t, Waiting, "will be loaded again: %s", why)
		}
	}
	t.Phase = Waiting
	t.Load = loadState{}
	f.stale[t] = true
	if !contract.IsLog(f.sink) {
		t.Live = nil
	}
}

// blame turns an error that concerns only this table into its state, and returns any other.
func (f *follower) blame(t *table, err error) error {
	switch {
	case errors.Is(err, ErrReload), errors.Is(err, ErrChanged):
		f.invalidate(t, err.Error())
	case is[Fault](err):
		f.fail(t, err)
	case is[Strain](err) && f.copy.lasts(t.Source.Table.ID):
		f.fail(t, err)
	default:
		return err
	}
	return nil
}

// fail stops a table that has missed a change.
func (f *follower) fail(t *table, err error) {
	f.suspend(t, err)
	f.invalidate(t, "it had failed")
}

// suspend records a failure, and sets the time of the next attempt.
func (f *follower) suspend(t *table, err error) {
	if t.Failure != err.Error() {
		f.report(t, err.Error())
		f.touch(t)
	}
	t.Failure = err.Error()
	if time.Now().After(t.retryAt) || t.cancel != nil {
		t.backOff = min(max(2*t.backOff, firstRetry), lastRetry)
		t.retryAt = time.Now().Add(t.backOff)
	}
}

// report tells of a failure. A new table has until the end of its transaction, which may yet give it a key.
func (f *follower) report(t *table, failure string) {
	if !f.inTx || t.Shown != nil {
		f.say(t, Failed, "%s", failure)
		return
	}
	f.post(f.ctx, func() error {
		if t.Failure == failure && f.tables[t.Source.Table.ID] == t {
			f.say(t, Failed, "%s", failure)
		}
		return nil
	})
}

func isBusy(err error) bool { return errors.Is(err, ErrBusy) }

func is[E error](err error) bool { return contract.Is[E](err) }
