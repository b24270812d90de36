package sink

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"instep/internal/replicate/contract"
)

// writerSettings let the server end the transaction of a writer that has died or hangs.
const writerSettings = "SET idle_in_transaction_session_timeout = '30s'; SET work_mem = '64MB'; SET temp_buffers = '64MB'"

// session is the connection of the copy's one writer. Changes wait in its temporary tables.
type session struct {
	state stateStore

	// mu guards all below, and each generation's pending work. The caller of a method holds it,
	// unless the method says otherwise.
	mu    sync.Mutex
	conn  *pgx.Conn // nil until the copy is claimed
	epoch uint32
	// replica says that the session fires no ordinary trigger and enforces no foreign key.
	replica bool
	// lastTemporary numbers its temporary tables and cursors.
	lastTemporary int
	directSize    int     // of all the direct inserts that wait in memory
	prepared      *commit // between Prepare and Commit
}

// claim takes a connection over, and raises the epoch.
func (w *session) claim(ctx context.Context, conn *pgx.Conn) error {
	w.conn = conn
	// The first is for a privileged role, and the second for some operating systems only.
	w.replica = run(ctx, conn, "SET session_replication_role = replica") == nil
	_ = run(ctx, conn, "SET client_connection_check_interval = '500ms'")
	if err := run(ctx, conn, writerSettings); err != nil {
		return err
	}
	return conn.QueryRow(ctx, "UPDATE "+w.state.names.own("writer")+" SET epoch = epoch + 1 RETURNING epoch").Scan(&w.epoch)
}

// close gives the claim up, with all that has not been committed.
func (w *session) close() {
	if w.conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = w.conn.Close(ctx) // the server ends the session either way
	}
	w.conn = nil
	w.prepared = nil
	w.directSize = 0
}

// begin starts a transaction, during which no other process can claim the copy.
func (w *session) begin(ctx context.Context) (transaction, error) {
	if w.conn == nil {
		return transaction{}, errUnclaimed
	}
	tag, err := w.conn.Exec(ctx, fmt.Sprintf("BEGIN; SET CONSTRAINTS ALL IMMEDIATE; %s; SELECT FROM %s WHERE epoch = %d FOR SHARE",
		briefWaits, w.state.names.own("writer"), w.epoch))
	if err != nil {
		return transaction{}, w.state.explain(err)
	}
	if tag.RowsAffected() == 0 {
		w.close()
		return transaction{}, errSuperseded
	}
	return transaction{ctx: ctx, conn: w.conn, replica: w.replica}, nil
}

// commit stores records in the open transaction, and commits that.
func (w *session) commit(ctx context.Context, records contract.Records) error {
	if err := w.state.write(ctx, w.conn, records); err != nil {
		return err
	}
	return run(ctx, w.conn, "COMMIT")
}
