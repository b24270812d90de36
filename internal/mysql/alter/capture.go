package alter

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/syntax"
)

// capture follows the binary log in its own goroutine and gathers dirt. It implements binlog.Handler.
type capture struct {
	*shadow
	ctx  context.Context // the reader's, for the handler's methods
	stop func()

	// Fixed at the start.
	name      syntax.Name // the table's, folded
	positions []int       // of the key's columns
	defaults  []string    // what they hold if an insert does not log them; "" if unknown
	watched   map[syntax.Name][]*watch
	ancestry  string

	// The reader's own.
	reshaped map[syntax.Name]bool // watched tables that have had DDL, so that positions may be wrong
	xa       *dirt                // of the XA transaction being read
	xid      string
	prepared map[string]*dirt
	reach    *reach

	sweepTime time.Duration // how long the last sweep took; the collector's own

	mu      sync.Mutex
	changed *sync.Cond
	dirt    *dirt
	read    binlog.Position // how far
	sawDDL  bool
	err     error
}

// startCapture returns once every write is either visible to readers or going to be captured.
func (h *shadow) startCapture(ctx context.Context) (*capture, error) {
	c := &capture{shadow: h, name: h.db.Fold(h.table()), watched: map[syntax.Name][]*watch{},
		reshaped: map[syntax.Name]bool{}, prepared: map[string]*dirt{}, dirt: newDirt()}
	c.changed = sync.NewCond(&c.mu)
	var err error
	// The catalog is read after the position, so that any DDL that it misses is in the log.
	if c.read, err = binlog.End(ctx, h.db); err != nil {
		return nil, err
	}
	if err := h.fence(ctx, h.job.Run.ID); err != nil {
		return nil, err
	}
	if err := h.checkUnchanged(ctx); err != nil {
		return nil, err
	}
	watches, err := h.watches(ctx)
	if err != nil {
		return nil, err
	}
	c.ancestry = fmt.Sprint(watches)
	for _, w := range watches {
		c.watched[h.db.Fold(w.fk.Parent)] = append(c.watched[h.db.Fold(w.fk.Parent)], w)
	}
	for _, key := range h.key {
		_, i := h.Before.Column(key.Name)
		c.positions = append(c.positions, i)
	}
	if c.defaults, err = h.keyDefaults(ctx); err != nil {
		return nil, err
	}

	var cancel func()
	c.ctx, cancel = context.WithCancel(ctx)
	wake := context.AfterFunc(c.ctx, func() { c.fail(context.Cause(c.ctx)) })
	var reader sync.WaitGroup
	from := c.read
	reader.Go(func() { c.fail(binlog.Read(c.ctx, h.db, from, c)) })
	c.stop = func() {
		cancel()
		reader.Wait()
		wake()
	}
	return c, nil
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
		err := mysql.Run(ctx, h.admin, "DROP TEMPORARY TABLE IF EXISTS "+table+"; CREATE TEMPORARY TABLE "+table+" (instep_id INT PRIMARY KEY DEFAULT 0) SELECT "+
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
	return defaults, mysql.Run(ctx, h.admin, "DROP TEMPORARY TABLE IF EXISTS "+table)
}

func (c *capture) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
	}
	c.changed.Broadcast()
}

// record adds to the dirt, first waiting for room.
func (c *capture) record(add func(*dirt)) error {
	if c.xa != nil {
		if add(c.xa); c.xa.full() {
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

func (c *capture) Reached(at binlog.Position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.read = at
	c.changed.Broadcast()
}

// take waits until the log has been read up to a position, or the dirt is full, and hands it over.
func (c *capture) take(ctx context.Context, upTo binlog.Position, thorough bool) (d *dirt, more, sawDDL bool, err error) {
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
	d, more, sawDDL = c.dirt, c.read.Before(upTo), c.sawDDL
	c.dirt, c.sawDDL = newDirt(), false
	if !thorough || more {
		c.dirt.sweep, d.sweep = d.sweep, false
	}
	c.changed.Broadcast()
	return d, more, sawDDL, c.err
}

// Collect implements rebuild.Session.
func (s *session) Collect(ctx context.Context, thorough bool) (rebuild.Changes, error) {
	if err := s.keepDeadline(ctx); err != nil {
		return rebuild.Changes{}, err
	}
	end, err := binlog.End(ctx, s.db)
	if err != nil {
		return rebuild.Changes{}, err
	}
	if err := s.awaitLog(ctx, end); err != nil {
		return rebuild.Changes{}, err
	}
	d, more, sawDDL, err := s.capture.take(ctx, end, thorough)
	if err == nil && sawDDL {
		err = errors.Join(s.checkUnchanged(ctx), s.checkAncestry(ctx))
	}
	// Under the swap's locks every writer has already committed.
	if err == nil && !d.empty() && s.lockedUntil.IsZero() {
		err = s.fence(ctx, s.job.Run.ID)
	}
	if err != nil {
		return rebuild.Changes{}, err
	}
	changes := rebuild.Changes{Doubt: d.doubt, More: more}
	if d.bytes > 0 || d.sweep {
		changes.Keys = s.trace(ctx, d)
	}
	return changes, nil
}

// awaitLog lets the writers go if the log is too long to be read while they wait.
func (s *session) awaitLog(ctx context.Context, end binlog.Position) error {
	for c := s.capture; !s.lockedUntil.IsZero(); time.Sleep(200 * time.Microsecond) {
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

// trace yields the keys of all rows that the dirt may have changed.
func (s *session) trace(ctx context.Context, d *dirt) iter.Seq2[[]rebuild.Key, error] {
	var searches []iter.Seq2[[]rebuild.Key, error]
	for l, parents := range d.lookups {
		searches = append(searches, s.children(ctx, l, slices.Collect(maps.Keys(parents))))
	}
	if d.sweep {
		searches = append(searches, s.sweep(ctx))
	}
	return func(yield func([]rebuild.Key, error) bool) {
		// Shorter first, so that numbers are in order and a batch touches neighbouring pages.
		keys := slices.SortedFunc(maps.Keys(d.keys), func(a, b rebuild.Key) int {
			if len(a) != len(b) {
				return len(a) - len(b)
			}
			return strings.Compare(string(a), string(b))
		})
		if !yield(keys, nil) {
			return
		}
		for _, search := range searches {
			for keys, err := range search {
				if !yield(keys, err) {
					return
				}
			}
		}
	}
}
