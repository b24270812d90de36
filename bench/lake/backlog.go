package main

import (
	"context"
	"fmt"
	"os"

	"instep/bench/harness"
)

// backlog times instep and pg_recvlogical on the same changes. They are made once: every round has its
// own pipeline and its own peer's slot from before them.
func (b *bench) backlog(ctx context.Context, s *source) (err error) {
	transactions := b.changes / 100
	seeded := transactions * 40
	if err := s.seed(ctx, seeded); err != nil {
		return err
	}
	pipelines := make([]*pipeline, b.rounds)
	for i := range pipelines {
		pipelines[i], err = s.newPipeline(i)
		if err != nil {
			return err
		}
		_, err = pipelines[i].catchUp(ctx)
		if err != nil {
			return err
		}
	}
	if err := s.exec(ctx, "CREATE PUBLICATION peer FOR TABLE orders",
		fmt.Sprintf("SELECT pg_create_logical_replication_slot('peer_' || i, 'pgoutput') FROM generate_series(0, %d) i", b.rounds-1),
		fmt.Sprintf("CALL make_backlog(%d, %d)", transactions, seeded), "CHECKPOINT"); err != nil {
		return err
	}
	r := &race{work: fmt.Sprintf("A backlog of %d changes", transactions*100), peer: "`pg_recvlogical`"}
	for i, p := range pipelines {
		theirs, err := s.discard(ctx, fmt.Sprint("peer_", i))
		if err != nil {
			return err
		}
		ours, err := p.catchUp(ctx)
		if err != nil {
			return err
		}
		if err := p.check(ctx); err != nil {
			return err
		}
		r.add(ours, theirs)
	}
	b.record(r)
	return nil
}

// discard has pg_recvlogical read a slot up to the present end of the log.
func (s *source) discard(ctx context.Context, slot string) (harness.Usage, error) {
	var end string
	if err := s.db.QueryRowContext(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&end); err != nil {
		return harness.Usage{}, err
	}
	cmd, err := s.bench.postgres.Command(ctx, "pg_recvlogical", "--start", "--slot="+slot, "--endpos="+end, "--no-loop", "--fsync-interval=0",
		"--option=proto_version=1", "--option=publication_names=peer", "--file="+os.DevNull, "--dbname="+s.name)
	if err != nil {
		return harness.Usage{}, err
	}
	return harness.Run(cmd)
}
