// Package transfer has what create, restore and verify share: their threads, progress and warnings.
package transfer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Options are what every command that moves data takes.
type Options struct {
	// Threads is how many pieces are moved at once.
	Threads int
	// Progress is told how many of the bytes are done, and Warn of what a user must know. Either may
	// be called from several goroutines.
	Progress func(done, total int64)
	Warn     func(message string)
}

// Warnf formats a warning.
func (o Options) Warnf(format string, args ...any) { o.Warn(fmt.Sprintf(format, args...)) }

// Each runs a function on items, some at once, until one fails.
func Each[T any](ctx context.Context, atOnce int, items []T, run func(context.Context, T) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for _, item := range items {
		group.Go(func() error {
			if err := running.Err(); err != nil {
				return err
			}
			return run(running, item)
		})
	}
	return group.Wait()
}

// Meter adds up the bytes that have been moved. It is safe for concurrent use once Total is set.
type Meter struct {
	Total    int64
	Progress func(done, total int64)

	done atomic.Int64
}

// Add counts bytes, and tells Progress.
func (m *Meter) Add(bytes int64) { m.Progress(m.done.Add(bytes), m.Total) }

// cleanupTimeout bounds the clean-up that follows an interrupt.
const cleanupTimeout = time.Minute

// CleanupContext returns a context for a clean-up, which outlasts an interrupt by a minute at most.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}
