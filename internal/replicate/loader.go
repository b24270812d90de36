package replicate

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"instep/internal/change"
	"instep/internal/schema"
	"instep/internal/wait"
)

// loadMemory is shared by the batches of a copy's loads.
const loadMemory = 32 << 20

// loader reads one table into one generation.
type loader struct {
	follower   *follower // only for what does not change: its ends, options and limits
	ctx        context.Context
	generation *Generation
	state      loadState
	saved      func(loadState)

	began      time.Time
	rowsBefore int64
	rows       atomic.Int64 // read since began
	batches    sync.Pool
}

// begin writes the row that marks the start of the load.
func (l *loader) begin(snapshot Snapshot) (err error) {
	l.state.Total, err = snapshot.Estimate(l.ctx)
	if err != nil || l.state.Cursor != "" {
		return err
	}
	batch := change.NewBatch(l.generation.Table)
	batch.Add(change.Reload, l.state.Version, l.state.Time, nil)
	return l.follower.writeLocked(l.ctx, l.generation, batch)
}

func (l *loader) loadBag(snapshot Snapshot) error {
	if err := l.begin(snapshot); err != nil {
		return err
	}
	rows, err := l.read(l.ctx, snapshot, "")
	l.state.Rows = rows
	if err == nil {
		l.saved(l.state)
	}
	return err
}

// loadChunks reads the chunks after the cursor, several at once.
func (l *loader) loadChunks() error {
	f := l.follower
	group, ctx := errgroup.WithContext(l.ctx)
	size := f.options.ChunkRows
	if f.options.LoadRate > 0 {
		size = min(size, max(1, f.options.LoadRate/4))
	}
	previous := make(chan struct{}) // closed once every earlier chunk is stored
	close(previous)
	group.Go(func() error {
		for chunk, first, last := l.state.Cursor, true, false; !last; first = false {
			snapshot, err := l.turn(ctx)
			if err != nil {
				return err
			}
			if first {
				err = l.begin(snapshot)
			}
			if err == nil {
				chunk, last, err = snapshot.Next(ctx, chunk, size)
			}
			if err != nil {
				l.endTurn(snapshot)
				return err
			}
			this := chunk
			before := previous
			stored := make(chan struct{})
			previous = stored
			if f.options.LoadRate > 0 { // one at a time, so that each pays for the one before
				if err := l.loadChunk(ctx, snapshot, this, before, stored); err != nil {
					return err
				}
				continue
			}
			group.Go(func() error { return l.loadChunk(ctx, snapshot, this, before, stored) })
		}
		return nil
	})
	return group.Wait()
}

// turn waits until a chunk may be read, and takes its snapshot. It holds no lock while it waits.
func (l *loader) turn(ctx context.Context) (Snapshot, error) {
	f := l.follower
	for {
		if err := f.pace.wait(ctx); err != nil {
			return nil, err
		}
		if err := f.workers.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		snapshot, err := openNow(ctx, f.source, l.generation.Table)
		if err == nil {
			return snapshot, nil
		}
		f.workers.Release(1)
		if !isBusy(err) {
			return nil, err
		}
	}
}

func (l *loader) endTurn(snapshot Snapshot) {
	snapshot.Close()
	l.follower.workers.Release(1)
}

func (l *loader) loadChunk(ctx context.Context, snapshot Snapshot, chunk Chunk, before <-chan struct{}, stored chan<- struct{}) error {
	rows, err := l.read(ctx, snapshot, chunk)
	l.endTurn(snapshot)
	if err != nil {
		return err
	}
	select {
	case <-before:
	case <-ctx.Done():
		return ctx.Err()
	}
	l.state.Cursor = chunk
	l.state.Rows += rows
	l.saved(l.state)
	close(stored)
	return nil
}

// read copies a chunk, or the whole table, and returns how many rows it had.
func (l *loader) read(ctx context.Context, snapshot Snapshot, chunk Chunk) (rows int64, err error) {
	f := l.follower
	batch, ok := l.batches.Get().(*change.Batch)
	if !ok {
		batch = change.NewBatch(l.generation.Table)
	}
	batch.Reset()
	defer l.batches.Put(batch)
	version := l.state.Version
	version.Ordinal++
	write := func() error {
		if batch.Len() == 0 {
			return nil
		}
		if err := f.writeLocked(ctx, l.generation, batch); err != nil {
			return err
		}
		l.report(batch.Len())
		batch.Reset()
		return nil
	}
	whole := chunk == ""
	err = snapshot.Scan(ctx, chunk, func(values []schema.Value, _ uint64) error {
		batch.Add(change.Load, version, l.state.Time, values)
		rows++
		if whole {
			version.Ordinal++ // equal rows of a bag must each count
		}
		paced := whole && f.pace.rate > 0 && batch.Len() >= f.pace.rate
		if batch.Size() < loadMemory/f.options.Threads && !paced {
			return nil
		}
		if err := write(); err != nil || !paced {
			return err
		}
		return f.pace.wait(ctx)
	})
	if err != nil {
		return 0, err
	}
	return rows, write()
}

// writeLocked writes while a snapshot holds its lock on the source's table. An ALTER may be waiting
// for that lock with the application behind it, so a sink that stalls is given up on.
func (f *follower) writeLocked(ctx context.Context, g *Generation, b *change.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second+time.Duration(b.Size()>>20)*time.Second)
	defer cancel()
	return f.sink.Write(ctx, g, b)
}

func (l *loader) report(written int) {
	f := l.follower
	f.pace.spend(written)
	f.copy.Stats.Loaded.Add(int64(written))
	rows := l.rows.Add(int64(written))
	e := Event{Phase: Loading, Table: l.generation.Table.Name.String(), Rows: l.rowsBefore + rows, Rate: int64(float64(rows) / time.Since(l.began).Seconds())}
	e.Total = max(l.state.Total, e.Rows)
	if e.Rate > 0 {
		e.ETA = (e.Total - e.Rows) / e.Rate
	}
	f.copy.tell(f.options, e)
}

// pace spreads a copy's loads over time.
type pace struct {
	rate int // rows a second, or 0 for no limit
	mu   sync.Mutex
	next time.Time
}

func (p *pace) spend(rows int) {
	if p.rate == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); p.next.Before(now) {
		p.next = now
	}
	p.next = p.next.Add(time.Duration(rows) * time.Second / time.Duration(p.rate))
}

func (p *pace) wait(ctx context.Context) error {
	p.mu.Lock()
	next := p.next
	p.mu.Unlock()
	return wait.Sleep(ctx, time.Until(next))
}
