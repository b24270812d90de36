package replicate_test

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"

	"instep/internal/change"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// rows are a table's values by key. Every table here has a text key and a text value.
type rows map[string]string

// statement is a transaction of the source. One with no table changes nothing.
type statement struct {
	id    string
	table schema.TableID
	// name makes or renames the table.
	name       string
	drop       bool
	key, value string // an empty value deletes the row
}

type memoryTable struct {
	*schema.Table
	rows rows
}

// memorySource is a database and its log. A position's order is the number of statements before it.
// Its tables change only while no run is following it.
type memorySource struct {
	patterns replicate.Patterns

	mu      sync.Mutex
	log     []statement
	tables  map[schema.TableID]*memoryTable
	arrived chan struct{}
}

func newMemorySource(history ...statement) *memorySource {
	s := &memorySource{tables: map[schema.TableID]*memoryTable{}, arrived: make(chan struct{}, 1)}
	s.run(statement{})
	s.run(history...)
	return s
}

func tableNamed(id schema.TableID, name string) *schema.Table {
	text := schema.Type{Kind: schema.Text}
	return &schema.Table{
		ID: id, Name: schema.Name{Schema: "public", Table: name}, Key: []schema.ColumnID{1}, LastID: 2,
		Columns: []schema.Column{{ID: 1, Name: "key", Type: text, NotNull: true}, {ID: 2, Name: "value", Type: text}},
	}
}

// run commits statements, and returns the order after them.
func (s *memorySource) run(statements ...statement) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range statements {
		t := s.tables[st.table]
		switch {
		case st.table == "":
		case st.drop:
			delete(s.tables, st.table)
		case t == nil:
			s.tables[st.table] = &memoryTable{tableNamed(st.table, st.name), rows{}}
		case st.name != "":
			t.Table = tableNamed(st.table, st.name)
		case st.value == "":
			delete(t.rows, st.key)
		default:
			t.rows[st.key] = st.value
		}
		if st.id == "" {
			st.id = rand.Text()
		}
		s.log = append(s.log, st)
	}
	select {
	case s.arrived <- struct{}{}:
	default:
	}
	return uint64(len(s.log))
}

// replica returns a server that has had only the statements before an order.
func (s *memorySource) replica(order uint64) *memorySource {
	r := newMemorySource()
	r.log = nil
	r.patterns = s.patterns
	r.run(s.log[:order]...)
	return r
}

func (s *memorySource) position(order uint64) change.Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return change.Position{Order: order, Text: s.log[order-1].id}
}

func (s *memorySource) Follow(ctx context.Context, resume replicate.Resume) (replicate.Stream, replicate.Start, error) {
	for _, p := range []*change.Position{resume.Position, resume.Written} {
		if p != nil && (p.Order > s.run() || s.position(p.Order).Text != p.Text) {
			return nil, replicate.Start{}, replicate.Rewind{Why: "it lacks " + p.Text}
		}
	}
	st := &memoryStream{source: s, order: s.run(), known: map[schema.TableID]bool{}}
	if resume.Position != nil {
		st.order = resume.Position.Order
	}
	for _, d := range resume.Tables {
		st.known[d.Table.ID] = true
	}
	st.surveyAt = s.run(statement{})
	tables, err := s.Tables(ctx)
	return st, replicate.Start{Tables: tables}, err
}

func (s *memorySource) Tables(context.Context) (listed []change.Definition, _ error) {
	for _, id := range slices.Sorted(maps.Keys(s.tables)) {
		if t := s.tables[id]; s.Lists(t.Name) {
			listed = append(listed, change.Definition{Table: t.Table})
		}
	}
	return listed, nil
}

func (s *memorySource) Lists(name schema.Name) bool { return s.patterns.Match(name) }

func (s *memorySource) Has(_ context.Context, name schema.Name) (bool, error) {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.tables)), func(t *memoryTable) bool { return t.Name == name }), nil
}

func (s *memorySource) Now(context.Context) (uint64, error) { return s.run(statement{}), nil }

func (s *memorySource) Horizon(context.Context) (func(change.Position) bool, error) {
	end := s.run()
	return func(p change.Position) bool { return p.Order >= end }, nil
}

func (s *memorySource) Open(_ context.Context, t *schema.Table) (replicate.Snapshot, error) {
	present := s.tables[t.ID]
	if present == nil {
		return nil, replicate.ErrChanged
	}
	return memorySnapshot(present.rows), nil
}

func (*memorySource) Inspect(context.Context, *change.Position) (replicate.Inspection, error) {
	return replicate.Inspection{Attached: true}, nil
}

func (*memorySource) Lock(context.Context) error                                 { return nil }
func (*memorySource) Settle(context.Context, schema.TableID, func(string)) error { return nil }
func (*memorySource) Close()                                                     {}

type memoryStream struct {
	source          *memorySource
	order, surveyAt uint64
	open            bool
	known           map[schema.TableID]bool
}

func (st *memoryStream) Next(ctx context.Context, wake <-chan struct{}, h change.Handler) error {
	st.source.mu.Lock()
	unread := st.source.log[st.order:]
	st.source.mu.Unlock()
	if len(unread) == 0 {
		select {
		case <-st.source.arrived:
		case <-wake:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	st.open = true
	h.Begin(change.Tx{ID: st.order, Order: st.order})
	if err := st.deliver(ctx, unread[0], h); err != nil {
		return err
	}
	st.open = false
	st.order++
	return h.Commit(st.order)
}

func (st *memoryStream) deliver(ctx context.Context, s statement, h change.Handler) error {
	switch {
	case st.order+1 == st.surveyAt:
		return st.survey(ctx, h)
	case s.name != "" && st.source.Lists(tableNamed(s.table, s.name).Name):
		st.known[s.table] = true
		return h.Define(change.Definition{Table: tableNamed(s.table, s.name)}, schema.Evidence{})
	case !st.known[s.table]:
		return nil
	case s.drop || s.name != "":
		delete(st.known, s.table)
		return h.Drop(s.table)
	}
	return h.Row(s.table, s)
}

func (st *memoryStream) survey(ctx context.Context, h change.Handler) error {
	listed, _ := st.source.Tables(ctx) // which cannot fail
	for id := range st.known {
		if !slices.ContainsFunc(listed, func(d change.Definition) bool { return d.Table.ID == id }) {
			delete(st.known, id)
			if err := h.Drop(id); err != nil {
				return err
			}
		}
	}
	for _, d := range listed {
		st.known[d.Table.ID] = true
		if err := h.Define(d, schema.Evidence{}); err != nil {
			return err
		}
	}
	h.Surveyed()
	return nil
}

func (s statement) Decode(*schema.Table) ([]change.Row, error) {
	op := change.Update
	if s.value == "" {
		op = change.Delete
	}
	return []change.Row{{Op: op, Values: []schema.Value{schema.Value(s.key), schema.Value(s.value)}}}, nil
}

func (st *memoryStream) Position() change.Position { return st.source.position(st.order) }

func (st *memoryStream) Delivered() change.Position {
	if st.open {
		return st.source.position(st.order + 1)
	}
	return st.Position()
}

// memorySnapshot has a chunk for each row, which is named by its key.
type memorySnapshot rows

func (s memorySnapshot) Next(_ context.Context, after replicate.Chunk, _ int) (next replicate.Chunk, last bool, err error) {
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if key > string(after) {
			return replicate.Chunk(key), false, nil
		}
	}
	return "~", true, nil
}

func (s memorySnapshot) Scan(_ context.Context, chunk replicate.Chunk, emit replicate.Emit) error {
	value, ok := s[string(chunk)]
	if !ok {
		return nil
	}
	return emit([]schema.Value{schema.Value(chunk), schema.Value(value)}, 0)
}

func (s memorySnapshot) Lookup(ctx context.Context, keys *change.Batch, emit replicate.Emit) error {
	for row := range keys.Len() {
		if err := s.Scan(ctx, replicate.Chunk(keys.Columns[0].At(row)), emit); err != nil {
			return err
		}
	}
	return nil
}

func (s memorySnapshot) Estimate(context.Context) (int64, error) { return int64(len(s)), nil }
func (memorySnapshot) Matches() bool                             { return true }
func (memorySnapshot) Sees(uint64) bool                          { return true }
func (memorySnapshot) Close()                                    {}
