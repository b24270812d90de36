// Package snapshot reads a MySQL table's rows for a backfill, a lookup or a comparison.
//
// A snapshot is a transaction that holds the table's metadata lock, so the table cannot change shape
// under it. A table with a key is read in chunks, each in its own snapshot, which sees at least all
// commits that the source has waited for. A keyless table is read in one, whose position in the
// binary log must be known exactly, or the stream's rows would be counted twice or not at all.
package snapshot

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/change"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/source/catalog"
	"instep/internal/mysql/source/server"
	"instep/internal/mysql/syntax"
	"instep/internal/mysql/value"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// keysPerLookup keeps a lookup within the memory that the server allows for planning ranges.
const keysPerLookup = 1000

// Pool opens snapshots, and keeps their sessions for reuse. It is safe for concurrent use.
type Pool struct {
	server   *server.Server
	catalog  catalog.Reader
	sessions sessions
}

// NewPool opens no session yet.
func NewPool(srv *server.Server, reader catalog.Reader) *Pool {
	return &Pool{server: srv, catalog: reader}
}

// Close ends the idle sessions.
func (p *Pool) Close() { p.sessions.close() }

// Open is that of contract.Source. If exact is set, the snapshot knows just which transactions it sees.
func (p *Pool) Open(ctx context.Context, table *schema.Table, exact bool) (contract.Snapshot, error) {
	conn, err := p.sessions.get(ctx, p.server)
	if err != nil {
		return nil, err
	}
	sn := &snapshot{server: p.server, sessions: &p.sessions, conn: conn, table: table, seen: p.server.Visible()}
	if err := sn.open(ctx, p.catalog, exact); err != nil {
		err = sn.classify(err)
		sn.Close()
		return nil, err
	}
	return sn, nil
}

// snapshot implements contract.Snapshot.
type snapshot struct {
	server   *server.Server
	sessions *sessions
	conn     *mysql.Conn // nil once it is closed
	broken   bool        // the session cannot be used again
	// table is what the reader asked for, and live the table as the transaction has it.
	table *schema.Table
	live  *shape.Table
	// codecs are for the table's columns, or nil if the live table does not have them.
	codecs []value.Codec
	// seen is up to where it shows the log: exactly if it was opened so, and else at least.
	seen binlog.Position
}

func (sn *snapshot) open(ctx context.Context, reader catalog.Reader, exact bool) (err error) {
	if exact {
		err = sn.beginExactly(ctx)
	} else {
		err = mysql.Run(ctx, sn.conn, "START TRANSACTION READ ONLY; "+sn.lockSQL()) // the first read takes the snapshot
	}
	if err != nil {
		return err
	}
	sn.live, err = reader.Describe(ctx, sn.conn, sn.table.Name)
	if err != nil {
		return err
	}
	if sn.live == nil {
		return contract.ErrChanged
	}
	sn.codecs = sn.matchColumns()
	return nil
}

func (sn *snapshot) from() string { return " FROM " + catalog.SQLName(sn.table.Name).SQL() }

// lockSQL takes the table's metadata lock.
func (sn *snapshot) lockSQL() string { return "SELECT 1" + sn.from() + " LIMIT 0" }

// beginExactly takes a snapshot whose position in the log is known. MariaDB tells it. On MySQL it is
// known if the log stands still meanwhile, or else if the table's writers are held off for that moment.
func (sn *snapshot) beginExactly(ctx context.Context) error {
	const attempts = 8
	beginSQL := "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; " + sn.lockSQL()
	for range attempts {
		before, err := sn.server.AwaitCommits(ctx, nil)
		if err != nil {
			return err
		}
		if err := mysql.Run(ctx, sn.conn, beginSQL); err != nil {
			return err
		}
		if sn.server.MariaDB {
			sn.seen, err = server.SnapshotPosition(ctx, sn.conn)
			return err
		}
		sn.seen, err = binlog.End(ctx, sn.server.DB)
		if err != nil || sn.seen == before {
			return err
		}
	}
	if err := mysql.Run(ctx, sn.conn, "ROLLBACK"); err != nil {
		return err
	}
	return sn.beginUnderLock(ctx, beginSQL)
}

// beginUnderLock has another session hold off the table's writers.
func (sn *snapshot) beginUnderLock(ctx context.Context, beginSQL string) error {
	const lockTimeout = 250 * time.Millisecond
	db := sn.server.DB
	holder, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer holder.Close()
	name := catalog.SQLName(sn.table.Name)
	locker := mysql.Locker{DB: db, Timeout: lockTimeout}
	err = locker.Try(ctx, holder, "SET wait_timeout = 5, "+locker.ServerTimeout()+"; LOCK TABLES "+name.SQL()+" READ", []syntax.Name{name})
	if mysql.Is(err, mysql.ErDenied...) {
		return contract.Faultf("it has no key, and on a busy server its load must lock it for a moment; "+
			"grant LOCK TABLES on %s, or add a primary key", name.Schema)
	}
	if err != nil {
		return err
	}
	// Not behind DDL that is waiting for the lock just taken, with the writers behind both.
	if err := locker.Try(ctx, sn.conn, beginSQL, nil); err != nil {
		return err
	}
	sn.seen, err = binlog.End(ctx, db)
	if err != nil {
		return err
	}
	return mysql.Run(ctx, holder, "UNLOCK TABLES") // fails if the lock has lapsed
}

// classify marks the errors that concern only this table. After any other, the session is not used again.
func (sn *snapshot) classify(err error) error {
	_, blocked := errors.AsType[*mysql.BlockedError](err)
	switch {
	case err == nil:
		return nil
	case blocked, mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock):
		return contract.ErrBusy
	case mysql.Is(err, mysql.ErMissing...), mysql.Is(err, mysql.ErTableChanged):
		return contract.ErrChanged
	case mysql.Is(err, mysql.ErDenied...):
		return contract.Faultf("%s", catalog.Unreadable(err))
	case mysql.IsRefusal(err):
		return contract.Faultf("it cannot be read: %w", err)
	}
	sn.broken = true
	return err
}

// matchColumns returns the codecs, if the live table has the columns and the key. It knows columns by
// name, as the catalog does. If DDL has given a name to another column of the same type, the stream
// brings that DDL before anything that was read is trusted.
func (sn *snapshot) matchColumns() []value.Codec {
	live := sn.live.Logical("", sn.table.Name)
	var codecs []value.Codec
	for i, c := range sn.table.Columns {
		at := sn.live.Named(c.Name)
		if at < 0 || shape.AsListed(c.Native) != shape.AsListed(live.Columns[at].Native) || c.NotNull != live.Columns[at].NotNull {
			return nil
		}
		codec := value.NewCodec(sn.live.Columns[at].Type, sn.table, i)
		codecs = append(codecs, codec.RefusingZeroDates(c.RefusesZeroDates && !sn.live.Columns[at].NotNull))
	}
	sameName := func(a, b int) bool { return sn.table.Columns[a].Name == live.Columns[b].Name }
	if !slices.EqualFunc(sn.table.KeyIndexes(), live.KeyIndexes(), sameName) {
		return nil
	}
	return codecs
}

// Matches implements contract.Snapshot.
func (sn *snapshot) Matches() bool { return sn.codecs != nil }

// Sees implements contract.Snapshot.
func (sn *snapshot) Sees(tx uint64) bool { return tx < sn.seen.Rank() }

// Close implements contract.Snapshot.
func (sn *snapshot) Close() {
	conn := sn.conn
	sn.conn = nil
	if conn == nil {
		return
	}
	if sn.broken {
		conn.Close()
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := conn.Scan(ctx, "ROLLBACK", nil); err != nil {
		conn.Close()
		return
	}
	sn.sessions.put(conn)
}

// Estimate implements contract.Snapshot.
func (sn *snapshot) Estimate(ctx context.Context) (int64, error) {
	name := sn.table.Name
	row, err := mysql.QueryRow(ctx, sn.conn, "SELECT MAX(table_rows) FROM information_schema.tables WHERE table_schema = "+
		syntax.Literal(name.Schema)+" AND table_name = "+syntax.Literal(name.Table))
	if err != nil {
		return 0, sn.classify(err)
	}
	return row.Int(0), nil
}

// Lookup implements contract.Snapshot. It may return rows whose keys are equal but for letter case.
func (sn *snapshot) Lookup(ctx context.Context, keys *change.Batch, emit contract.Emit) error {
	if !sn.Matches() {
		return contract.ErrChanged
	}
	indexes := keys.Table.KeyIndexes()
	names := make([]string, len(indexes))
	codecs := make([]*value.Codec, len(indexes))
	for i, at := range indexes {
		c := keys.Table.Columns[at]
		names[i] = c.Name
		codecs[i] = &sn.codecs[sn.table.Index(c.ID)]
	}
	literals := make([]string, len(indexes))
	for first := 0; first < keys.Len(); first += keysPerLookup {
		var list []string
		for row := first; row < min(first+keysPerLookup, keys.Len()); row++ {
			for i, at := range indexes {
				literals[i] = codecs[i].Literal(keys.Columns[at].At(row))
				if len(indexes) > 1 {
					literals[i] = syntax.Ident(names[i]) + " = " + literals[i]
				}
			}
			list = append(list, strings.Join(literals, " AND "))
		}
		// A list of rows would use no index where a column is of another character set than its literals.
		where := " WHERE " + strings.Join(list, " OR ")
		if len(indexes) == 1 {
			where = " WHERE " + syntax.Ident(names[0]) + " IN (" + strings.Join(list, ", ") + ")"
		}
		if err := sn.read(ctx, where, emit); err != nil {
			return err
		}
	}
	return nil
}

// read passes on the rows that meet a condition.
func (sn *snapshot) read(ctx context.Context, where string, emit contract.Emit) error {
	columns := make([]string, len(sn.codecs))
	for i := range columns {
		columns[i] = sn.codecs[i].Selected(sn.table.Columns[i].Name)
	}
	encoder := value.Encoder{Charsets: sn.server.Charsets}
	values := make([]schema.Value, len(columns))
	var stopped error
	err := sn.conn.Scan(ctx, "SELECT "+strings.Join(columns, ", ")+sn.from()+where, func(printed []driver.Value) error {
		stopped = sn.encode(ctx, &encoder, printed, values)
		if stopped != nil {
			return stopped
		}
		stopped = emit(values, 0)
		return stopped
	})
	if stopped != nil {
		sn.broken = true
		return stopped
	}
	err = sn.classify(err)
	if errors.Is(err, contract.ErrBusy) {
		return fmt.Errorf("cannot read %s: it is locked", sn.table.Name)
	}
	return err
}

// encode fills values from a row as the server printed it.
func (sn *snapshot) encode(ctx context.Context, encoder *value.Encoder, printed []driver.Value, values []schema.Value) (err error) {
	encoder.Reset()
	for i := range values {
		values[i], err = encoder.Printed(ctx, &sn.codecs[i], printed[i])
		if err == nil {
			continue
		}
		if contract.Is[value.Unreachable](err) {
			return err
		}
		return contract.Fault{Err: err}
	}
	return nil
}
