package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"instep/bench/harness"
	"instep/internal/testdb"
	"instep/internal/wait"
)

// rival is one round's two copies of the source, on a second server: instep's and a subscription's.
type rival struct {
	pipeline         *pipeline
	copy, subscriber *source
	fixed            harness.Usage
}

// toPostgres times instep and a native subscription on the same backlog, which is made once.
func (b *bench) toPostgres(ctx context.Context, s *source) error {
	// By default a worker that has just been stopped is not started again for five seconds.
	server, err := testdb.StartPostgres(ctx, "18", append([]string{"wal_retrieve_retry_interval=10ms"}, serverSettings...)...)
	if err != nil {
		return err
	}
	defer server.Close()
	transactions := b.opts.changes / changesPerTransaction
	seeded := transactions * oldRowsPerTransaction
	if err := s.seed(ctx, seeded); err != nil {
		return err
	}
	if err := s.exec(ctx, "CREATE PUBLICATION native FOR TABLE orders"); err != nil {
		return err
	}
	rivals := make([]*rival, b.opts.rounds)
	for i := range rivals {
		rivals[i], err = b.newRival(ctx, s, server, i)
		if err != nil {
			return err
		}
	}
	if err := s.exec(ctx, fmt.Sprintf("CALL make_backlog(%d, %d)", transactions, seeded), "CHECKPOINT"); err != nil {
		return err
	}
	lastKey := seeded + transactions*insertsPerTransaction
	result := race{title: fmt.Sprintf("Backlog of %d changes, to Postgres", transactions*changesPerTransaction), peer: "a subscription"}
	for _, r := range rivals {
		round, err := r.race(ctx, s, lastKey)
		if err != nil {
			return err
		}
		result.add(round)
	}
	b.report.races = append(b.report.races, result)
	return nil
}

// newRival loads both copies, and stops them.
func (b *bench) newRival(ctx context.Context, s *source, server *testdb.Postgres, round int) (r *rival, err error) {
	name := "copy_" + strconv.Itoa(round)
	r = &rival{pipeline: &pipeline{name: name, file: filepath.Join(b.workspace.Dir, name+".yaml"), instep: b.workspace.Instep}}
	r.copy, err = newSource(ctx, server, name)
	if err != nil {
		return nil, err
	}
	r.subscriber, err = newSource(ctx, server, "subscriber_"+strconv.Itoa(round))
	if err != nil {
		return nil, err
	}
	text := fmt.Sprintf("name: %s\nsource: %s\ncopies:\n  mirror:\n    url: %s\n", name, b.postgres.URL(s.name), server.URL(name))
	if err := os.WriteFile(r.pipeline.file, []byte(text), 0o600); err != nil {
		return nil, err
	}
	if err := r.copy.exec(ctx, "DROP TABLE orders"); err != nil {
		return nil, err
	}
	for range 2 { // the second has nothing to copy
		r.fixed, err = r.pipeline.catchUp(ctx)
		if err != nil {
			return nil, err
		}
	}
	err = r.subscriber.exec(ctx, fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION native", r.subscriber.name, b.postgres.URL(s.name)))
	if err == nil {
		err = r.subscriber.await(ctx, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")
	}
	if err == nil {
		err = r.stopSubscription(ctx)
	}
	if err == nil {
		err = r.subscriber.exec(ctx, "VACUUM (FREEZE, ANALYZE) orders")
	}
	if err != nil {
		return nil, err
	}
	return r, r.copy.exec(ctx, "ALTER TABLE orders SET (autovacuum_enabled = false)", "VACUUM (FREEZE, ANALYZE) orders")
}

func (r *rival) stopSubscription(ctx context.Context) error {
	if err := r.subscriber.exec(ctx, "ALTER SUBSCRIPTION "+r.subscriber.name+" DISABLE"); err != nil {
		return err
	}
	return r.subscriber.await(ctx, "SELECT NOT EXISTS (SELECT FROM pg_stat_subscription WHERE pid IS NOT NULL)")
}

// race has each drain the backlog after a checkpoint, and fails unless both then agree with the source.
func (r *rival) race(ctx context.Context, s *source, lastKey int) (round raceRound, err error) {
	defer r.copy.db.Close()
	defer r.subscriber.db.Close()
	if err := r.subscriber.exec(ctx, "CHECKPOINT", "ALTER SUBSCRIPTION "+r.subscriber.name+" ENABLE"); err != nil {
		return round, err
	}
	began := time.Now()
	if err := r.subscriber.await(ctx, fmt.Sprintf("SELECT EXISTS (SELECT FROM orders WHERE id = %d)", lastKey)); err != nil {
		return round, err
	}
	round.peer.Took, round.fixed = time.Since(began), r.fixed
	if err := r.stopSubscription(ctx); err != nil {
		return round, err
	}
	if err := r.copy.exec(ctx, "CHECKPOINT"); err != nil {
		return round, err
	}
	round.instep, err = r.pipeline.catchUp(ctx)
	if err != nil {
		return round, err
	}
	var sums [3]string
	for i, database := range []*source{s, r.copy, r.subscriber} {
		if err := database.db.QueryRowContext(ctx, sourceSums).Scan(&sums[i]); err != nil {
			return round, err
		} else if sums[i] != sums[0] {
			return round, fmt.Errorf("the row count and column sums in %s differ from the source's\n  source: %s\n  copy:   %s", database.name, sums[0], sums[i])
		}
	}
	return round, nil
}

// await polls until a query answers true.
func (s *source) await(ctx context.Context, query string) error {
	for {
		var met bool
		if err := s.db.QueryRowContext(ctx, query).Scan(&met); met || err != nil {
			return err
		}
		if err := wait.Sleep(ctx, pollPause); err != nil {
			return err
		}
	}
}
