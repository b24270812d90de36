package source

import (
	"bytes"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
)

// transaction is the group of events that the stream is in, or was last in.
type transaction struct {
	header change.Tx
	open   bool
	// explicit says that it has had a BEGIN, so that its next statement does not end it.
	explicit bool
	// opening is the event that began it. Its GTID counts only once the transaction has ended.
	opening event
	// xa holds its events back, if it is an XA transaction, and xid is its id.
	xa  *xaTransaction
	xid string
}

func (tx *transaction) hasGTID() bool { return tx.opening.kind != replication.ANONYMOUS_GTID_EVENT }

func (tx *transaction) addTo(gtids binlog.GTIDs) error {
	return gtids.Add(tx.opening.kind, tx.opening.server, tx.opening.body)
}

func (st *stream) handle(h change.Handler, e *event) error {
	if binlog.OpensTransaction(e.kind) {
		return st.begin(h, e)
	}
	switch e.kind {
	case replication.XID_EVENT:
		return st.commit(h, e.end)
	case replication.XA_PREPARE_LOG_EVENT:
		onePhase := e.body[0] != 0
		if err := st.prepareXA(h, onePhase); err != nil {
			return err
		}
		return st.commit(h, e.end)
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT:
		return st.query(h, e)
	case replication.INCIDENT_EVENT:
		st.tables.DoubtAll(h, binlog.Opaque(e.kind))
		if st.tx.open && !st.tx.explicit {
			return st.commit(h, e.end)
		}
	case replication.PREVIOUS_GTIDS_EVENT:
		if err := st.progress.gtids.Add(e.kind, e.server, e.body); err != nil {
			return err
		}
	default:
	}
	if st.tx.open {
		return st.content(h, e)
	}
	if e.unknown() {
		st.tables.DoubtAll(h, binlog.Opaque(e.kind))
	}
	st.progress.pass(e)
	return nil
}

// content handles an event that may change rows.
func (st *stream) content(h change.Handler, e *event) error {
	switch {
	case st.tx.xa != nil:
		st.holdXA(e)
	case e.unknown():
		st.tables.DoubtAll(h, binlog.Opaque(e.kind))
	case e.kind == replication.TABLE_MAP_EVENT:
		st.rows.Map(e.table)
	case binlog.RowsKind(e.kind) != binlog.NotRows:
		return st.rows.Rows(h, e.kind, e.body, e.end)
	case binlog.IsQuery(e.kind):
		return st.statements.route(st.ctx, h, e, st.tx.opening.end)
	}
	return nil
}

func (st *stream) begin(h change.Handler, e *event) error {
	if st.tx.open { // a crash cut the last one short, and the server has rolled it back
		st.rows.DoubtWritten(h, "a transaction in the log has no end")
		if err := st.commit(h, st.progress.at()); err != nil {
			return err
		}
	}
	st.rows.Begin()
	opening := binlog.ParseOpening(e.kind, e.body)
	committed := opening.Committed
	if committed.IsZero() {
		committed = time.Unix(int64(e.time), 0)
	}
	body := st.tx.opening.body[:0]
	body = append(body, e.body...) // the block's memory does not last to the commit
	st.tx = transaction{
		header:   change.Tx{ID: e.end.Rank(), Order: st.progress.nextTransactionOrder(), Time: committed},
		open:     true,
		explicit: opening.Explicit,
		opening:  event{kind: e.kind, server: e.server, body: body, end: e.end},
	}
	if opening.PreparedXA {
		st.beginXA()
	}
	h.Begin(st.tx.header)
	return nil
}

func (st *stream) commit(h change.Handler, end binlog.Position) error {
	if !st.tx.open {
		return nil
	}
	if err := st.progress.commit(&st.tx, end); err != nil {
		return err
	}
	st.tx.open = false
	return h.Commit(st.progress.order)
}

// The server logs what is rolled back if it cannot take back all of it.
const rolledBack = "a transaction that had also changed a table without transactions was rolled back"

// query handles the statements that begin and end transactions, and passes on the others.
func (st *stream) query(h change.Handler, e *event) error {
	q, err := binlog.ParseQuery(e.kind, e.body)
	if err != nil {
		return err
	}
	switch verb, xid := parseControl(q.SQL); verb {
	case "BEGIN":
		st.tx.explicit = true
		return nil
	case "XA START":
		st.tx.explicit = true
		st.beginXA()
		return nil
	case "XA END":
		st.tx.xid = xid
		return nil
	case "XA COMMIT":
		if err := st.commitXA(h, xid); err != nil {
			return err
		}
	case "XA ROLLBACK":
		st.xa.forget(xid)
	case "ROLLBACK":
		st.rows.DoubtWritten(h, rolledBack)
	case "COMMIT":
	default:
		if err := st.content(h, e); err != nil || st.tx.explicit {
			return err
		}
	}
	return st.commit(h, e.end)
}

// parseControl recognises the statements that the server itself writes around a transaction. The verb of any other is "".
func parseControl(sql []byte) (verb, xid string) {
	for _, verb := range [...]string{"BEGIN", "COMMIT", "ROLLBACK"} {
		if string(sql) == verb {
			return verb, ""
		}
	}
	for _, verb := range [...]string{"XA START", "XA END", "XA COMMIT", "XA ROLLBACK"} {
		if rest, found := bytes.CutPrefix(sql, []byte(verb+" ")); found {
			return verb, string(bytes.TrimSuffix(rest, []byte(" ONE PHASE")))
		}
	}
	return "", ""
}
