package source

import (
	"bytes"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// mostHeld bounds the memory of the XA transactions that are waiting for their end.
const mostHeld = 16 << 20

// prepared is an XA transaction. Its rows are logged when it is prepared, and count only if it is
// committed, which may be days later. If they are not in memory by then, they are read again.
type prepared struct {
	Server string `json:"server"`
	// From is the position of its first statement.
	From binlog.Position `json:"from"`
	// Tables are those that it changes, unless it has statements, which may change any.
	Tables     []schema.Name `json:"tables,omitempty"`
	Statements bool          `json:"statements,omitempty"`

	held   bool
	events []event
	size   int
}

func (st *stream) beginXA(from binlog.Position) {
	st.tx.xa = &prepared{Server: st.source.server, From: from, held: true}
}

func (st *stream) hold(e *event) {
	const overhead = 100
	p := st.tx.xa
	if e.table != nil {
		if name := st.nameIn(e.table); !slices.Contains(p.Tables, name) {
			p.Tables = append(p.Tables, name)
		}
	}
	p.Statements = p.Statements || binlog.IsQuery(e.kind) || e.unknown()
	if !p.held {
		return
	}
	kept := *e
	kept.body = bytes.Clone(e.body)
	p.events, p.size, st.heldBytes = append(p.events, kept), p.size+overhead+len(e.body), st.heldBytes+overhead+len(e.body)
	if st.heldBytes > mostHeld {
		st.letGo(p)
	}
}

func (st *stream) letGo(p *prepared) {
	st.heldBytes -= p.size
	p.held = false
	p.events = nil
	p.size = 0
}

func (st *stream) nameIn(m *replication.TableMapEvent) schema.Name {
	return st.source.nameOf(syntax.Name{Schema: string(m.Schema), Name: string(m.Table)})
}

func (st *stream) prepare(committed bool, h change.Handler) error {
	p := st.tx.xa
	st.tx.xa = nil
	if p == nil {
		return nil
	}
	if st.place.Prepared == nil {
		st.place.Prepared = map[string]*prepared{}
	}
	st.place.Prepared[st.tx.xid] = p
	if committed {
		return st.commitXA(st.tx.xid, h)
	}
	return nil
}

func (st *stream) forgetXA(xid string) {
	if p := st.place.Prepared[xid]; p != nil {
		st.letGo(p)
		delete(st.place.Prepared, xid)
	}
}

func (st *stream) commitXA(xid string, h change.Handler) error {
	defer st.forgetXA(xid)
	p := st.place.Prepared[xid]
	switch {
	case p == nil:
		st.doubtAll(h, "an XA transaction was committed that had been prepared before the copy began")
		return nil
	case p.held:
		for i := range p.events {
			if err := st.content(&p.events[i], h); err != nil {
				return err
			}
		}
		return nil
	case p.Server == st.source.server:
		if err := st.reread(p, h); binlog.Refusal(err) == "" {
			return err
		}
	}
	const why = "an XA transaction was committed whose rows are no longer in the source's log"
	if p.Statements {
		st.doubtAll(h, why)
	}
	for _, name := range p.Tables {
		st.doubtWithChildren(h, name, why)
	}
	return nil
}

func (st *stream) reread(p *prepared, h change.Handler) error {
	parser := newMapParser(st.source)
	return st.source.readSome(st.ctx, binlog.Start{Position: p.From}, func(raw binlog.Event) error {
		e, err := parser.convert(raw)
		if err != nil {
			return err
		} else if e.kind == replication.XA_PREPARE_LOG_EVENT {
			return errEnough
		}
		return st.content(&e, h)
	})
}
