package rebuild

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"instep/internal/migrate"
	"instep/internal/wait"
)

const (
	throttleInterval = 250 * time.Millisecond
	// backlogNotice is how long replay may take to catch up before the user is told.
	backlogNotice = 2 * time.Second
	backlogReason = "replay has not caught up with the application's writes"
)

// Throttle says whether bulk work should wait, and tells the user why. Replay is never throttled: it adds no
// more writes than the application makes, and stopping it would let the server purge log that is still needed.
type Throttle struct {
	on          atomic.Bool
	behindSince atomic.Pointer[time.Time] // nil while replay has caught up
	stop        func()
}

// StartThrottle measures until Stop. Pressure says why the servers need a pause, or "".
func StartThrottle(ctx context.Context, job *migrate.Job, pressure func(context.Context) string) *Throttle {
	ctx, cancel := context.WithCancel(ctx)
	t := &Throttle{}
	measure := func() {
		reason := "paused by instep pause"
		if !job.Controls().Paused {
			reason = pressure(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		t.on.Store(reason != "")
		if since := t.behindSince.Load(); reason == "" && since != nil && time.Since(*since) > backlogNotice {
			reason = backlogReason
		}
		job.Throttle(reason)
	}
	measure()
	var poller sync.WaitGroup
	poller.Go(func() {
		for wait.Sleep(ctx, throttleInterval) == nil {
			measure()
		}
	})
	t.stop = func() {
		cancel()
		poller.Wait()
	}
	return t
}

// Stop ends the measuring.
func (t *Throttle) Stop() { t.stop() }

// Active reports whether bulk work should wait.
func (t *Throttle) Active() bool { return t.on.Load() }

func (t *Throttle) replaying() { t.behindSince.CompareAndSwap(nil, new(time.Now())) }

func (t *Throttle) caughtUp() { t.behindSince.Store(nil) }

func (t *Throttle) behind() bool { return t.behindSince.Load() != nil }

func (t *Throttle) wait(ctx context.Context) error {
	for t.Active() {
		if err := wait.Sleep(ctx, throttleInterval/5); err != nil {
			return err
		}
	}
	return nil
}
