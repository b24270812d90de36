package backfill

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"instep/internal/wait"
)

// memory is shared by the batches of a copy's backfills.
const memory = 32 << 20

// limits are shared by all of a copy's backfills. They are safe for concurrent use.
type limits struct {
	workers   *semaphore.Weighted
	chunkRows int
	batchSize int
	rate      int // rows a second, or 0 for no limit

	mu   sync.Mutex
	next time.Time // when the rows so far are paid for
}

func newLimits(threads, chunkRows, rate int) *limits {
	if rate > 0 {
		chunkRows = min(chunkRows, max(1, rate/4))
	}
	return &limits{workers: semaphore.NewWeighted(int64(threads)), chunkRows: chunkRows, batchSize: memory / max(threads, 1), rate: rate}
}

func (l *limits) isPaced() bool { return l.rate > 0 }

// spend counts rows against the rate.
func (l *limits) spend(rows int) {
	if l.rate == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); l.next.Before(now) {
		l.next = now
	}
	l.next = l.next.Add(time.Duration(rows) * time.Second / time.Duration(l.rate))
}

// awaitPace waits until the rate allows more rows.
func (l *limits) awaitPace(ctx context.Context) error {
	l.mu.Lock()
	next := l.next
	l.mu.Unlock()
	return wait.Sleep(ctx, time.Until(next))
}
