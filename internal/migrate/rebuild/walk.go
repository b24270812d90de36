package rebuild

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// chunkTime is long enough to make a commit's cost small, and short enough for replicas
	// and for the swap of any other table.
	chunkTime      = 400 * time.Millisecond
	firstChunkRows = 1000
)

// ScaleChunk returns the size for the next chunk to take the wanted time. Growth is capped because one
// quick chunk may only mean that its pages were cached.
func ScaleChunk(size int, took, wanted time.Duration) int {
	return int(float64(size) * min(2, wanted.Seconds()/took.Seconds()))
}

type chunk struct {
	keys      Range
	rows      int64
	completed chan struct{} // closed once this chunk and all before it are done
	done      bool
}

// worker is one of a walk's connections, with what it does to each chunk.
type worker struct {
	chunker Chunker
	work    func(context.Context, Range) (rows int64, err error)
}

// Walk does some work on every key range of the table, several ranges at a time.
type Walk struct {
	Threads int
	Quiet   bool // its progress is not reported

	phases  *Phases
	connect func(context.Context) (worker, error)

	cutting sync.Mutex // held while the next chunk's end is looked up

	mu        sync.Mutex
	size      int
	last      *chunk   // the latest to have started
	inFlight  []*chunk // in key order, beginning with the first that is not done
	completed Checkpoint
}

// NewWalk returns a walk that begins after a checkpoint. Each thread has its own connection.
func NewWalk[S Chunker](p *Phases, from Checkpoint, open func(context.Context) (S, error), work func(context.Context, S, Range) (rows int64, err error)) *Walk {
	w := &Walk{Threads: p.job.Options.Threads, phases: p, completed: from}
	w.connect = func(ctx context.Context) (worker, error) {
		session, err := open(ctx)
		return worker{session, func(ctx context.Context, r Range) (int64, error) { return work(ctx, session, r) }}, err
	}
	w.size = w.clamp(firstChunkRows)
	if from.Through != "" {
		w.last = &chunk{keys: Range{Through: from.Through}, completed: make(chan struct{})}
		close(w.last.completed)
	}
	return w
}

func (w *Walk) clamp(rows int) int {
	if limit := w.phases.job.Options.MaxChunkRows; limit > 0 {
		rows = min(rows, limit)
	}
	return max(1, min(rows, w.phases.size.MaxChunkRows))
}

func (w *Walk) run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for range w.Threads {
		group.Go(func() error { return w.thread(ctx) })
	}
	return group.Wait()
}

func (w *Walk) thread(ctx context.Context) error {
	worker, err := w.connect(ctx)
	if err != nil {
		return err
	}
	defer worker.chunker.Close()
	for {
		if err := w.phases.throttle.wait(ctx); err != nil {
			return err
		}
		c, size, err := w.next(ctx, worker.chunker)
		if err != nil || c == nil {
			return err
		}
		began := time.Now()
		rows, err := worker.work(ctx, c.keys)
		if err != nil {
			return err
		}
		w.finish(c, rows, size, time.Since(began))
	}
}

// next starts a chunk of about size rows, or returns nil when the last has started.
func (w *Walk) next(ctx context.Context, s Chunker) (c *chunk, size int, err error) {
	w.cutting.Lock()
	defer w.cutting.Unlock()
	w.mu.Lock()
	last, size := w.last, w.size
	w.mu.Unlock()
	c = &chunk{completed: make(chan struct{})}
	if last != nil {
		c.keys.After = last.keys.Through
		if c.keys.After == "" {
			return nil, 0, nil
		}
	}
	c.keys.Through, err = s.Boundary(ctx, c.keys.After, size)
	if err != nil {
		return nil, 0, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last = c
	w.inFlight = append(w.inFlight, c)
	return c, size, nil
}

func (w *Walk) finish(c *chunk, rows int64, size int, took time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size = w.clamp(ScaleChunk(size, took, chunkTime))
	c.rows = rows
	c.done = true
	for len(w.inFlight) > 0 && w.inFlight[0].done {
		first := w.inFlight[0]
		w.inFlight = w.inFlight[1:]
		w.completed = Checkpoint{Through: first.keys.Through, Copied: first.keys.Through == "", Rows: w.completed.Rows + first.rows}
		close(first.completed)
	}
	total := w.phases.size.Rows
	if w.completed.Copied {
		total = w.completed.Rows
	}
	if !w.Quiet {
		w.phases.job.Advance(w.completed.Rows, total)
	}
}

func (w *Walk) checkpoint() Checkpoint {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.completed
}

// AwaitStarted waits for the chunks in flight, and returns the range that is then done, if any is.
// Later chunks go on meanwhile.
func (w *Walk) AwaitStarted(ctx context.Context) (Range, bool, error) {
	w.mu.Lock()
	last := w.last
	w.mu.Unlock()
	if last == nil {
		return Range{}, false, nil
	}
	select {
	case <-last.completed:
		return Range{Through: last.keys.Through}, true, nil
	case <-ctx.Done():
		return Range{}, false, context.Cause(ctx)
	}
}
