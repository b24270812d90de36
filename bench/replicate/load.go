package main

import (
	"context"
	"fmt"

	"instep/bench/harness"
)

// load times a first load, set-up included, against COPY.
func (b *bench) load(ctx context.Context, s *source) (err error) {
	rounds := make([]raceRound, b.opts.rounds)
	for i := range rounds {
		rounds[i].fixed, err = b.firstLoad(ctx, s, i)
		if err != nil {
			return err
		}
	}
	if err := s.seed(ctx, b.opts.rows); err != nil {
		return err
	}
	result := race{title: fmt.Sprintf("First load of %d rows", b.opts.rows), peer: "COPY TO STDOUT"}
	for i, r := range rounds {
		r.peer, err = s.discardTable(ctx)
		if err != nil {
			return err
		}
		r.instep, err = b.firstLoad(ctx, s, i)
		if err != nil {
			return err
		}
		result.add(r)
	}
	b.report.races = append(b.report.races, result)
	return nil
}

func (b *bench) firstLoad(ctx context.Context, s *source, round int) (harness.Usage, error) {
	p, err := b.newPipeline(s, round)
	if err != nil {
		return harness.Usage{}, err
	}
	usage, err := p.catchUp(ctx)
	if err != nil {
		return usage, err
	}
	return usage, p.finish(ctx)
}
