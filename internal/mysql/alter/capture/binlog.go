package capture

import (
	"context"
	"sync"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/ddl"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/rowkey"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
)

// binlogCapture captures from the binary log. A goroutine reads the log through a handler, which puts
// changes in the inbox, and collect takes them out.
type binlogCapture struct {
	base    *baseline
	journal *journal.Journal
	runID   string
	rows    *rowReader
	inbox   *inbox
	stop    func()

	lastUnlogged *int64 // what unlogged gave at the last tally
}

func startBinlog(ctx context.Context, group *shadow.Group, base *baseline, j *journal.Journal) (*binlogCapture, error) {
	c := &binlogCapture{base: base, journal: j, runID: group.Job.Run.ID}
	// The catalog is read after the position, so that any DDL that it misses is in the log.
	from, err := binlog.End(ctx, group.DB)
	if err != nil {
		return nil, err
	}
	if err := j.AwaitVisible(ctx, c.runID); err != nil {
		return nil, err
	}
	if err := base.readWatches(ctx); err != nil {
		return nil, err
	}
	defaults, err := readKeyDefaults(ctx, group.Admin, base.table)
	if err != nil {
		return nil, err
	}
	c.rows = newRowReader(base, defaults)
	c.inbox = newInbox(from)

	ctx, cancel := context.WithCancel(ctx)
	stopWaking := context.AfterFunc(ctx, func() { c.inbox.fail(context.Cause(ctx)) })
	h := newHandler(ctx, group, c.rows, c.inbox)
	var reader sync.WaitGroup
	reader.Go(func() { c.inbox.fail(binlog.Read(ctx, group.DB, from, h)) })
	c.stop = func() {
		cancel()
		reader.Wait()
		stopWaking()
	}
	return c, nil
}

func (c *binlogCapture) collect(ctx context.Context, conn *shadow.Conn, thorough bool) (_ *changeSet, more bool, err error) {
	end, err := binlog.End(ctx, c.base.db)
	if err != nil {
		return nil, false, err
	}
	// If the log is too long to be read while the writers wait, they are let go.
	for conn.Locked() && c.inbox.isBehind(end) {
		if err := conn.KeepDeadline(ctx); err != nil {
			return nil, false, err
		}
		time.Sleep(200 * time.Microsecond)
	}
	taken, err := c.inbox.take(ctx, end, thorough)
	if err != nil {
		return nil, false, err
	}
	if taken.sawDDL {
		if err := c.base.checkDefinitions(ctx); err != nil {
			return nil, false, err
		}
	}
	// Under the swap's locks every writer has already committed.
	if !taken.changes.empty() && !conn.Locked() {
		if err := c.journal.AwaitVisible(ctx, c.runID); err != nil {
			return nil, false, err
		}
	}
	return taken.changes, taken.more, nil
}

// unlogged returns how many more writes the server has counted than the capture has read, to the
// table and to those that cascade to it. Only a change in it has a meaning.
func (c *binlogCapture) unlogged(ctx context.Context, counter *writeCounter) (int64, error) {
	counted, err := counter.read(ctx, c.rows.tables())
	return counted - c.rows.count.Load(), err
}

// readKeyDefaults has the server say what the key's columns hold when an insert leaves them out.
// A default that is not a constant is "".
func readKeyDefaults(ctx context.Context, admin *ddl.Admin, table *shadow.Table) ([]string, error) {
	key := table.Mapping.Key
	defaults := make([]string, len(key))
	temp := syntax.Name{Schema: journal.Schema, Name: "key_default"}.SQL()
	for i, c := range key {
		if c.DefaultNow || c.DefaultExpr || c.Generated || c.AutoIncrement {
			continue
		}
		err := admin.Send(ctx, "SET time_zone = '+00:00'; DROP TEMPORARY TABLE IF EXISTS "+temp+
			"; CREATE TEMPORARY TABLE "+temp+" (instep_id INT PRIMARY KEY DEFAULT 0)"+
			" SELECT "+syntax.Ident(c.Name)+" FROM "+table.Source().SQL()+" LIMIT 0"+
			"; INSERT INTO "+temp+" VALUES ()")
		if err != nil {
			return nil, err
		}
		column := rowkey.New(temp, key[i:i+1])
		row, err := mysql.QueryRow(ctx, admin.Conn, "SELECT "+column.Expr()+" FROM "+temp)
		if err != nil {
			return nil, err
		}
		defaults[i] = string(column.Parse(row.Text(0)))
	}
	return defaults, admin.Send(ctx, "DROP TEMPORARY TABLE IF EXISTS "+temp, admin.TimeZoneSQL())
}
