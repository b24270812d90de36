package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/lake/sink"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// direct drives a sink from this process, as a run would.
type direct struct {
	folder     string
	sink       *sink.Sink
	generation *contract.Generation
	batches    []*change.Batch
	took       time.Duration // to load them
}

// As run has them by default.
const (
	loadThreads   = 4
	loadBatchSize = 8 << 20
)

// loadDirectly reads the pipeline's lake into memory, and loads another from there.
func (p *pipeline) loadDirectly(ctx context.Context) (d *direct, err error) {
	d = &direct{}
	if err := onOrders(ctx, p.folder, func(t *lake.Table) error { return d.read(ctx, t) }); err != nil {
		return nil, err
	}
	d.folder, err = p.source.bench.clickHouse.NewFolder()
	if err != nil {
		return nil, err
	}
	at, err := lake.Locate(d.folder, "", "")
	if err != nil {
		return nil, err
	}
	began := time.Now()
	d.sink, err = sink.Open(ctx, sink.Config{Location: at, Owner: "bench/lake"})
	if err != nil {
		return nil, err
	}
	if err := d.load(ctx); err != nil {
		d.sink.Close()
		return nil, err
	}
	d.took = time.Since(began)
	return d, nil
}

func (d *direct) read(ctx context.Context, t *lake.Table) error {
	table := t.Schema().Table()
	table.Name, d.generation = orders, &contract.Generation{ID: "1_1", Table: table}
	return t.Scan(ctx, t.Current(), func(row []schema.Value, _ uint64) error {
		if len(d.batches) == 0 || d.batches[len(d.batches)-1].Size() >= loadBatchSize {
			d.batches = append(d.batches, change.NewBatch(table))
		}
		d.batches[len(d.batches)-1].Add(change.Load, change.Version{}, time.Time{}, row)
		return nil
	})
}

func (d *direct) load(ctx context.Context) error {
	if _, _, err := d.sink.Claim(ctx); err != nil {
		return err
	}
	if err := d.sink.Create(ctx, d.generation); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(loadThreads)
	for _, b := range d.batches {
		group.Go(func() error { return d.sink.Write(ctx, d.generation, b) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return d.commit(ctx)
}

func (d *direct) commit(ctx context.Context) error {
	g := d.generation
	faults, err := d.sink.Prepare(ctx, change.Position{}, []contract.TableAtCommit{{ID: g.Table.ID, Live: g, Current: true}})
	if fault := faults[g.Table.ID]; fault != nil {
		return fault
	} else if err != nil {
		return err
	}
	return d.sink.Commit(ctx, nil)
}
