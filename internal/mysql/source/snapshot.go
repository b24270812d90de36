package source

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
	"instep/internal/mysql/syntax"
	"instep/internal/mysql/value"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// keysPerLookup keeps a lookup within the memory that the server allows for planning ranges.
const keysPerLookup = 1000

// snapshot implements replicate.Snapshot. Its transaction holds the table's metadata lock.
type snapshot struct {
	source *Source
	conn   *mysql.Conn // nil once it is closed
	broken bool
	table  *schema.Table
	live   *shape.Table
	// codecs are for the table's columns, or nil if the live table does not have them.
	codecs []value.Codec
	// seen is up to where it shows the log: exactly for a table without a key, and else at least.
	seen binlog.Position
}

// Open implements replicate.Source.
func (s *Source) Open(ctx context.Context, table *schema.Table) (replicate.Snapshot, error) {
	conn, err := s.session(ctx)
	if err != nil {
		return nil, err
	}
	sn := &snapshot{source: s, conn: conn, table: table, seen: s.settler.raise(binlog.Position{})}
	if len(table.Key) == 0 && s.stream.Load() != nil {
		err = sn.beginExactly(ctx)
	} else {
		err = sn.begin(ctx)
	}
	if err == nil {
		sn.live, err = s.describe(ctx, conn, table.Name)
		if err == nil && sn.live == nil {
			err = replicate.ErrChanged
		}
	}
	if err != nil {
		err = sn.blame(err)
		sn.Close()
		return nil, err
	}
	sn.match()
	return sn, nil
}

func (sn *snapshot) from() string { return " FROM " + sqlName(sn.table.Name).SQL() }

// begin takes the lock. The first read takes the snapshot.
func (sn *snapshot) begin(ctx context.Context) error {
	return mysql.Run(ctx, sn.conn, "START TRANSACTION READ ONLY; SELECT 1"+sn.from()+" LIMIT 0")
}

// beginExactly takes a snapshot whose place in the log is known. MariaDB tells it. On MySQL it is
// known if the log stands still meanwhile, or else if the table's writers are held off for that moment.
func (sn *snapshot) beginExactly(ctx context.Context) (err error) {
	const attempts, lockTimeout = 8, 250 * time.Millisecond
	s := sn.source
	begin := "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; SELECT 1" + sn.from() + " LIMIT 0"
	for range attempts {
		before, err := s.settle(ctx, nil)
		if err == nil {
			err = mysql.Run(ctx, sn.conn, begin)
		}
		if err != nil {
			return err
		}
		if s.maria {
			sn.seen, err = snapshotPosition(ctx, sn.conn)
			return err
		}
		sn.seen, err = binlog.End(ctx, s.db)
		if err != nil || sn.seen == before {
			return err
		}
	}
	if err := mysql.Run(ctx, sn.conn, "ROLLBACK"); err != nil {
		return err
	}
	holder, err := s.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer holder.Close()
	name, locker := sqlName(sn.table.Name), mysql.Locker{DB: s.db, Timeout: lockTimeout}
	if err := locker.Try(ctx, holder, "SET wait_timeout = 5, "+locker.ServerTimeout()+"; LOCK TABLES "+name.SQL()+" READ", []syntax.Name{name}); mysql.Is(err, mysql.ErDenied...) {
		return replicate.Faultf("it has no key, and on a busy server its load must lock it for a moment; grant LOCK TABLES on %s, or add a primary key", name.Schema)
	} else if err != nil {
		return err
	}
	// Not behind DDL that is waiting for the lock just taken, with the writers behind both.
	if err := locker.Try(ctx, sn.conn, begin, nil); err != nil {
		return err
	}
	sn.seen, err = binlog.End(ctx, s.db)
	if err != nil {
		return err
	}
	return mysql.Run(ctx, holder, "UNLOCK TABLES") // fails if the lock has lapsed
}

// blame tells the errors that concern only this table.
func (sn *snapshot) blame(err error) error {
	_, blocked := errors.AsType[*mysql.BlockedError](err)
	switch {
	case err == nil:
		return nil
	case blocked, mysql.Is(err, mysql.ErLockTimeout, mysql.ErDeadlock):
		return replicate.ErrBusy
	case mysql.Is(err, mysql.ErMissing...), mysql.Is(err, mysql.ErTableChanged):
		return replicate.ErrChanged
	case mysql.Is(err, mysql.ErDenied...):
		return replicate.Faultf("%s", unreadable(err))
	case mysql.IsRefusal(err):
		return replicate.Faultf("it cannot be read: %w", err)
	}
	sn.broken = true
	return err
}

// match knows columns by name, as the catalog does. If DDL has given a name to another column of
// the same type, the stream brings that DDL before anything that was read is trusted.
func (sn *snapshot) match() {
	live := sn.live.Logical("", sn.table.Name)
	var codecs []value.Codec
	for i, c := range sn.table.Columns {
		at := sn.live.Named(c.Name)
		if at < 0 || shape.AsListed(c.Native) != shape.AsListed(live.Columns[at].Native) || c.NotNull != live.Columns[at].NotNull {
			return
		}
		codec := value.NewCodec(sn.live.Columns[at].Type, sn.table, i)
		codecs = append(codecs, codec.RefusingZeroDates(c.RefusesZeroDates && !sn.live.Columns[at].NotNull))
	}
	if slices.EqualFunc(sn.table.KeyIndexes(), live.KeyIndexes(), func(a, b int) bool { return sn.table.Columns[a].Name == live.Columns[b].Name }) {
		sn.codecs = codecs
	}
}

// Matches implements replicate.Snapshot.
func (sn *snapshot) Matches() bool { return sn.codecs != nil }

// Sees implements replicate.Snapshot.
func (sn *snapshot) Sees(tx uint64) bool { return tx < sn.seen.Rank() }

// Close implements replicate.Snapshot.
func (sn *snapshot) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if sn.conn != nil && !sn.broken && sn.conn.Scan(ctx, "ROLLBACK", nil) == nil {
		sn.source.sessions.put(sn.conn)
	} else {
		sn.conn.Close()
	}
	sn.conn = nil
}

// Estimate implements replicate.Snapshot.
func (sn *snapshot) Estimate(ctx context.Context) (int64, error) {
	name := sn.table.Name
	row, err := mysql.QueryRow(ctx, sn.conn, "SELECT MAX(table_rows) FROM information_schema.tables WHERE table_schema = "+
		syntax.Literal(name.Schema)+" AND table_name = "+syntax.Literal(name.Table))
	if err != nil {
		return 0, sn.blame(err)
	}
	return row.Int(0), nil
}

// Lookup implements replicate.Snapshot. It may return rows whose keys are equal but for letter case.
func (sn *snapshot) Lookup(ctx context.Context, keys *change.Batch, emit replicate.Emit) error {
	if !sn.Matches() {
		return replicate.ErrChanged
	}
	places := keys.Table.KeyIndexes()
	names, codecs := make([]string, len(places)), make([]*value.Codec, len(places))
	for i, at := range places {
		c := keys.Table.Columns[at]
		names[i], codecs[i] = c.Name, &sn.codecs[sn.table.Index(c.ID)]
	}
	literals := make([]string, len(places))
	for first := 0; first < keys.Len(); first += keysPerLookup {
		var list []string
		for row := first; row < min(first+keysPerLookup, keys.Len()); row++ {
			for i, at := range places {
				literals[i] = codecs[i].Literal(keys.Columns[at].At(row))
				if len(places) > 1 {
					literals[i] = syntax.Ident(names[i]) + " = " + literals[i]
				}
			}
			list = append(list, strings.Join(literals, " AND "))
		}
		// A list of rows would use no index where a column is of another character set than its literals.
		where := " WHERE " + strings.Join(list, " OR ")
		if len(places) == 1 {
			where = " WHERE " + syntax.Ident(names[0]) + " IN (" + strings.Join(list, ", ") + ")"
		}
		if err := sn.read(ctx, where, emit); err != nil {
			return err
		}
	}
	return nil
}

// read passes on the rows that meet a condition.
func (sn *snapshot) read(ctx context.Context, where string, emit replicate.Emit) error {
	columns := make([]string, len(sn.codecs))
	for i := range columns {
		columns[i] = sn.codecs[i].Selected(sn.table.Columns[i].Name)
	}
	encoder, values := value.Encoder{Charsets: sn.source.charsets}, make([]schema.Value, len(columns))
	var stopped error
	err := sn.conn.Scan(ctx, "SELECT "+strings.Join(columns, ", ")+sn.from()+where, func(printed []driver.Value) (err error) {
		encoder.Reset()
		for i := 0; i < len(values) && err == nil; i++ {
			values[i], err = encoder.Printed(ctx, &sn.codecs[i], printed[i])
		}
		if _, lost := errors.AsType[value.Unreachable](err); err != nil && !lost {
			err = replicate.Fault{Err: err}
		} else if err == nil {
			err = emit(values, 0)
		}
		stopped = err
		return err
	})
	if stopped != nil {
		sn.broken = true
		return stopped
	}
	err = sn.blame(err)
	if errors.Is(err, replicate.ErrBusy) {
		return fmt.Errorf("cannot read %s: it is locked", sn.table.Name)
	}
	return err
}
