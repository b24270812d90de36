package source

import (
	"context"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/change"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/source/server"
	"instep/internal/wait"
)

const (
	// Each transaction of the log takes the order to the next multiple of orderStride. The orders in
	// between are for catalog scans and loads, whose timing a replay does not repeat.
	orderStride = 1 << 12
	// gapStride skips every order that an earlier run can have used after its last checkpoint.
	gapStride = orderStride << 26

	probeEvery = 500 * time.Millisecond
	mostProbes = 16
)

// progress is how far the stream has got: in the log, in GTIDs, in orders and on the server's clock.
// All but keepProbing belong to the stream's goroutine.
type progress struct {
	server *server.Server
	// bookmark gets its GTIDs and its prepared transactions only when a position is asked for.
	bookmark bookmark
	gtids    binlog.GTIDs
	// seekUntil is where the log of a new server has surely passed all of the copy's GTIDs.
	seekUntil binlog.Position
	order     uint64
	// complete is a time before which every commit precedes the bookmark, and now the server's time not long ago.
	complete, now time.Time

	mu     sync.Mutex
	probes []probe
}

// probe is where the log ended at a time.
type probe struct {
	time time.Time
	end  binlog.Position
}

func newProgress(srv *server.Server, o origin) (*progress, error) {
	gtids, err := binlog.ParseGTIDs(srv.DB, o.bookmark.GTIDs)
	if err != nil {
		return nil, err
	}
	p := &progress{server: srv, bookmark: o.bookmark, gtids: gtids, order: o.order, complete: o.complete, now: o.now}
	p.bookmark.Prepared = nil
	return p, nil
}

// at is the position after the last transaction.
func (p *progress) at() binlog.Position { return p.bookmark.Position }

func (p *progress) moveTo(end binlog.Position) {
	if end.File != p.at().File {
		p.bookmark.FileCreated = 0
	}
	p.bookmark.Position = end
	if p.bookmark.Seeking && !end.Before(p.seekUntil) {
		p.bookmark.Seeking = false
	}
}

// pass moves past an event that is in no transaction.
func (p *progress) pass(e *event) {
	p.moveTo(e.end)
	if e.kind == replication.FORMAT_DESCRIPTION_EVENT {
		p.bookmark.FileCreated = e.time
	}
}

// nextTransactionOrder is the last order before the next multiple of orderStride.
func (p *progress) nextTransactionOrder() uint64 {
	return p.order/orderStride*orderStride + orderStride - 1
}

// stepBetween takes the next of the orders between two transactions, if one is left.
func (p *progress) stepBetween() {
	if p.order+1 != p.nextTransactionOrder() {
		p.order++
	}
}

// commit moves past a transaction that ends at a position.
func (p *progress) commit(tx *transaction, end binlog.Position) error {
	if err := tx.addTo(p.gtids); err != nil {
		return err
	}
	p.bookmark.HasGTIDs = tx.hasGTID()
	p.order = tx.header.Order + 1
	p.moveTo(end)
	if tx.header.Time.Before(p.now) { // a session can set its own clock
		p.completeAt(tx.header.Time)
	}
	return nil
}

func (p *progress) completeAt(t time.Time) {
	if t.After(p.complete) {
		p.complete = t
	}
}

// position is where a stream can resume, with the XA transactions that are prepared there.
func (p *progress) position(prepared map[string]*xaTransaction) change.Position {
	p.takeProbes()
	at := p.bookmark
	at.GTIDs = p.gtids.String()
	at.Prepared = prepared
	text := at.String()
	if at.Seeking {
		text = at.GTIDs
	}
	return change.Position{Order: p.order, Text: text, Time: p.complete.UTC(), Note: at.encode()}
}

// delivered is the position after a transaction, if that is open.
func (p *progress) delivered(tx *transaction) change.Position {
	at := p.bookmark
	at.GTIDs = p.gtids.String()
	order := p.order
	if tx.open {
		order = tx.header.Order + 1
		at.Position = tx.opening.end
		at.HasGTIDs = tx.hasGTID()
		// The set has just been printed, and the transaction's commit reports a GTID that cannot be read.
		gtids, _ := binlog.ParseGTIDs(p.server.DB, at.GTIDs)
		_ = tx.addTo(gtids)
		at.GTIDs = gtids.String()
	}
	return change.Position{Order: order, Text: at.String(), Note: at.encode()}
}

// takeProbes brings the clocks up to date with the probes that the stream has reached.
func (p *progress) takeProbes() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.probes) > 0 {
		p.now = p.probes[len(p.probes)-1].time
	}
	for len(p.probes) > 0 && !p.at().Before(p.probes[0].end) {
		p.completeAt(p.probes[0].time)
		p.probes = p.probes[1:]
	}
}

// keepProbing notes where the log ends, so that a copy that has reached that point is known to be
// fresh. It reads the clock in the given session.
func (p *progress) keepProbing(ctx context.Context, session *mysql.Conn) error {
	for {
		now, err := p.server.Clock(ctx, session)
		if err != nil {
			return err
		}
		end, err := binlog.End(ctx, p.server.DB)
		if err != nil {
			return err
		}
		p.mu.Lock()
		p.probes = append(p.probes[:min(len(p.probes), mostProbes)], probe{now, end})
		p.mu.Unlock()
		if err := wait.Sleep(ctx, probeEvery); err != nil {
			return err
		}
	}
}
