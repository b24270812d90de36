package backfill

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/rowio"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// reader copies one table into one generation. It runs beside the stream.
type reader struct {
	source     contract.Source
	sink       contract.TableStore
	limits     *limits
	generation *contract.Generation
	// done is the progress so far, and save has it stored with a later commit.
	done state.Backfill
	save func(state.Backfill)

	meter   meter
	batches sync.Pool
}

// begin writes the row that marks the start of the backfill, unless this one resumes.
func (r *reader) begin(ctx context.Context, snapshot contract.Snapshot) (err error) {
	r.done.Total, err = snapshot.Estimate(ctx)
	if err != nil || r.done.Cursor != "" {
		return err
	}
	batch := change.NewBatch(r.generation.Table)
	batch.Add(change.Reload, r.done.Version, r.done.Time, nil)
	return rowio.WriteLocked(ctx, r.sink, r.generation, batch)
}

// readWhole reads a keyless table in its one snapshot.
func (r *reader) readWhole(ctx context.Context, snapshot contract.Snapshot) error {
	if err := r.begin(ctx, snapshot); err != nil {
		return err
	}
	rows, err := r.copyRows(ctx, snapshot, "")
	if err != nil {
		return err
	}
	r.done.Rows = rows
	r.save(r.done)
	return nil
}

// chunkJob is a chunk with the snapshot to read it in. The cursor moves over chunks in their order.
type chunkJob struct {
	chunk    contract.Chunk
	snapshot contract.Snapshot
	// earlier is closed once every earlier chunk is stored, and stored once this one is too.
	earlier <-chan struct{}
	stored  chan struct{}
}

// readChunks reads the chunks after the cursor, several at once.
func (r *reader) readChunks(task context.Context) error {
	group, ctx := errgroup.WithContext(task)
	group.Go(func() error {
		previous := chunkJob{chunk: r.done.Cursor, stored: make(chan struct{})}
		close(previous.stored)
		for {
			job, last, err := r.nextJob(ctx, previous)
			if err != nil {
				return err
			}
			if r.limits.isPaced() { // one at a time, so that each pays for the one before
				if err := r.readChunk(ctx, job); err != nil {
					return err
				}
			} else {
				group.Go(func() error { return r.readChunk(ctx, job) })
			}
			if last {
				return nil
			}
			previous = job
		}
	})
	return group.Wait()
}

// nextJob waits for a turn, and finds the chunk that follows another.
func (r *reader) nextJob(ctx context.Context, previous chunkJob) (job chunkJob, last bool, err error) {
	snapshot, err := r.takeTurn(ctx)
	if err != nil {
		return chunkJob{}, false, err
	}
	if isFirst := previous.snapshot == nil; isFirst {
		if err := r.begin(ctx, snapshot); err != nil {
			r.endTurn(snapshot)
			return chunkJob{}, false, err
		}
	}
	chunk, last, err := snapshot.Next(ctx, previous.chunk, r.limits.chunkRows)
	if err != nil {
		r.endTurn(snapshot)
		return chunkJob{}, false, err
	}
	return chunkJob{chunk: chunk, snapshot: snapshot, earlier: previous.stored, stored: make(chan struct{})}, last, nil
}

// takeTurn waits until a chunk may be read, and takes its snapshot. It holds no lock while it waits.
func (r *reader) takeTurn(ctx context.Context) (contract.Snapshot, error) {
	for {
		if err := r.limits.awaitPace(ctx); err != nil {
			return nil, err
		}
		if err := r.limits.workers.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		snapshot, err := rowio.OpenNow(ctx, r.source, r.generation.Table)
		if err == nil {
			return snapshot, nil
		}
		r.limits.workers.Release(1)
		if !errors.Is(err, contract.ErrBusy) {
			return nil, err
		}
	}
}

func (r *reader) endTurn(snapshot contract.Snapshot) {
	snapshot.Close()
	r.limits.workers.Release(1)
}

func (r *reader) readChunk(ctx context.Context, job chunkJob) error {
	rows, err := r.copyRows(ctx, job.snapshot, job.chunk)
	r.endTurn(job.snapshot)
	if err != nil {
		return err
	}
	select {
	case <-job.earlier:
	case <-ctx.Done():
		return ctx.Err()
	}
	r.done.Cursor = job.chunk
	r.done.Rows += rows
	r.save(r.done)
	close(job.stored)
	return nil
}

// copyRows copies a chunk, or the whole table for "", and returns how many rows it had.
func (r *reader) copyRows(ctx context.Context, snapshot contract.Snapshot, chunk contract.Chunk) (rows int64, err error) {
	batch, ok := r.batches.Get().(*change.Batch)
	if !ok {
		batch = change.NewBatch(r.generation.Table)
	}
	batch.Reset()
	defer r.batches.Put(batch)
	version := r.done.Version
	version.Ordinal++
	whole := chunk == ""
	limits := r.limits
	err = snapshot.Scan(ctx, chunk, func(values []schema.Value, _ uint64) error {
		batch.Add(change.Load, version, r.done.Time, values)
		rows++
		if whole {
			version.Ordinal++ // equal rows of a keyless table must each count
		}
		pauses := whole && limits.isPaced() && batch.Len() >= limits.rate
		if batch.Size() < limits.batchSize && !pauses {
			return nil
		}
		if err := r.write(ctx, batch); err != nil || !pauses {
			return err
		}
		return limits.awaitPace(ctx)
	})
	if err != nil {
		return 0, err
	}
	return rows, r.write(ctx, batch)
}

// write stores and empties a batch.
func (r *reader) write(ctx context.Context, batch *change.Batch) error {
	if batch.Len() == 0 {
		return nil
	}
	if err := rowio.WriteLocked(ctx, r.sink, r.generation, batch); err != nil {
		return err
	}
	r.limits.spend(batch.Len())
	r.meter.report(r.generation.Table.Name, batch.Len(), r.done.Total)
	batch.Reset()
	return nil
}

// meter reports a backfill's progress. It is safe for concurrent use.
type meter struct {
	reporter   progress.Reporter
	stats      *progress.Stats
	began      time.Time
	rowsBefore int64
	rows       atomic.Int64 // written since began
}

func (m *meter) report(table schema.Name, written int, estimate int64) {
	m.stats.Loaded.Add(int64(written))
	rows := m.rows.Add(int64(written))
	e := progress.Event{Phase: state.Loading, Table: table.String(), Rows: m.rowsBefore + rows}
	e.Rate = int64(float64(rows) / time.Since(m.began).Seconds())
	e.Total = max(estimate, e.Rows)
	if e.Rate > 0 {
		e.ETA = (e.Total - e.Rows) / e.Rate
	}
	m.reporter.Tell(e)
}
