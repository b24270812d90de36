package main

import (
	"context"
	"fmt"
)

// backlog times the draining of many small transactions.
func (b *bench) backlog(ctx context.Context, s *source) error {
	transactions := b.opts.changes / changesPerTransaction
	seeded := transactions * oldRowsPerTransaction
	if err := s.seed(ctx, seeded); err != nil {
		return err
	}
	title := fmt.Sprintf("Backlog of %d changes", transactions*changesPerTransaction)
	return b.drain(ctx, s, title, fmt.Sprintf("CALL make_backlog(%d, %d)", transactions, seeded))
}

// transaction shows whether instep's memory grows with the size of a transaction.
func (b *bench) transaction(ctx context.Context, s *source) error {
	title := fmt.Sprintf("One transaction of %d rows", b.opts.transactionRows)
	return b.drain(ctx, s, title, fmt.Sprintf("CALL insert_orders(1, %d)", b.opts.transactionRows))
}

// drain times instep and pg_recvlogical on the changes that a statement makes. The statement runs
// once: every round has its own pipeline and its own peer's slot from before it.
func (b *bench) drain(ctx context.Context, s *source, title, statement string) (err error) {
	pipelines := make([]*pipeline, b.opts.rounds)
	slots := make([]peerSlot, b.opts.rounds)
	rounds := make([]raceRound, b.opts.rounds)
	for i := range b.opts.rounds {
		pipelines[i], err = b.newPipeline(s, i)
		if err != nil {
			return err
		}
		_, err = pipelines[i].catchUp(ctx)
		if err != nil {
			return err
		}
		// Not after the drain, when the server may decode all of it again from the slot's restart point.
		rounds[i].fixed, err = pipelines[i].catchUp(ctx)
		if err != nil {
			return err
		}
		slots[i], err = s.copySlot(ctx)
		if err != nil {
			return fmt.Errorf("cannot copy the slot of %s: %w", pipelines[i].name, err)
		}
	}
	if err := s.exec(ctx, statement, "CHECKPOINT"); err != nil {
		return err
	}
	result := race{title: title, peer: "pg_recvlogical"}
	for i, p := range pipelines {
		r := rounds[i]
		r.peer, err = slots[i].discard(ctx)
		if err != nil {
			return err
		}
		r.instep, err = p.catchUp(ctx)
		if err != nil {
			return err
		}
		if err := p.finish(ctx); err != nil {
			return err
		}
		result.add(r)
	}
	b.report.races = append(b.report.races, result)
	return nil
}
