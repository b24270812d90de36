package replicate_test

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/schema"
	"instep/internal/wait"
)

// memorySource is a database and its log. A position's order is the number of transactions before it.
type memorySource struct {
	patterns mask.Patterns
	// lag is how long a transaction takes to reach the stream, and latency how long a snapshot takes.
	lag, latency time.Duration

	mu      sync.Mutex
	log     []*transaction
	locked  bool
	arrived chan struct{}
}

func newMemorySource(history ...statement) *memorySource {
	first := &transaction{name: "first", tables: map[schema.TableID]memoryTable{}}
	s := &memorySource{log: []*transaction{first}, arrived: make(chan struct{}, 1)}
	s.run(history...)
	return s
}

// run commits each statement as a transaction, and returns the order after them.
func (s *memorySource) run(statements ...statement) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range statements {
		tx := &transaction{order: uint64(len(s.log)), name: rand.Text(), at: time.Now(), tables: maps.Clone(s.log[len(s.log)-1].tables)}
		st(tx)
		s.log = append(s.log, tx)
	}
	select {
	case s.arrived <- struct{}{}:
	default:
	}
	return uint64(len(s.log))
}

// replica returns a server that has had only the transactions before an order.
func (s *memorySource) replica(order uint64) *memorySource {
	r := newMemorySource()
	r.log = slices.Clone(s.history()[:order])
	r.patterns = s.patterns
	return r
}

func (s *memorySource) history() []*transaction {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log
}

func (s *memorySource) end() uint64 { return uint64(len(s.history())) }

func (s *memorySource) latest() *transaction {
	log := s.history()
	return log[len(log)-1]
}

func (s *memorySource) position(order uint64) change.Position {
	tx := s.history()[order-1]
	return change.Position{Order: order, Text: tx.name, Time: tx.at}
}

func (s *memorySource) listed(tx *transaction) (tables []change.Definition) {
	for _, id := range slices.Sorted(maps.Keys(tx.tables)) {
		if t := tx.tables[id]; s.patterns.Match(t.table.Name) {
			tables = append(tables, t.definition())
		}
	}
	return tables
}

// sourceConnection implements contract.Source.
type sourceConnection struct {
	source    *memorySource
	holdsLock bool
}

func (c *sourceConnection) Lock(context.Context) error {
	c.source.mu.Lock()
	defer c.source.mu.Unlock()
	if c.source.locked {
		return contract.Held{Holder: "another run"}
	}
	c.source.locked, c.holdsLock = true, true
	return nil
}

func (c *sourceConnection) Close() {
	c.source.mu.Lock()
	defer c.source.mu.Unlock()
	if c.holdsLock {
		c.source.locked = false
	}
}

func (c *sourceConnection) Inspect(context.Context, *change.Position) (contract.Inspection, error) {
	c.source.mu.Lock()
	defer c.source.mu.Unlock()
	if c.source.locked {
		return contract.Inspection{Attached: true, Holder: "another run"}, nil
	}
	return contract.Inspection{Attached: true}, nil
}

func (c *sourceConnection) Follow(_ context.Context, resume contract.Resume) (contract.Stream, contract.Start, error) {
	s := c.source
	for _, p := range []*change.Position{resume.Position, resume.Written} {
		if p != nil && (p.Order > s.end() || s.position(p.Order).Text != p.Text) {
			return nil, contract.Start{}, contract.Rewind{Why: "it lacks " + p.Text}
		}
	}
	stream := &memoryStream{source: s, order: s.end(), known: map[schema.TableID]bool{}}
	if resume.Position != nil {
		stream.order = resume.Position.Order
	}
	for _, d := range resume.Tables {
		stream.known[d.Table.ID] = true
	}
	stream.catalogAt = s.run(heartbeat)
	return stream, contract.Start{Tables: s.listed(s.latest())}, nil
}

func (c *sourceConnection) Tables(context.Context) ([]change.Definition, error) {
	return c.source.listed(c.source.latest()), nil
}

func (c *sourceConnection) Lists(name schema.Name) bool { return c.source.patterns.Match(name) }

func (c *sourceConnection) Has(_ context.Context, name schema.Name) (bool, error) {
	tables := slices.Collect(maps.Values(c.source.latest().tables))
	return slices.ContainsFunc(tables, func(t memoryTable) bool { return t.table.Name == name }), nil
}

func (c *sourceConnection) Now(context.Context) (uint64, error) { return c.source.run(heartbeat), nil }

func (c *sourceConnection) Horizon(context.Context) (func(change.Position) bool, error) {
	end := c.source.end()
	return func(p change.Position) bool { return p.Order >= end }, nil
}

func (c *sourceConnection) AwaitWriters(ctx context.Context, _ schema.TableID, _ func(string)) error {
	return wait.Sleep(ctx, c.source.latency)
}

func (c *sourceConnection) Open(ctx context.Context, t *schema.Table) (contract.Snapshot, error) {
	if err := wait.Sleep(ctx, c.source.latency); err != nil {
		return nil, err
	}
	last := c.source.latest()
	present, ok := last.tables[t.ID]
	if !ok {
		return nil, contract.ErrChanged
	}
	return &memorySnapshot{asked: t, present: present, last: last.order, taken: time.Now()}, nil
}

type memoryStream struct {
	source *memorySource
	order  uint64
	// catalogAt is the order before which the stream defines the tables that it has not met.
	catalogAt uint64
	open      bool
	known     map[schema.TableID]bool
}

func (s *memoryStream) Next(ctx context.Context, wake <-chan struct{}, h change.Handler) error {
	unread := s.source.history()[s.order:]
	if len(unread) == 0 || time.Since(unread[0].at) < s.source.lag {
		select {
		case <-s.source.arrived:
		case <-wake:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	tx := unread[0]
	s.open = true
	h.Begin(change.Tx{ID: tx.order, Order: tx.order, Time: tx.at})
	for _, e := range tx.events {
		if err := s.deliver(e, h); err != nil {
			return err
		}
	}
	if s.order+1 == s.catalogAt {
		if err := s.deliverCatalog(tx, h); err != nil {
			return err
		}
	}
	s.open = false
	s.order++
	return h.Commit(s.order)
}

func (s *memoryStream) deliver(e event, h change.Handler) error {
	isRow := e.before != nil || e.after != nil
	switch {
	case e.define != nil && s.source.patterns.Match(e.define.Table.Name):
		s.known[e.table] = true
		return h.Define(*e.define, e.evidence)
	case isRow && s.known[e.table]:
		return h.Row(e.table, e)
	case isRow:
		return h.Row("", e)
	case !s.known[e.table]:
		return nil
	case e.truncate:
		return h.Truncate(e.table)
	case e.cascade != nil:
		h.Cascade(e.table, *e.cascade)
		return nil
	}
	delete(s.known, e.table)
	return h.Drop(e.table)
}

func (s *memoryStream) deliverCatalog(tx *transaction, h change.Handler) error {
	listed := s.source.listed(tx)
	for id := range s.known {
		if !slices.ContainsFunc(listed, func(d change.Definition) bool { return d.Table.ID == id }) {
			delete(s.known, id)
			if err := h.Drop(id); err != nil {
				return err
			}
		}
	}
	for _, d := range listed {
		s.known[d.Table.ID] = true
		if err := h.Define(d, schema.Evidence{}); err != nil {
			return err
		}
	}
	h.CatalogScanned()
	return nil
}

func (s *memoryStream) Position() change.Position { return s.source.position(s.order) }

func (s *memoryStream) Delivered() change.Position {
	if s.open {
		return s.source.position(s.order + 1)
	}
	return s.Position()
}

// memorySnapshot implements contract.StampedSnapshot. A chunk is "after:upto", in keys.
type memorySnapshot struct {
	asked   *schema.Table
	present memoryTable
	last    uint64 // the last transaction that it sees
	taken   time.Time
}

const afterAllKeys = "~"

func (s *memorySnapshot) Next(_ context.Context, after contract.Chunk, rows int) (next contract.Chunk, last bool, err error) {
	_, from, _ := strings.Cut(string(after), ":")
	var keys []string
	for _, r := range s.present.rows {
		if r[keyColumn] > from {
			keys = append(keys, r[keyColumn])
		}
	}
	slices.Sort(keys)
	if len(keys) < rows {
		return contract.Chunk(from + ":" + afterAllKeys), true, nil
	}
	return contract.Chunk(from + ":" + keys[rows-1]), false, nil
}

func (s *memorySnapshot) Scan(_ context.Context, chunk contract.Chunk, emit contract.Emit) error {
	from, to, _ := strings.Cut(string(chunk), ":")
	return s.read(func(r row) bool { return chunk == "" || from < r[keyColumn] && r[keyColumn] <= to }, emit)
}

func (s *memorySnapshot) Lookup(_ context.Context, keys *change.Batch, emit contract.Emit) error {
	if !slices.Equal(s.asked.Key, s.present.table.Key) {
		return contract.ErrChanged
	}
	return s.read(func(r row) bool { return r.isAmong(keys) }, emit)
}

func (s *memorySnapshot) read(wanted func(row) bool, emit contract.Emit) error {
	for _, r := range s.present.rows {
		if !wanted(r) {
			continue
		}
		values := r.encode(s.asked)
		for i, c := range s.asked.Columns {
			if s.isGone(c) {
				values[i] = nil
			}
		}
		if err := emit(values, s.present.writers[r[keyColumn]]); err != nil {
			return err
		}
	}
	return nil
}

func (s *memorySnapshot) isGone(c schema.Column) bool { return s.present.table.Index(c.ID) < 0 }

func (s *memorySnapshot) Matches() bool {
	return slices.Equal(s.asked.Key, s.present.table.Key) && !slices.ContainsFunc(s.asked.Columns, s.isGone)
}

func (s *memorySnapshot) Estimate(context.Context) (int64, error) {
	return int64(len(s.present.rows)), nil
}

func (s *memorySnapshot) Sees(tx uint64) bool         { return tx <= s.last }
func (s *memorySnapshot) Wrote(tx, stamp uint64) bool { return tx == stamp }
func (s *memorySnapshot) Taken() time.Time            { return s.taken }
func (s *memorySnapshot) Close()                      {}
