package capture

import (
	"context"

	"github.com/go-mysql-org/go-mysql/replication"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
)

// handler implements binlog.Handler. It belongs to the goroutine that reads the log.
type handler struct {
	ctx   context.Context // the reader's
	db    *mysql.DB
	rows  *rowReader
	inbox *inbox
	xa    xaTransactions
	paths *writePaths // nil until a write has been logged as a statement

	// adminID and group tell instep's own DDL from that of others.
	adminID int64
	group   spec.Group
}

func newHandler(ctx context.Context, group *shadow.Group, rows *rowReader, inbox *inbox) *handler {
	return &handler{
		ctx:     ctx,
		db:      group.DB,
		rows:    rows,
		inbox:   inbox,
		xa:      xaTransactions{prepared: map[string]*changeSet{}},
		adminID: group.Admin.Conn.ID,
		group:   group.Specs,
	}
}

func (h *handler) Wants(table syntax.Name) bool { return h.rows.follows(h.db.Fold(table)) }

func (h *handler) Rows(table syntax.Name, e *replication.RowsEvent) error {
	table = h.db.Fold(table)
	changes := rowChanges(e)
	h.rows.count.Add(int64(len(changes)))
	return h.note(func(cs *changeSet) { h.rows.noteRows(cs, table, changes, int(e.ColumnCount)) })
}

func (h *handler) Opaque(what string) error {
	return h.note(func(cs *changeSet) { cs.doubt = what })
}

func (h *handler) Reached(at binlog.Position) { h.inbox.reached(at) }

// note adds to the changes of the XA transaction that is being read, or else to the inbox.
func (h *handler) note(add func(*changeSet)) error {
	if h.xa.open == nil {
		return h.inbox.put(add)
	}
	add(h.xa.open)
	if h.xa.open.full() {
		h.xa.open = newChangeSet()
		h.xa.open.doubt = "a very large XA transaction"
	}
	return nil
}

// xaTransactions holds their changes back. Their rows are logged when they are prepared, but they commit, or not, later.
type xaTransactions struct {
	open     *changeSet // of the one that is being read
	id       string     // its id, once its XA END has been read
	prepared map[string]*changeSet
}

func (h *handler) xaStatement(ts syntax.Tokens) error {
	id := ts.From(2).String()
	pending, known := h.xa.prepared[id]
	switch verb := ts.At(1); {
	case verb.IsAny("START", "BEGIN"):
		h.xa.open = newChangeSet()
	case verb.Is("END"):
		h.xa.id = id
	case verb.Is("ROLLBACK"):
		delete(h.xa.prepared, id)
	case verb.Is("COMMIT") && known:
		delete(h.xa.prepared, id)
		return h.note(func(cs *changeSet) { cs.merge(pending) })
	case verb.Is("COMMIT"):
		return h.Opaque("an XA transaction that was prepared before the rebuild began")
	}
	return nil
}

func (h *handler) Prepared(committed bool) error {
	pending := h.xa.open
	h.xa.open = nil
	if pending == nil {
		return nil
	}
	if committed {
		return h.note(func(cs *changeSet) { cs.merge(pending) })
	}
	h.xa.prepared[h.xa.id] = pending
	return nil
}
