package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"instep/internal/wait"
)

// writer commits transactions on a fixed schedule, and hurries if it falls behind.
type writer struct {
	source       *source
	transactions int
	interval     time.Duration
}

func (w writer) seeded() int { return (w.transactions + 1) * oldRowsPerTransaction }

func (w writer) commit(ctx context.Context, n int) (commit, error) {
	err := w.source.exec(ctx, fmt.Sprintf("CALL change_orders(%d, %d)", n, w.seeded()))
	return commit{key: w.seeded() + (n+1)*insertsPerTransaction, at: time.Now()}, err
}

func (w writer) measure(ctx context.Context, p *pipeline) (r lagRound, err error) {
	// One transaction that is not counted shows that instep has started.
	first, err := w.commit(ctx, 0)
	if err != nil {
		return r, err
	}
	commits := make(chan commit, w.transactions)
	commits <- first
	if _, err := watch(ctx, p, commits, 1); err != nil {
		return r, err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	rate := make(chan float64, 1)
	go func() {
		achieved, err := w.write(ctx, commits)
		if err != nil {
			cancel(err)
		}
		rate <- achieved
	}()
	r.lags, err = watch(ctx, p, commits, w.transactions)
	if err != nil {
		cancel(err)
	}
	r.rate = <-rate
	slices.Sort(r.lags)
	return r, context.Cause(ctx)
}

// write returns the changes a second that it achieved.
func (w writer) write(ctx context.Context, commits chan<- commit) (float64, error) {
	began := time.Now()
	for n := 1; n <= w.transactions; n++ {
		if err := wait.Sleep(ctx, time.Until(began.Add(time.Duration(n)*w.interval))); err != nil {
			return 0, err
		}
		c, err := w.commit(ctx, n)
		if err != nil {
			return 0, err
		}
		commits <- c
	}
	return float64(w.transactions*changesPerTransaction) / time.Since(began).Seconds(), nil
}
