package source

import (
	"bytes"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
)

// transaction is the group of events that the stream is in.
type transaction struct {
	change.Tx
	open bool
	// lasting says that it has begun, so that its next statement does not end it.
	lasting bool
	// name is the event that began it, which enters the GTIDs only when it ends.
	name event
	// xa holds its events back, if it is an XA transaction.
	xa  *prepared
	xid string
	// written are the tables that it has changed.
	written []*table
}

func (st *stream) handle(e *event, h change.Handler) error {
	switch e.kind {
	case replication.GTID_EVENT, replication.ANONYMOUS_GTID_EVENT, replication.GTID_TAGGED_LOG_EVENT, replication.MARIADB_GTID_EVENT:
		return st.begin(e, h)
	case replication.XID_EVENT:
		return st.commit(e, h)
	case replication.XA_PREPARE_LOG_EVENT:
		if err := st.prepare(e.body[0] != 0, h); err != nil {
			return err
		}
		return st.commit(e, h)
	case replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT:
		return st.query(e, h)
	case replication.INCIDENT_EVENT:
		st.doubtAll(h, binlog.Opaque(e.kind))
		if st.tx.open && !st.tx.lasting {
			return st.commit(e, h)
		}
	case replication.PREVIOUS_GTIDS_EVENT:
		if err := st.gtids.Add(e.kind, e.server, e.body); err != nil {
			return err
		}
	default:
	}
	if st.tx.open {
		return st.content(e, h)
	}
	if e.unknown() {
		st.doubtAll(h, binlog.Opaque(e.kind))
	}
	st.moveTo(e.end)
	if e.kind == replication.FORMAT_DESCRIPTION_EVENT {
		st.place.Born = e.time
	}
	return nil
}

// unknown reports whether the event is of a type that may hold rows, for all that can be told.
func (e *event) unknown() bool { return e.kind != 0 && !binlog.Known(e.kind) }

// content handles an event that may change rows.
func (st *stream) content(e *event, h change.Handler) error {
	switch {
	case st.tx.xa != nil:
		st.hold(e)
	case e.unknown():
		st.doubtAll(h, binlog.Opaque(e.kind))
	case e.kind == replication.TABLE_MAP_EVENT:
		st.mapTable(e.table)
	case binlog.RowsKind(e.kind) != binlog.NotRows:
		return st.rows(e, h)
	case binlog.IsQuery(e.kind):
		q, err := binlog.ParseQuery(e.kind, e.body)
		if err != nil {
			return err
		}
		return st.statement(q, e, h)
	}
	return nil
}

func (st *stream) moveTo(end binlog.Position) {
	if end.File != st.place.File {
		st.place.Born = 0
	}
	st.place.Position = end
	if st.place.Seeking && !end.Before(st.seekUntil) {
		st.place.Seeking = false
	}
}

func (st *stream) begin(e *event, h change.Handler) error {
	if st.tx.open { // a crash cut the last one short, and the server has rolled it back
		st.doubtWritten(h, "a transaction in the log has no end")
		if err := st.commit(&event{end: st.place.Position}, h); err != nil {
			return err
		}
	}
	if len(st.layouts) > mostMaps {
		clear(st.layouts)
	}
	tx := &st.tx
	*tx = transaction{open: true, name: event{kind: e.kind, server: e.server, body: append(tx.name.body[:0], e.body...)}, written: tx.written[:0]}
	tx.Tx = change.Tx{ID: e.end.Rank(), Order: st.order/orderStride*orderStride + orderStride - 1, Time: time.Unix(int64(e.time), 0)}
	const commitTimeAt, commitTimeBits, mariaFlagsAt, preparedXA = 42, 55, 12, 64
	if e.kind == replication.MARIADB_GTID_EVENT {
		tx.lasting = e.body[mariaFlagsAt]&replication.BINLOG_MARIADB_FL_STANDALONE == 0
		if e.body[mariaFlagsAt]&preparedXA != 0 {
			st.beginXA(e.end)
		}
	} else if e.kind != replication.GTID_TAGGED_LOG_EVENT && len(e.body) >= commitTimeAt+7 {
		tx.Time = time.UnixMicro(int64(protocol.FixedLengthInt(e.body[commitTimeAt:commitTimeAt+7]) & (1<<commitTimeBits - 1)))
	}
	tx.name.end = e.end
	h.Begin(tx.Tx)
	return nil
}

func (st *stream) commit(e *event, h change.Handler) error {
	tx := &st.tx
	if !tx.open {
		return nil
	}
	if err := st.gtids.Add(tx.name.kind, tx.name.server, tx.name.body); err != nil {
		return err
	}
	tx.open, st.place.Named, st.order = false, tx.name.kind != replication.ANONYMOUS_GTID_EVENT, tx.Order+1
	st.moveTo(e.end)
	if tx.Time.Before(st.now) { // a session can set its own clock
		st.completeAt(tx.Time)
	}
	return h.Commit(st.order)
}

// query handles the statements that begin and end transactions, and passes on the others.
func (st *stream) query(e *event, h change.Handler) error {
	q, err := binlog.ParseQuery(e.kind, e.body)
	if err != nil {
		return err
	}
	xid := func(start string) (string, bool) {
		rest, ok := bytes.CutPrefix(q.SQL, []byte(start))
		if !ok {
			return "", false
		}
		return string(bytes.TrimSuffix(rest, []byte(" ONE PHASE"))), true
	}
	if string(q.SQL) == "BEGIN" {
		st.tx.lasting = true
		return nil
	} else if _, ok := xid("XA START "); ok {
		st.tx.lasting = true
		st.beginXA(st.tx.name.end)
		return nil
	} else if id, ok := xid("XA END "); ok {
		st.tx.xid = id
		return nil
	} else if id, ok := xid("XA COMMIT "); ok {
		err = st.commitXA(id, h)
	} else if id, ok := xid("XA ROLLBACK "); ok {
		st.forgetXA(id)
	} else if string(q.SQL) == "ROLLBACK" {
		st.doubtWritten(h, rolledBack)
	} else if string(q.SQL) != "COMMIT" {
		err = st.content(e, h)
		if st.tx.lasting {
			return err
		}
	}
	if err != nil {
		return err
	}
	return st.commit(e, h)
}

// The server logs what is rolled back if it cannot take back all of it.
const rolledBack = "a transaction that had also changed a table without transactions was rolled back"

func (st *stream) doubtWritten(h change.Handler, why string) {
	for _, t := range st.tx.written {
		h.Doubt(t.id, why)
	}
}

func (st *stream) doubtAll(h change.Handler, why string) {
	for _, t := range st.tables.byName {
		h.Doubt(t.id, why)
	}
}
