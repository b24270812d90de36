package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/replicate"
	"instep/internal/wait"
)

const (
	// Each transaction of the log takes the order to the next multiple of orderStride. The orders in
	// between are for surveys and loads, whose timing a replay does not repeat.
	orderStride = 1 << 12
	// gapStride skips every order that an earlier run can have used after its last checkpoint.
	gapStride = orderStride << 26

	probeEvery = 500 * time.Millisecond
	mostProbes = 16
)

// stream implements replicate.Stream.
type stream struct {
	source     *Source
	collations map[int]string
	inbox      *inbox
	nudges     chan struct{} // asks for a survey

	ctx   context.Context // of the tasks beside the stream
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup

	// These belong to the goroutine that calls Next.
	block     *block
	place     place
	gtids     binlog.GTIDs
	seekUntil binlog.Position
	order     uint64
	complete  time.Time
	now       time.Time // on the server's clock, not long ago
	tx        transaction
	heldBytes int // of the prepared transactions
	tables    tables
	layouts   map[uint64]*layout // by the log's own table id
	row       rowDecoder
	reach     *reach

	mu      sync.Mutex
	probes  []probe
	waiters []waiter
	pending *survey
}

// probe is where the log ended at a time.
type probe struct {
	time time.Time
	end  binlog.Position
}

// waiter is given the order once the stream has reached a position.
type waiter struct {
	at    binlog.Position
	order chan uint64
}

// run starts the tasks that read the source.
func (st *stream) run(ctx context.Context, from binlog.Start, first *survey) {
	st.ctx, st.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	st.block, st.inbox.ctx, st.inbox.parser, st.row.ctx = &block{}, st.ctx, newMapParser(st.source), st.ctx
	for _, task := range []func() error{
		func() error { return st.source.listen(st.ctx, from, st.inbox) },
		func() error { return st.keepSurveying(first) },
		st.keepProbing,
	} {
		st.tasks.Go(func() { st.stop(task()) })
	}
}

func (st *stream) close() {
	st.stop(errors.New("the stream is closed"))
	st.tasks.Wait()
}

// keepProbing notes where the log ends, so that a copy that has reached that point is known to be
// fresh. It asks on the session that holds the lock, which keeps that alive and notices its loss.
func (st *stream) keepProbing() error {
	for {
		var p probe
		var err error
		p.time, err = st.source.clock(st.ctx, st.source.lock)
		if err == nil {
			p.end, err = binlog.End(st.ctx, st.source.db)
		}
		if err != nil {
			return err
		}
		st.mu.Lock()
		st.probes = append(st.probes[:min(len(st.probes), mostProbes)], p)
		st.mu.Unlock()
		if err := wait.Sleep(st.ctx, probeEvery); err != nil {
			return err
		}
	}
}

// Position implements replicate.Stream.
func (st *stream) Position() change.Position {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.probes) > 0 {
		st.now = st.probes[len(st.probes)-1].time
	}
	for len(st.probes) > 0 && !st.place.Before(st.probes[0].end) {
		st.completeAt(st.probes[0].time)
		st.probes = st.probes[1:]
	}
	st.place.GTIDs = st.gtids.String()
	text := st.place.String()
	if st.place.Seeking {
		text = st.place.GTIDs
	}
	note, _ := json.Marshal(st.place) // numbers and strings
	return change.Position{Order: st.order, Text: text, Time: st.complete.UTC(), Note: note}
}

// Delivered implements replicate.Stream.
func (st *stream) Delivered() change.Position {
	at, order := st.place, st.order
	at.Prepared = nil
	at.GTIDs = st.gtids.String()
	if tx := &st.tx; tx.open {
		order = tx.Order + 1
		at.Position = tx.name.end
		at.Named = tx.name.kind != replication.ANONYMOUS_GTID_EVENT
		// The set has just been printed, and the transaction's commit reports a name that cannot be read.
		gtids, _ := binlog.ParseGTIDs(st.source.db, at.GTIDs)
		_ = gtids.Add(tx.name.kind, tx.name.server, tx.name.body)
		at.GTIDs = gtids.String()
	}
	note, _ := json.Marshal(at) // numbers and strings
	return change.Position{Order: order, Text: at.String(), Note: note}
}

func (st *stream) completeAt(t time.Time) {
	if t.After(st.complete) {
		st.complete = t
	}
}

// Release implements replicate.Stream. The server purges its log by age alone.
func (st *stream) Release(change.Position) {}

// Next implements replicate.Stream.
func (st *stream) Next(ctx context.Context, wake <-chan struct{}, h change.Handler) error {
	st.block = st.inbox.take(st.block)
	if len(st.block.events) == 0 {
		select {
		case <-st.inbox.arrived:
			st.block = st.inbox.take(st.block)
		case <-wake:
		case <-st.ctx.Done():
			return replicate.Ended{Err: fmt.Errorf("the stream from %s ended: %w", st.source.Address, context.Cause(st.ctx))}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for i := range st.block.events {
		if err := st.handle(&st.block.events[i], h); err != nil {
			return err
		}
	}
	if st.tx.open {
		return nil
	}
	return st.serve(h)
}

// await returns the order of a new boundary, once the stream has reached a position.
func (st *stream) await(ctx context.Context, at binlog.Position) (uint64, error) {
	w := waiter{at, make(chan uint64, 1)}
	st.mu.Lock()
	st.waiters = append(st.waiters, w)
	st.mu.Unlock()
	signal(st.inbox.arrived)
	select {
	case order := <-w.order:
		return order, nil
	case <-st.ctx.Done():
		return 0, context.Cause(st.ctx)
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// serve attends to the survey and the waiters that the stream has reached, in a transaction of its own.
func (st *stream) serve(h change.Handler) error {
	var served []waiter
	st.mu.Lock()
	st.waiters = slices.DeleteFunc(st.waiters, func(w waiter) bool {
		if !st.place.Before(w.at) {
			served = append(served, w)
		}
		return !st.place.Before(w.at)
	})
	due := st.pending
	if due != nil && st.place.Before(due.to) {
		due = nil
	} else {
		st.pending = nil
	}
	st.mu.Unlock()
	if due == nil && served == nil {
		return nil
	}
	h.Begin(change.Tx{ID: st.place.Rank(), Order: st.order, Time: st.now})
	if due != nil {
		if err := st.applySurvey(due, h); err != nil {
			return err
		}
	}
	if (st.order+2)%orderStride != 0 { // the last is for the next transaction's rows
		st.order++
	}
	for _, w := range served {
		w.order <- st.order
	}
	return h.Commit(st.order)
}
