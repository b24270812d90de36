package source

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgproto3"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/replicate"
	"instep/internal/wait"
)

// confirmEvery keeps the session alive while the copy is busy.
const confirmEvery = time.Second

// stream implements replicate.Stream.
type stream struct {
	source      *Source
	wire        *wire
	definitions *definitions
	relations   map[uint32]*relation
	row         rowDecoder

	ctx      context.Context // of the tasks beside the stream
	stop     context.CancelCauseFunc
	tasks    sync.WaitGroup
	released atomic.Uint64

	block    []byte // what is left of the block in hand
	history  history
	order    uint64
	complete time.Time
	tx       witness // of the open transaction, if its LSN is not 0
	nearXID  uint64

	mu      sync.Mutex
	probes  []change.Position // ends of the log at recent times
	pending *pendingSurvey
	overdue bool // another survey is wanted once that one has arrived
}

func (s *Source) openStream(ctx context.Context, now server, from change.Position, ds *definitions) (*stream, error) {
	var names []string
	for _, name := range s.publications() {
		names = append(names, postgres.Ident(name))
	}
	w, err := newWire(ctx, s.walsender, "START_REPLICATION SLOT "+s.name+" LOGICAL 0/0 (proto_version '1', messages 'true', publication_names "+
		postgres.Literal(strings.Join(names, ","))+")")
	if err != nil {
		return nil, err
	}
	st := &stream{source: s, wire: w, definitions: ds, relations: map[uint32]*relation{}, history: now.history, order: from.Order, complete: from.Time, nearXID: now.nextXID}
	st.ctx, st.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	st.tasks.Go(func() { w.receive(st.ctx) })
	return st, nil
}

// every runs a task beside the stream. Its error ends the stream.
func (st *stream) every(interval time.Duration, task func() error) {
	st.tasks.Go(func() {
		for {
			if err := task(); err != nil {
				st.stop(err)
			}
			if wait.Sleep(st.ctx, interval) != nil {
				return
			}
		}
	})
}

// close ends the session, and gives the server a moment to free the slot and the lock.
func (st *stream) close() {
	st.stop(errors.New("the stream is closed"))
	defer time.AfterFunc(time.Second, func() { st.wire.conn.Close() }).Stop()
	_ = st.wire.send(&pgproto3.Terminate{}) // it may be gone already
	st.tasks.Wait()
	st.wire.conn.Close()
}

// Position implements replicate.Stream.
func (st *stream) Position() change.Position {
	st.mu.Lock()
	defer st.mu.Unlock()
	for len(st.probes) > 0 && st.probes[0].Order <= st.order {
		st.completeAt(st.probes[0].Time)
		st.probes = st.probes[1:]
	}
	note, _ := json.Marshal(st.history) // numbers and a string
	return change.Position{Order: st.order, Text: pglogrepl.LSN(st.order).String(), Time: st.complete.UTC(), Note: note}
}

// Delivered implements replicate.Stream.
func (st *stream) Delivered() change.Position {
	order, history := st.order, st.history
	if st.tx.LSN != 0 {
		order = st.tx.LSN + 1
		history.Last = st.tx
	}
	note, _ := json.Marshal(history) // numbers and a string
	return change.Position{Order: order, Text: pglogrepl.LSN(order).String(), Note: note}
}

func (st *stream) completeAt(t time.Time) {
	if t.After(st.complete) {
		st.complete = t
	}
}

// Release implements replicate.Stream.
func (st *stream) Release(p change.Position) {
	st.released.Store(p.Order)
	_ = st.wire.confirm(p.Order) // Next reports a lost connection
}

// fill waits for a block, unless one is in hand or wake delivers first.
func (st *stream) fill(ctx context.Context, wake <-chan struct{}) error {
	for len(st.block) == 0 {
		var err error
		st.block, err = st.wire.take()
		if err != nil {
			return fmt.Errorf("the stream from %s ended: %w", st.source.Address, err)
		} else if st.block != nil {
			break
		}
		select {
		case <-st.wire.arrived:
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

// keepalive stands for the message of that name among the kinds of pgoutput's messages.
const keepalive = 'k'

// peek returns the next message in hand, whose kind is 0 if it is of no interest.
func (st *stream) peek() (kind byte, message fields, err error) {
	body := st.block[frameHeader:frameSize(st.block)]
	switch st.block[0] {
	case 'd':
		const header = 1 + 3*8
		message = fields{data: body}
		kind = message.byte()
		if kind == 'w' {
			message.take(header - 1)
			kind = message.byte()
		}
	case 'E':
		err = fmt.Errorf("the stream from %s ended: %w", st.source.Address, serverError(body))
	case 'c', 'C':
		err = fmt.Errorf("%s is shutting down", st.source.Address)
	}
	return kind, message, err
}

func (st *stream) skip() { st.block = st.block[frameSize(st.block):] }

// replay reads what the server sends again from before the copy's position. It must be what the copy
// has had: the log of a restored server reaches the same positions with other transactions.
func (st *stream) replay(ctx context.Context, confirmed uint64) error {
	st.every(confirmEvery, func() error { return st.wire.confirm(st.released.Load()) })
	last := st.history.Last
	found, other := last.LSN < confirmed, false
	for reached := confirmed; reached < st.order && !other; {
		if err := st.fill(ctx, nil); err != nil {
			return err
		}
		kind, message, err := st.peek()
		switch kind {
		case keepalive:
			reached = message.uint64()
		case 'B':
			tx := st.readBegin(&message)
			if tx.LSN >= st.order {
				reached = tx.LSN
				continue
			}
			found, other = found || tx == last, tx.LSN > last.LSN
		case 'C':
			message.take(1 + 8)
			reached = message.uint64()
		case 'R':
			err = st.readRelation(&message)
		}
		if err != nil {
			return err
		}
		st.skip()
	}
	if !found || other {
		return replicate.Rewind{Why: "the source's log has other transactions before " + pglogrepl.LSN(st.order).String() + " than the copy has had"}
	}
	return nil
}

func (st *stream) readBegin(message *fields) witness {
	tx := witness{LSN: message.uint64(), Micros: int64(message.uint64()) + epoch2000, XID: widen(message.uint32(), st.nearXID)}
	st.nearXID = tx.XID
	return tx
}

// Next implements replicate.Stream.
func (st *stream) Next(ctx context.Context, wake <-chan struct{}, h change.Handler) error {
	if err := st.fill(ctx, wake); err != nil {
		return err
	}
	for len(st.block) > 0 {
		kind, message, err := st.peek()
		st.skip()
		if err == nil {
			err = st.handle(kind, &message, h)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (st *stream) handle(kind byte, message *fields, h change.Handler) error {
	switch kind {
	case 'I', 'U', 'D':
		return st.handleRow(kind, message, h)
	case 'B':
		st.tx = st.readBegin(message)
		h.Begin(change.Tx{ID: st.tx.XID, Order: st.tx.LSN, Time: time.UnixMicro(st.tx.Micros)})
	case 'C':
		if err := st.definitions.endSwap(h, st.tx.XID, false); err != nil {
			return err
		}
		message.take(1 + 8)
		st.completeAt(time.UnixMicro(st.tx.Micros))
		st.order, st.history.Last, st.tx = message.uint64(), st.tx, witness{}
		clear(st.definitions.rewrites)
		if err := message.err("commit"); err != nil {
			return err
		}
		return h.Commit(st.order)
	case keepalive:
		if end := message.uint64(); st.tx.LSN == 0 && end > st.order {
			st.order = end
			return h.Commit(end)
		}
	case 'R':
		return st.readRelation(message)
	case 'T':
		return st.handleTruncate(message, h)
	case 'M':
		transactional := message.byte() == 1
		message.uint64()
		switch prefix, content := message.string(), message.take(int(message.uint32())); {
		case !transactional:
		case prefix == newsPrefix:
			return st.definitions.message(h, content, st.tx.XID)
		case prefix == markerPrefix:
			return st.handleMarker(string(content), h)
		}
	}
	return message.err("message")
}

func (st *stream) handleTruncate(message *fields, h change.Handler) error {
	count := message.uint32()
	message.byte()
	truncated := map[*known][]uint32{}
	for ; count > 0 && !message.short; count-- {
		oid := message.uint32()
		if k := st.definitions.owners[oid]; k != nil {
			truncated[k] = append(truncated[k], oid)
		}
	}
	for k, oids := range truncated {
		if oids[0] != k.OID && len(oids) < len(k.Leaves) || k.Unsure || k.Partitioned && k.Watch == "" {
			h.Doubt(k.id, "a partition was truncated")
		} else if err := h.Truncate(k.id); err != nil {
			return err
		}
	}
	return message.err("truncation")
}
