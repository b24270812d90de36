package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"time"

	"instep/bench/harness"
	"instep/internal/change"
	"instep/internal/schema"
)

// scan times reading a table after many commits, against the same table just loaded. The commits follow
// each other at once, which leaves compaction the least time. They write rows again as they are.
func (b *bench) scan(ctx context.Context, s *source) error {
	clean, err := s.newPipeline(0)
	if err == nil {
		err = s.seed(ctx, b.rows)
	}
	if err == nil {
		_, err = clean.catchUp(ctx)
	}
	if err != nil {
		return err
	}
	d, err := clean.loadDirectly(ctx)
	if err != nil {
		return err
	}
	defer d.sink.Close()
	commits, err := d.update(ctx, b.commits)
	if err != nil {
		return err
	}
	after := fmt.Sprintf(" after %d such commits", b.commits)
	ours, theirs := &race{work: "`lake scan`" + after, peer: "The same before them"}, &race{work: "ClickHouse's scan" + after, peer: "The same before them"}
	for range b.rounds {
		var scans, queries [2]harness.Usage
		var sums [2]string
		for i, folder := range []string{d.folder, clean.folder} {
			scans[i], err = b.scanAll(ctx, folder)
			if err != nil {
				return err
			}
			began := time.Now()
			sums[i], err = b.sums(ctx, folder)
			if err != nil {
				return err
			}
			queries[i].Took = time.Since(began)
		}
		if sums[0] != sums[1] {
			return errors.New("the commits have changed the table's sums")
		}
		ours.add(scans[0], scans[1])
		theirs.add(queries[0], queries[1])
	}
	b.record(commits, ours, theirs)
	return nil
}

func (d *direct) update(ctx context.Context, commits int) (*race, error) {
	r, random := &race{work: "A commit of 1,000 scattered updates", theirs: []harness.Usage{{}}}, rand.New(rand.NewPCG(1, 1))
	var row []schema.Value
	for range commits {
		updates := change.NewBatch(d.generation.Table)
		for range 1000 {
			from := d.batches[random.IntN(len(d.batches))]
			row = from.Row(random.IntN(from.Len()), row)
			updates.Add(change.Update, change.Version{}, time.Time{}, row)
		}
		began := time.Now()
		if err := d.sink.Write(ctx, d.generation, updates); err != nil {
			return nil, err
		}
		if err := d.commit(ctx); err != nil {
			return nil, err
		}
		r.ours = append(r.ours, harness.Usage{Took: time.Since(began)})
	}
	return r, nil
}

func (b *bench) scanAll(ctx context.Context, folder string) (harness.Usage, error) {
	return harness.Run(exec.CommandContext(ctx, "sh", "-c", `exec "$@" >/dev/null`, "sh", b.workspace.Instep, "lake", "scan", folder, orders.String()))
}
