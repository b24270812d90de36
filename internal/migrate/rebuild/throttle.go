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

// throttle says whether bulk work should wait, and tells the user why. Replay is never throttled: it adds no
// more writes than the application makes, and stopping it would let the server purge log that is still needed.
type throttle struct {
	on          atomic.Bool
	behindSince atomic.Pointer[time.Time] // nil while replay has caught up
	stop        func()
}

func startThrottle(ctx context.Context, job *migrate.Job, shadow Shadow) *throttle {
	ctx, cancel := context.WithCancel(ctx)
	t := &throttle{}
	measure := func() {
		reason := "paused by instep pause"
		if !job.Controls().Paused {
			reason = shadow.Pressure(ctx)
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

func (t *throttle) active() bool { return t.on.Load() }

func (t *throttle) replaying() { t.behindSince.CompareAndSwap(nil, new(time.Now())) }

func (t *throttle) caughtUp() { t.behindSince.Store(nil) }

func (t *throttle) behind() bool { return t.behindSince.Load() != nil }

func (t *throttle) wait(ctx context.Context) error {
	for t.active() {
		if err := wait.Sleep(ctx, throttleInterval/5); err != nil {
			return err
		}
	}
	return nil
}
