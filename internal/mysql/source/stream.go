package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/rows"
	"instep/internal/mysql/source/tracker"
	"instep/internal/replicate/contract"
)

// stream implements contract.Stream. It finds where transactions begin and end (see transaction.go),
// and hands each event in them to the part that it concerns.
type stream struct {
	log     binaryLog
	ahead   *readAhead
	scanner *scanner
	waiters waiters

	// These belong to the goroutine that calls Next.
	block      *block
	tx         transaction
	progress   *progress
	tables     *tracker.Tracker
	rows       *rows.Router
	statements statementRouter
	xa         xaBuffer

	ctx   context.Context // of the tasks beside the stream
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup
}

// goRun runs a task beside the stream. Its end ends the stream.
func (st *stream) goRun(task func() error) {
	st.tasks.Go(func() { st.stop(task()) })
}

func (st *stream) close() {
	st.stop(errors.New("the stream is closed"))
	st.tasks.Wait()
}

// Position implements contract.Stream.
func (st *stream) Position() change.Position { return st.progress.position(st.xa.prepared) }

// Delivered implements contract.Stream.
func (st *stream) Delivered() change.Position { return st.progress.delivered(&st.tx) }

// Next implements contract.Stream.
func (st *stream) Next(ctx context.Context, wake <-chan struct{}, h change.Handler) error {
	st.block = st.ahead.take(st.block)
	if len(st.block.events) == 0 {
		select {
		case <-st.ahead.arrived:
			st.block = st.ahead.take(st.block)
		case <-wake:
		case <-st.ctx.Done():
			return contract.Ended{Err: fmt.Errorf("the stream from %s ended: %w", st.log.server.DB.Address, context.Cause(st.ctx))}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	for i := range st.block.events {
		if err := st.handle(h, &st.block.events[i]); err != nil {
			return err
		}
	}
	if st.tx.open {
		return nil
	}
	return st.serveDue(h)
}

// serveDue attends to the catalog scan and the waiters that the stream has reached, in a transaction of its own.
func (st *stream) serveDue(h change.Handler) error {
	p := st.progress
	waiters := st.waiters.takeDue(p.at())
	scan := st.scanner.takeDue(p.at())
	if scan == nil && waiters == nil {
		return nil
	}
	h.Begin(change.Tx{ID: p.at().Rank(), Order: p.order, Time: p.now})
	if scan != nil {
		if err := st.tables.ApplyScan(h, scan.found); err != nil {
			return err
		}
		scan.applied <- st.tables.Names()
	}
	p.stepBetween()
	for _, w := range waiters {
		w.order <- p.order
	}
	return h.Commit(p.order)
}

// await returns the order of a new boundary, once the stream has reached a position.
func (st *stream) await(ctx context.Context, at binlog.Position) (uint64, error) {
	reached := st.waiters.add(at)
	st.ahead.wakeStream()
	select {
	case order := <-reached:
		return order, nil
	case <-st.ctx.Done():
		return 0, context.Cause(st.ctx)
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// waiters are the callers of await. They are safe for concurrent use.
type waiters struct {
	mu   sync.Mutex
	list []waiter
}

// waiter is given the order once the stream has reached a position.
type waiter struct {
	at    binlog.Position
	order chan uint64
}

func (ws *waiters) add(at binlog.Position) <-chan uint64 {
	w := waiter{at, make(chan uint64, 1)}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.list = append(ws.list, w)
	return w.order
}

// takeDue removes those that wait for no later position than this.
func (ws *waiters) takeDue(at binlog.Position) (due []waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	isDue := func(w waiter) bool { return !at.Before(w.at) }
	for _, w := range ws.list {
		if isDue(w) {
			due = append(due, w)
		}
	}
	ws.list = slices.DeleteFunc(ws.list, isDue)
	return due
}
