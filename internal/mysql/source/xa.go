package source

import (
	"bytes"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/schema"
)

// mostHeld bounds the memory of the XA transactions that are waiting for their end.
const mostHeld = 16 << 20

// xaTransaction is an XA transaction. Its rows are logged when it is prepared, and count only if it is
// committed, which may be days later. If they are not in memory by then, they are read again.
type xaTransaction struct {
	Server string `json:"server"`
	// From is the position of its first statement.
	From binlog.Position `json:"from"`
	// Tables are those that it changes, unless it has statements, which may change any.
	Tables     []schema.Name `json:"tables,omitempty"`
	Statements bool          `json:"statements,omitempty"`

	held   bool // events has all of it
	events []event
	size   int
}

// xaBuffer has the XA transactions that are prepared, and as many of their events as fit in mostHeld.
type xaBuffer struct {
	prepared map[string]*xaTransaction // by their ids
	size     int
}

// hold keeps an event of a transaction, unless that has outgrown the memory.
func (b *xaBuffer) hold(xa *xaTransaction, e *event) {
	const overhead = 100
	if !xa.held {
		return
	}
	kept := *e
	kept.body = bytes.Clone(e.body)
	xa.events = append(xa.events, kept)
	xa.size += overhead + len(e.body)
	b.size += overhead + len(e.body)
	if b.size > mostHeld {
		b.dropEvents(xa)
	}
}

func (b *xaBuffer) dropEvents(xa *xaTransaction) {
	b.size -= xa.size
	xa.held = false
	xa.events = nil
	xa.size = 0
}

func (b *xaBuffer) add(xid string, xa *xaTransaction) {
	if b.prepared == nil {
		b.prepared = map[string]*xaTransaction{}
	}
	b.prepared[xid] = xa
}

func (b *xaBuffer) forget(xid string) {
	if xa := b.prepared[xid]; xa != nil {
		b.dropEvents(xa)
		delete(b.prepared, xid)
	}
}

func (st *stream) beginXA() {
	st.tx.xa = &xaTransaction{Server: st.log.server.ID, From: st.tx.opening.end, held: true}
}

func (st *stream) holdXA(e *event) {
	xa := st.tx.xa
	if e.table != nil {
		if name := st.rows.TableName(e.table); !slices.Contains(xa.Tables, name) {
			xa.Tables = append(xa.Tables, name)
		}
	}
	xa.Statements = xa.Statements || binlog.IsQuery(e.kind) || e.unknown()
	st.xa.hold(xa, e)
}

// prepareXA ends the open XA transaction's events. In one phase, it is committed too.
func (st *stream) prepareXA(h change.Handler, onePhase bool) error {
	if st.tx.xa == nil {
		return nil
	}
	st.xa.add(st.tx.xid, st.tx.xa)
	st.tx.xa = nil
	if !onePhase {
		return nil
	}
	return st.commitXA(h, st.tx.xid)
}

func (st *stream) commitXA(h change.Handler, xid string) error {
	defer st.xa.forget(xid)
	xa := st.xa.prepared[xid]
	switch {
	case xa == nil:
		st.tables.DoubtAll(h, "an XA transaction was committed that had been prepared before the copy began")
		return nil
	case xa.held:
		for i := range xa.events {
			if err := st.content(h, &xa.events[i]); err != nil {
				return err
			}
		}
		return nil
	case xa.Server == st.log.server.ID:
		err := st.rereadXA(h, xa)
		if binlog.Refusal(err) == "" {
			return err
		}
	}
	const why = "an XA transaction was committed whose rows are no longer in the source's log"
	if xa.Statements {
		st.tables.DoubtAll(h, why)
	}
	for _, name := range xa.Tables {
		st.tables.DoubtWithChildren(h, name, why)
	}
	return nil
}

func (st *stream) rereadXA(h change.Handler, xa *xaTransaction) error {
	parser := newMapParser(st.log.server.DB)
	return st.log.readSome(st.ctx, binlog.Start{Position: xa.From}, func(raw binlog.Event) error {
		e, err := parser.convert(raw)
		if err != nil {
			return err
		}
		if e.kind == replication.XA_PREPARE_LOG_EVENT {
			return errEnough
		}
		return st.content(h, &e)
	})
}
