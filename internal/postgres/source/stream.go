package source

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/postgres/announce"
	"instep/internal/postgres/source/pgoutput"
	"instep/internal/postgres/source/tracker"
	"instep/internal/replicate/contract"
	"instep/internal/wait"
)

// confirmEvery keeps the session alive while the copy is busy.
const confirmEvery = time.Second

// stream implements contract.Stream. It hands each message of the slot to the part that it concerns.
type stream struct {
	address postgres.Address
	conn    *pgoutput.Conn
	block   pgoutput.Block // what is left of the block in hand

	progress *progress
	tables   *tracker.Tracker
	rows     rowRouter
	scanner  *scanner

	ctx      context.Context // of the tasks beside the stream
	stop     context.CancelCauseFunc
	tasks    sync.WaitGroup
	released atomic.Uint64
}

var _ contract.LogReleaser = (*stream)(nil)

// start reads from where the slot is confirmed up to the copy's position, and starts the tasks
// beside the stream. The stream must be closed even if it fails.
func (st *stream) start(ctx context.Context, confirmed uint64, pool postgres.Querier) error {
	st.ctx, st.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	st.tasks.Go(func() { st.conn.Receive(st.ctx) })
	st.every(confirmEvery, func() error { return st.conn.Confirm(st.released.Load()) })
	if err := st.skipToPosition(ctx, confirmed); err != nil {
		return err
	}
	st.every(probeEvery, func() error { return st.progress.probe(st.ctx, pool) })
	st.every(0, func() error { return st.scanner.round(st.ctx) })
	return nil
}

// every runs a task beside the stream. Its error ends the stream.
func (st *stream) every(interval time.Duration, task func() error) {
	st.tasks.Go(func() {
		for {
			if err := task(); err != nil {
				st.stop(err)
			}
			if err := wait.Sleep(st.ctx, interval); err != nil {
				return
			}
		}
	})
}

// close ends the session, and gives the server a moment to free the slot and the lock.
func (st *stream) close() {
	st.stop(errors.New("the stream is closed"))
	giveUp := time.AfterFunc(time.Second, st.conn.Close)
	defer giveUp.Stop()
	st.conn.Terminate()
	st.tasks.Wait()
	st.conn.Close()
}

// Position implements contract.Stream.
func (st *stream) Position() change.Position { return st.progress.position() }

// Delivered implements contract.Stream.
func (st *stream) Delivered() change.Position { return st.progress.delivered() }

// Release implements contract.LogReleaser.
func (st *stream) Release(p change.Position) {
	st.released.Store(p.Order)
	_ = st.conn.Confirm(p.Order) // Next reports a lost connection
}

// awaitBlock waits for a block, unless one is in hand or wake delivers first.
func (st *stream) awaitBlock(ctx context.Context, wake <-chan struct{}) error {
	for len(st.block) == 0 {
		var err error
		st.block, err = st.conn.Take()
		if err != nil {
			return st.ended(err)
		}
		if st.block != nil {
			break
		}
		select {
		case <-st.conn.Arrived():
		case <-wake:
			return nil
		case <-st.ctx.Done():
			return context.Cause(st.ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return context.Cause(st.ctx)
}

func (st *stream) ended(why error) error {
	if errors.Is(why, pgoutput.ErrShutdown) {
		return fmt.Errorf("%s is shutting down", st.address)
	}
	return fmt.Errorf("the stream from %s ended: %w", st.address, why)
}

// skipToPosition reads what the server sends again from before the copy's position. It must be what the
// copy has had: the WAL of a restored server reaches the same positions with other transactions.
func (st *stream) skipToPosition(ctx context.Context, confirmed uint64) error {
	position, last := st.progress.order, st.progress.history.Last
	foundLast := last.LSN < confirmed // it is not sent again
	foundLater := false
	for reached := confirmed; reached < position && !foundLater; {
		if err := st.awaitBlock(ctx, nil); err != nil {
			return err
		}
		m, err := st.block.First()
		if err != nil {
			return st.ended(err)
		}
		switch m.Kind {
		case pgoutput.Keepalive:
			reached = m.Keepalive()
		case pgoutput.Begin:
			tx := st.progress.readBegin(&m)
			if tx.LSN >= position {
				reached = tx.LSN
				continue // it stays in the block, for Next
			}
			foundLast = foundLast || tx == last
			foundLater = tx.LSN > last.LSN
		case pgoutput.Commit:
			reached = m.Commit()
		case pgoutput.Relation:
			if err := st.rows.readRelation(ctx, &m); err != nil {
				return err
			}
		default:
		}
		st.block = st.block.Rest()
	}
	if !foundLast || foundLater {
		return rewindf("the source's log has other transactions before %s than the copy has had", pglogrepl.LSN(position))
	}
	return nil
}

// Next implements contract.Stream.
func (st *stream) Next(ctx context.Context, wake <-chan struct{}, h change.Handler) error {
	if err := st.awaitBlock(ctx, wake); err != nil {
		return err
	}
	for len(st.block) > 0 {
		m, err := st.block.First()
		st.block = st.block.Rest()
		if err != nil {
			return st.ended(err)
		}
		if err := st.handle(h, &m); err != nil {
			return err
		}
	}
	return nil
}

func (st *stream) handle(h change.Handler, m *pgoutput.Message) error {
	switch m.Kind {
	case pgoutput.Insert, pgoutput.Update, pgoutput.Delete:
		return st.rows.route(st.ctx, h, m)
	case pgoutput.Begin:
		tx := st.progress.readBegin(m)
		st.progress.open = tx
		h.Begin(change.Tx{ID: tx.XID, Order: tx.LSN, Time: time.UnixMicro(tx.Micros)})
	case pgoutput.Commit:
		return st.commit(h, m)
	case pgoutput.Keepalive:
		end := m.Keepalive()
		if st.progress.open.LSN == 0 && end > st.progress.order {
			st.progress.order = end
			return h.Commit(end)
		}
	case pgoutput.Relation:
		return st.rows.readRelation(st.ctx, m)
	case pgoutput.Truncate:
		if err := st.tables.Truncate(h, m.Truncate()); err != nil {
			return err
		}
		return m.Err("truncation")
	case pgoutput.Logical:
		transactional, prefix, content := m.Logical()
		if transactional && prefix == announce.MessagePrefix {
			return st.tables.Message(h, content, st.progress.open.XID)
		}
		if transactional && prefix == markerPrefix {
			return st.scanner.applyAt(h, string(content), st.tables)
		}
	}
	return m.Err("message")
}

func (st *stream) commit(h change.Handler, m *pgoutput.Message) error {
	if err := st.tables.EndTransaction(h, st.progress.open.XID); err != nil {
		return err
	}
	st.progress.commit(m.Commit())
	if err := m.Err("commit"); err != nil {
		return err
	}
	return h.Commit(st.progress.order)
}
