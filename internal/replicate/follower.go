package replicate

import (
	"context"
	"errors"
	"sync"
	"time"

	"instep/internal/replicate/contract"

	"golang.org/x/sync/semaphore"

	"instep/internal/change"
	"instep/internal/schema"
)

const (
	// tick is how often an idle follower looks for work that is due.
	tick = 50 * time.Millisecond
	// partingTime bounds the last checkpoint of a run that is interrupted.
	partingTime = 5 * time.Second
)

// follower feeds a copy for as long as its connections last. Its fields belong to the goroutine
// that reads the stream. Loads run beside it, and reach it through post.
type follower struct {
	copy    *Copy
	options Options
	source  Source
	sink    Sink
	stream  Stream

	ctx     context.Context // ends with the follower; the stream's events carry none
	tasks   sync.WaitGroup
	workers *semaphore.Weighted
	bags    *semaphore.Weighted // the one keyless table that may hold a snapshot
	pace    pace
	wake    chan struct{}
	mu      sync.Mutex
	posted  []func() error

	checkpoint  checkpoint
	epoch       uint32
	generations int
	tables      map[schema.TableID]*table
	stale       map[*table]bool // those that are not streaming
	touched     map[*table]bool // those whose records have changed
	records     Records         // further ones for the next commit
	legacies    map[schema.TableID]legacy
	ahead       map[schema.TableID]*schema.Table // the source's tables when the stream began
	frontier    frontier
	dropped     droppedTables
	successions []succession // until the next commit

	catalogOriginals originals // as of the start
	orphanCheckAt    time.Time

	order    uint64 // of the last boundary between transactions
	inTx     bool
	tx       change.Tx
	ordinal  uint64
	replaced map[schema.Name]tableState // the tables that gave up a name in this transaction
	dropping []*table                   // and those that it has dropped

	suspected map[*table]*suspicion
	children  map[schema.Name][]child // by parent, or nil if they must be worked out again
	reading   map[*table]bool         // those that have rereads
	asking    bool                    // when the stream will pass them
	corrected uint32
	restUntil time.Time // before which a routine commit must not cause another sweep for cascades

	unwritten     []*table
	unwrittenSize int
	writing       *writing
	spares        []*change.Batch
	flushAt       time.Time
	commitAt      time.Time
	sweepAt       time.Time
	graceUntil    time.Time // before which a reader may still be opening what a view has just left
	urgent        bool      // the next boundary must commit

	locked, surveyed, progressed bool
}

func newFollower(c *Copy, o Options) *follower {
	return &follower{
		copy: c, options: o, workers: semaphore.NewWeighted(int64(o.Threads)), bags: semaphore.NewWeighted(1),
		pace: pace{rate: o.LoadRate}, wake: make(chan struct{}, 1),
		tables: map[schema.TableID]*table{}, stale: map[*table]bool{}, touched: map[*table]bool{}, records: Records{},
		ahead: map[schema.TableID]*schema.Table{}, replaced: map[schema.Name]tableState{},
		suspected: map[*table]*suspicion{}, reading: map[*table]bool{}, dropped: droppedTables{},
	}
}

func (f *follower) run(ctx context.Context) error {
	return f.copy.connected(ctx, func(source Source, sink Sink) error {
		f.source = source
		f.sink = sink
		if err := contract.CheckSink(sink); err != nil {
			return err
		}
		// An interruption leaves a moment to finish the step in hand and save the progress.
		work, stop := context.WithCancel(context.WithoutCancel(ctx))
		defer f.tasks.Wait()
		defer stop()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(partingTime, stop) })()
		f.ctx = work
		if err := f.start(ctx); err != nil {
			return err
		}
		f.tasks.Go(f.tickUntilDone)
		f.copy.Stats.Connected.Store(true)
		return f.follow(ctx)
	})
}

func (f *follower) follow(ctx context.Context) error {
	for {
		if err := f.stream.Next(f.ctx, f.wake, f); is[Ended](err) && !f.inTx {
			// The checkpoint must tell of every row, or a server that lacks some could pass for a successor.
			f.forgoMoved()
			return errors.Join(err, f.commit())
		} else if err != nil {
			return err
		}
		switch {
		case f.inTx && ctx.Err() != nil:
			return ctx.Err()
		case f.inTx:
			continue
		case ctx.Err() != nil:
			if err := f.mend(false); err != nil {
				return errors.Join(ctx.Err(), err)
			}
			return errors.Join(ctx.Err(), f.commit())
		}
		if err := f.between(); err != nil {
			return err
		}
		if f.options.UntilCaughtUp && f.caughtUp() {
			if err := f.mend(true); err != nil {
				return err
			}
			if suspect, _ := f.needsMending(); suspect {
				continue
			}
			if done, err := f.finish(); done || err != nil {
				return err
			}
		}
	}
}

func (f *follower) tickUntilDone() {
	for ticks := time.Tick(tick); ; f.poke() {
		select {
		case <-f.ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (f *follower) poke() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// post has the follower call a function at its next boundary, unless the task has been cancelled.
func (f *follower) post(task context.Context, do func() error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.posted = append(f.posted, func() error {
		if task.Err() == nil {
			return do()
		}
		return nil
	})
	f.poke()
}

// between does what may only be done between transactions.
func (f *follower) between() error {
	f.mu.Lock()
	posted := f.posted
	f.posted = nil
	f.mu.Unlock()
	for _, do := range posted {
		if err := do(); err != nil {
			return err
		}
	}
	now := time.Now()
	if err := f.advanceLoads(now); err != nil {
		return err
	}
	if err := f.checkOrphans(now); err != nil {
		return err
	}
	writes := (f.unwritten != nil || len(f.suspected) > 0) && now.After(f.flushAt)
	commits := f.urgent || now.After(f.commitAt) || writes && contract.ScheduleOf(f.sink).AfterWrites
	if commits && !f.urgent && now.Before(f.restUntil) {
		_, sweep := f.needsMending()
		commits = !sweep
	}
	if !writes && !commits {
		return nil
	}
	if err := f.mend(commits); err != nil {
		return err
	}
	f.expire()
	switch {
	case f.urgent:
		return f.commit()
	case commits:
		return f.routineCommit()
	}
	return f.flush()
}

func (f *follower) caughtUp() bool {
	for t := range f.stale {
		if t.Failure == "" {
			return false
		}
	}
	return f.surveyed
}
