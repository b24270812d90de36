package alter

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
)

// binlogCapture follows the binary log in its own goroutine and gathers dirt. It implements capture and binlog.Handler.
type binlogCapture struct {
	*shadow
	ctx context.Context // the reader's, for the handler's methods
	end func()

	// Fixed at the start.
	name      syntax.Name // the table's, folded
	positions []int       // of the key's columns
	defaults  []string    // what they hold if an insert does not log them; "" if unknown
	watched   map[syntax.Name][]*watch

	// The reader's own.
	reshaped map[syntax.Name]bool // watched tables that have had DDL, so that positions may be wrong
	xa       *dirt                // of the XA transaction being read
	xid      string
	prepared map[string]*dirt
	reach    *reach

	rowsRead atomic.Int64 // of the table and those that it watches
	tallied  *int64       // what unlogged gave at the last tally

	mu      sync.Mutex
	changed *sync.Cond
	dirt    *dirt
	read    binlog.Position // how far
	sawDDL  bool
	err     error
}

func (h *shadow) readBinlog(ctx context.Context) (capture, error) {
	c := &binlogCapture{shadow: h, name: h.db.Fold(h.table()), watched: map[syntax.Name][]*watch{},
		reshaped: map[syntax.Name]bool{}, prepared: map[string]*dirt{}, dirt: newDirt()}
	c.changed = sync.NewCond(&c.mu)
	var err error
	// The catalog is read after the position, so that any DDL that it misses is in the log.
	c.read, err = binlog.End(ctx, h.db)
	if err != nil {
		return nil, err
	}
	if err := h.fence(ctx, h.job.Run.ID); err != nil {
		return nil, err
	}
	if err := h.survey(ctx); err != nil {
		return nil, err
	}
	for _, w := range h.watching {
		c.watched[h.db.Fold(w.fk.Parent)] = append(c.watched[h.db.Fold(w.fk.Parent)], w)
	}
	for _, key := range h.key {
		_, i := h.Before.Column(key.Name)
		c.positions = append(c.positions, i)
	}
	c.defaults, err = h.keyDefaults(ctx)
	if err != nil {
		return nil, err
	}

	var cancel func()
	c.ctx, cancel = context.WithCancel(ctx)
	wake := context.AfterFunc(c.ctx, func() { c.fail(context.Cause(c.ctx)) })
	var reader sync.WaitGroup
	from := c.read
	reader.Go(func() { c.fail(binlog.Read(c.ctx, h.db, from, c)) })
	c.end = func() {
		cancel()
		reader.Wait()
		wake()
	}
	return c, nil
}

func (c *binlogCapture) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
	}
	c.changed.Broadcast()
}

// note adds to the dirt, first waiting for room.
func (c *binlogCapture) note(add func(*dirt)) error {
	if c.xa != nil {
		add(c.xa)
		if c.xa.full() {
			c.xa = newDirt()
			c.xa.doubt = "a very large XA transaction"
		}
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.dirt.full() && c.err == nil {
		c.changed.Broadcast()
		c.changed.Wait()
	}
	add(c.dirt)
	return c.err
}

func (c *binlogCapture) Reached(at binlog.Position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.read = at
	c.changed.Broadcast()
}

// take waits until the log has been read up to a position, or the dirt is full, and hands it over.
func (c *binlogCapture) take(ctx context.Context, upTo binlog.Position, thorough bool) (d *dirt, more, sawDDL bool, err error) {
	defer context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.changed.Broadcast()
	})()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.read.Before(upTo) && !c.dirt.full() && c.err == nil && ctx.Err() == nil {
		c.changed.Wait()
	}
	if ctx.Err() != nil {
		return nil, false, false, context.Cause(ctx)
	}
	d = c.dirt
	more = c.read.Before(upTo)
	sawDDL = c.sawDDL
	c.dirt, c.sawDDL = newDirt(), false
	if !thorough || more {
		c.dirt.sweep, d.sweep = d.sweep, false
	}
	c.changed.Broadcast()
	return d, more, sawDDL, c.err
}

func (c *binlogCapture) collect(ctx context.Context, s *session, thorough bool) (*dirt, bool, error) {
	end, err := binlog.End(ctx, c.db)
	if err != nil {
		return nil, false, err
	}
	if err := c.awaitLog(ctx, s, end); err != nil {
		return nil, false, err
	}
	d, more, sawDDL, err := c.take(ctx, end, thorough)
	if err == nil && sawDDL {
		err = errors.Join(c.checkUnchanged(ctx), c.checkAncestry(ctx))
	}
	// Under the swap's locks every writer has already committed.
	if err == nil && !d.empty() && s.lockedUntil.IsZero() {
		err = c.fence(ctx, c.job.Run.ID)
	}
	return d, more, err
}

// confirm has nothing to do: the log has all that could break it.
func (c *binlogCapture) confirm(context.Context) error { return nil }

func (c *binlogCapture) stop() { c.end() }

// awaitLog lets the writers go if the log is too long to be read while they wait.
func (c *binlogCapture) awaitLog(ctx context.Context, s *session, end binlog.Position) error {
	for ; !s.lockedUntil.IsZero(); time.Sleep(200 * time.Microsecond) {
		c.mu.Lock()
		waiting := c.read.Before(end) && !c.dirt.full() && c.err == nil
		c.mu.Unlock()
		if !waiting {
			break
		}
		if err := s.keepDeadline(ctx); err != nil {
			return err
		}
	}
	return nil
}

// keyDefaults has the server say what the key's columns hold when an insert leaves them out.
func (h *shadow) keyDefaults(ctx context.Context) ([]string, error) {
	defaults := make([]string, len(h.key))
	table := syntax.Name{Schema: homeSchema, Name: "key_default"}.SQL()
	for i, c := range h.key {
		if c.DefaultNow || c.DefaultExpr || c.Generated || c.AutoIncrement {
			continue
		}
		ks := newKeyset(table, h.key[i:i+1])
		err := mysql.Run(ctx, h.admin, "SET time_zone = '+00:00'; DROP TEMPORARY TABLE IF EXISTS "+table+"; CREATE TEMPORARY TABLE "+table+" (instep_id INT PRIMARY KEY DEFAULT 0) SELECT "+
			syntax.Ident(c.Name)+" FROM "+h.table().SQL()+" LIMIT 0; INSERT INTO "+table+" VALUES ()")
		if err != nil {
			return nil, err
		}
		row, err := mysql.QueryRow(ctx, h.admin, "SELECT "+ks.expr()+" FROM "+table)
		if err != nil {
			return nil, err
		}
		defaults[i] = string(ks.parse(row.Text(0)))
	}
	return defaults, runAll(ctx, h.admin, "DROP TEMPORARY TABLE IF EXISTS "+table, h.zoneSQL())
}
