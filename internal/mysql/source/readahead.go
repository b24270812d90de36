package source

import (
	"bytes"
	"context"
	"sync"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
)

// blockSize bounds how far the log is read ahead of the copy.
const blockSize = 2 << 20

// block is events, and the memory of their bodies.
type block struct {
	events []event
	bodies []byte
	size   int
}

func (b *block) add(e event) {
	const overhead = 80
	if len(e.body) > cap(b.bodies)-len(b.bodies) {
		b.bodies = make([]byte, 0, max(len(e.body), min(2*cap(b.bodies)+4096, blockSize)))
	}
	b.bodies = append(b.bodies, e.body...)
	e.body = b.bodies[len(b.bodies)-len(e.body):]
	b.events = append(b.events, e)
	b.size += overhead + len(e.body)
}

func (b *block) reset() {
	clear(b.events)
	b.events = b.events[:0]
	b.bodies = b.bodies[:0]
	b.size = 0
	if cap(b.bodies) > 2*blockSize {
		b.bodies = nil
	}
}

// readAhead passes the log from the goroutine that reads it to the stream. A transaction that fits in
// a block is handed over only when it is whole, so that a lost connection leaves none half done.
type readAhead struct {
	// These belong to the goroutine that reads.
	log     binaryLog
	parser  *mapParser
	ctx     context.Context
	at      binlog.Position
	between bool // the last event ended a transaction, or stood outside any

	mu      sync.Mutex
	filling *block
	ready   int // how many of its events may be taken
	arrived chan struct{}
	taken   chan struct{}
}

func newReadAhead(ctx context.Context, log binaryLog) *readAhead {
	return &readAhead{
		log: log, parser: newMapParser(log.server.DB), ctx: ctx, between: true,
		filling: &block{}, arrived: make(chan struct{}, 1), taken: make(chan struct{}, 1),
	}
}

// wakeStream has a waiting Next return, or the next one not wait, though no event has arrived.
func (r *readAhead) wakeStream() { signal(r.arrived) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Wants implements binlog.Listener.
func (r *readAhead) Wants(table syntax.Name) bool { return r.log.wants(table) }

// Event implements binlog.Listener.
func (r *readAhead) Event(e binlog.Event) error {
	converted, err := r.parser.convert(e)
	if err != nil {
		return err
	}
	switch {
	case e.Type == replication.XID_EVENT, e.Type == replication.XA_PREPARE_LOG_EVENT:
		r.between = true
	case e.Type == replication.QUERY_EVENT, e.Type == replication.MARIADB_QUERY_COMPRESSED_EVENT:
		// At worst, a transaction is handed over in parts.
		r.between = !bytes.HasSuffix(e.Body, []byte("\x00BEGIN"))
	case binlog.OpensTransaction(e.Type):
		r.between = false
	}
	return r.put(converted)
}

// Reached implements binlog.Listener.
func (r *readAhead) Reached(at binlog.Position) {
	if r.between && at != r.at {
		_ = r.put(event{end: at}) // the next read fails too
	}
}

func (r *readAhead) put(e event) error {
	r.at = e.end
	r.mu.Lock()
	r.filling.add(e)
	full := r.filling.size >= blockSize
	if r.between || full && r.ready == 0 {
		r.ready = len(r.filling.events)
		signal(r.arrived)
	}
	r.mu.Unlock()
	if !full {
		return nil
	}
	select {
	case <-r.taken:
		return nil
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
}

// take exchanges a block that has been handled for the events that are ready, if there are any.
func (r *readAhead) take(spent *block) *block {
	spent.reset()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ready == 0 {
		return spent
	}
	b := r.filling
	for _, e := range b.events[r.ready:] {
		spent.add(e)
	}
	b.events = b.events[:r.ready]
	r.filling = spent
	r.ready = 0
	if b.size >= blockSize {
		signal(r.taken)
	}
	return b
}
