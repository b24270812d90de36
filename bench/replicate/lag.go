package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"instep/bench/harness"
)

// lag times each transaction of a steady writer from its commit until the view shows it.
func (b *bench) lag(ctx context.Context, s *source) error {
	result := lagResult{title: fmt.Sprintf("%d changes/s for %s", b.opts.rate, b.opts.duration)}
	for i := range b.opts.rounds {
		r, err := b.lagRound(ctx, s, i)
		if err != nil {
			return err
		}
		result.add(r)
	}
	b.report.lags = append(b.report.lags, result)
	return nil
}

func (b *bench) lagRound(ctx context.Context, s *source, round int) (r lagRound, err error) {
	w := writer{source: s, transactions: b.opts.lagTransactions(), interval: time.Second * changesPerTransaction / time.Duration(b.opts.rate)}
	if err := s.seed(ctx, w.seeded()); err != nil {
		return r, err
	}
	p, err := b.newPipeline(s, round)
	if err != nil {
		return r, err
	}
	if _, err := p.catchUp(ctx); err != nil {
		return r, err
	}
	live, err := harness.Start(p.command(ctx, "run"))
	if err != nil {
		return r, err
	}
	r, err = w.measure(ctx, p)
	usage, stopErr := live.Stop()
	if err := errors.Join(err, stopErr); err != nil {
		return r, err
	}
	r.instep = usage
	return r, p.finish(ctx)
}
