package source

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/postgres/source/pgoutput"
	"instep/internal/replicate/contract"
)

const (
	probeEvery = 500 * time.Millisecond
	mostProbes = 16
)

// progress is how far the stream has got, in the WAL and on the server's clock. All but probe belong
// to the stream's goroutine.
type progress struct {
	history history
	order   uint64
	// complete is a time before which every commit precedes order.
	complete time.Time
	// open is the transaction that the stream is in, if its LSN is not 0.
	open transaction
	// nearXID is a recent xid with its epoch, which the stream's own lack.
	nearXID uint64

	mu     sync.Mutex
	probes []change.Position // ends of the WAL at recent times
}

// readBegin reads a Begin message.
func (p *progress) readBegin(m *pgoutput.Message) transaction {
	lsn, micros, xid := m.Begin()
	p.nearXID += uint64(int64(int32(xid - uint32(p.nearXID)))) // the nearest number that ends in xid
	return transaction{LSN: lsn, Micros: micros, XID: p.nearXID}
}

// commit ends the open transaction at an LSN.
func (p *progress) commit(end uint64) {
	p.completeAt(time.UnixMicro(p.open.Micros))
	p.order = end
	p.history.Last = p.open
	p.open = transaction{}
}

func (p *progress) completeAt(t time.Time) {
	if t.After(p.complete) {
		p.complete = t
	}
}

func (p *progress) position() change.Position {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.probes) > 0 && p.probes[0].Order <= p.order {
		p.completeAt(p.probes[0].Time)
		p.probes = p.probes[1:]
	}
	position := positionAt(p.order, p.history)
	position.Time = p.complete.UTC()
	return position
}

func (p *progress) delivered() change.Position {
	if p.open.LSN == 0 {
		return positionAt(p.order, p.history)
	}
	history := p.history
	history.Last = p.open
	return positionAt(p.open.LSN+1, history)
}

func positionAt(lsn uint64, h history) change.Position {
	note, _ := json.Marshal(h) // numbers and a string
	return change.Position{Order: lsn, Text: pglogrepl.LSN(lsn).String(), Note: note}
}

// probe notes where the WAL ends now, so that a copy that has reached that point is known to be fresh.
// It also notices when the server begins to take the stream for a standby.
func (p *progress) probe(ctx context.Context, q postgres.Querier) error {
	var end change.Position
	var standbys string
	row := q.QueryRow(ctx, "SELECT now(), (pg_current_wal_flush_lsn() - '0/0')::int8, current_setting('synchronous_standby_names')")
	if err := row.Scan(&end.Time, &end.Order, &standbys); err != nil {
		return err
	}
	if takesAnyStandby(standbys) {
		return contract.Fatal{Err: errAnyStandby}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.probes = append(p.probes[:min(len(p.probes), mostProbes)], end)
	return nil
}
