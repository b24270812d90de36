package replicate_test

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// sinkKind is a way of storing a copy.
type sinkKind string

const (
	plainSink         sinkKind = "plain"         // a mirror without transactions, as in ClickHouse
	transactionalSink sinkKind = "transactional" // as in Postgres
	logSink           sinkKind = "log"
)

var sinkKinds = []sinkKind{plainSink, transactionalSink, logSink}

type storedRow struct {
	op      change.Op
	version change.Version
	at      time.Time
	values  row
	unknown bool // in some column
}

// storage is all that has been written to a generation, or to a log. Reading works out the current rows.
type storage struct {
	written []storedRow
	fill    map[schema.TableID]row
}

// ordered returns each row once, by version. In a log it leaves out what a mark supersedes.
func (s storage) ordered(t *schema.Table, isLog bool) []storedRow {
	var all []storedRow
	for _, r := range s.written {
		values := row{}
		maps.Copy(values, s.fill[t.ID])
		maps.Copy(values, r.values)
		r.values = values
		all = append(all, r)
	}
	slices.SortStableFunc(all, func(a, b storedRow) int { return compareVersions(a.version, b.version) })
	if len(t.Key) == 0 {
		all = slices.CompactFunc(all, func(a, b storedRow) bool { return a.version == b.version })
	}
	for i, r := range slices.Backward(all) {
		if isLog && !r.op.HasRow() {
			return all[i+1:]
		}
	}
	return slices.DeleteFunc(all, func(r storedRow) bool { return !r.op.HasRow() })
}

func compareVersions(a, b change.Version) int {
	return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.Ordinal, b.Ordinal))
}

func (s storage) current(t *schema.Table, isLog bool) content {
	var rows []row
	for _, r := range s.ordered(t, isLog) {
		place := slices.IndexFunc(rows, func(had row) bool {
			if len(t.Key) > 0 {
				return had[keyColumn] == r.values[keyColumn]
			}
			return r.op == change.Delete && had.text(t) == r.values.text(t)
		})
		if place >= 0 {
			rows = slices.Delete(rows, place, place+1)
		}
		if r.op != change.Delete {
			rows = append(rows, r.values)
		}
	}
	return content{t, rows}
}

// sinkState is all that a crash of a transactional sink takes back to the last commit.
type sinkState struct {
	storages map[string]storage              // by generation, or in a log by the name of the table
	views    map[string]*contract.Generation // by the name of the table
}

func (s sinkState) clone() sinkState { return sinkState{maps.Clone(s.storages), maps.Clone(s.views)} }

// memorySink has the methods of contract.Sink. The types below add those of each kind.
type memorySink struct {
	kind sinkKind
	// intercept, if set, is called in place of each step that changes something.
	intercept func(method string, step func() error) error
	// committed, if set, is told what readers of a transactional sink see of each current table.
	committed func(at change.Position, seen content)

	mu       sync.Mutex
	epoch    uint32
	records  contract.Records
	requests contract.Records
	// The writer sees working, and the readers of a transactional sink see durable.
	working, durable sinkState
	prepared         bool
}

func newMemorySink(kind sinkKind) *memorySink {
	empty := sinkState{map[string]storage{}, map[string]*contract.Generation{}}
	return &memorySink{kind: kind, records: contract.Records{}, requests: contract.Records{}, working: empty, durable: empty.clone()}
}

func (s *memorySink) open() contract.Sink {
	if s.kind == transactionalSink {
		return withTransactions{s}
	}
	return withViews{s}
}

func (s *memorySink) step(method string, do func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.intercept == nil {
		return do()
	}
	return s.intercept(method, do)
}

func (s *memorySink) storageOf(g *contract.Generation) string {
	if s.kind == logSink {
		return g.Table.Name.Table
	}
	return g.ID
}

// change is a step that needs a generation.
func (s *memorySink) change(method string, g *contract.Generation, do func(*storage) error) error {
	return s.step(method, func() error {
		stored, ok := s.working.storages[s.storageOf(g)]
		if !ok {
			return contract.Fatalf("generation %s has been removed, and is still in use", g.ID)
		}
		if err := do(&stored); err != nil {
			return err
		}
		s.working.storages[s.storageOf(g)] = stored
		return nil
	})
}

func (s *memorySink) read(state sinkState, g *contract.Generation) content {
	return state.storages[s.storageOf(g)].current(g.Table, s.kind == logSink)
}

// shown is what readers see.
func (s *memorySink) shown() map[string]content {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.working
	if s.kind == transactionalSink {
		state = s.durable
	}
	tables := map[string]content{}
	for name, g := range state.views {
		tables[name] = s.read(state, g)
	}
	return tables
}

func (s *memorySink) Records(context.Context) (contract.Records, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.records), nil
}

func (s *memorySink) Requests(context.Context) (contract.Records, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.requests), nil
}

func (s *memorySink) Request(_ context.Context, key, value string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[key] = value
	return nil
}

func (s *memorySink) Claim(context.Context) (epoch uint32, records contract.Records, err error) {
	err = s.step("Claim", func() error {
		if s.kind == transactionalSink {
			s.working = s.durable.clone()
		}
		s.epoch++
		epoch, records = s.epoch, maps.Clone(s.records)
		return nil
	})
	return epoch, records, err
}

func (s *memorySink) Commit(_ context.Context, records contract.Records) error {
	return s.step("Commit", func() error {
		if s.kind == transactionalSink && !s.prepared {
			return contract.Fatalf("a commit was not prepared")
		}
		s.prepared = false
		s.durable = s.working.clone()
		for key, value := range records {
			s.records[key] = value
			if value == "" {
				delete(s.records, key)
				delete(s.requests, key)
			}
		}
		return nil
	})
}

func (s *memorySink) Create(_ context.Context, g *contract.Generation) error {
	return s.step("Create", func() error {
		if _, exists := s.working.storages[s.storageOf(g)]; !exists {
			s.working.storages[s.storageOf(g)] = storage{}
		}
		return nil
	})
}

func (s *memorySink) Evolve(_ context.Context, from, to *contract.Generation, fill map[schema.ColumnID]schema.Value) error {
	return s.change("Evolve", from, func(stored *storage) error {
		if s.storageOf(from) != s.storageOf(to) {
			return contract.Reloadf("a log cannot be renamed")
		}
		values := row{}
		maps.Copy(values, stored.fill[to.Table.ID])
		for id, v := range fill {
			values[id] = string(v)
		}
		all := map[schema.TableID]row{}
		maps.Copy(all, stored.fill)
		all[to.Table.ID] = values
		stored.fill = all
		return nil
	})
}

func (s *memorySink) Write(_ context.Context, g *contract.Generation, b *change.Batch) error {
	return s.change("Write", g, func(stored *storage) error {
		stored.written = slices.Clip(stored.written)
		for i, op := range b.Ops {
			r := storedRow{op, b.Versions[i], time.UnixMicro(b.Times[i]), rowOf(b, i), b.Unknown[i] != nil}
			isChange := op.HasRow() && op != change.Load
			repeats := func(had storedRow) bool { return had.version == r.version }
			if s.kind == transactionalSink && isChange && slices.ContainsFunc(stored.written, repeats) {
				return contract.Fatalf("change %v of %s is written twice", r.version, g.Table.Name)
			}
			stored.written = append(stored.written, r)
		}
		return nil
	})
}

func (s *memorySink) Sweep(_ context.Context, shown, hidden []*contract.Generation) error {
	return s.step("Sweep", func() error {
		if s.kind == logSink {
			return nil
		}
		maps.DeleteFunc(s.working.views, func(name string, _ *contract.Generation) bool {
			return !slices.ContainsFunc(shown, func(g *contract.Generation) bool { return g.Table.Name.Table == name })
		})
		maps.DeleteFunc(s.working.storages, func(id string, _ storage) bool {
			return !slices.ContainsFunc(slices.Concat(shown, hidden), func(g *contract.Generation) bool { return g.ID == id })
		})
		return nil
	})
}

func (s *memorySink) Scan(_ context.Context, g *contract.Generation, keys *change.Batch, emit contract.Emit) error {
	s.mu.Lock()
	current := s.read(s.working, g)
	s.mu.Unlock()
	return current.emit(keys, emit)
}

func (*memorySink) Close() {}

// withViews is a plain sink or a log. It passes contract.Sink on.
type withViews struct{ *memorySink }

func (s withViews) Show(_ context.Context, g *contract.Generation) error {
	return s.change("Show", g, func(*storage) error {
		s.working.views[g.Table.Name.Table] = g
		return nil
	})
}

func (s withViews) IsLog() bool { return s.kind == logSink }

func (s withViews) Earlier(_ context.Context, g *contract.Generation, keys *change.Batch, before change.Version, emit contract.EmitChange) error {
	s.mu.Lock()
	log := s.working.storages[s.storageOf(g)]
	s.mu.Unlock()
	log.written = slices.DeleteFunc(slices.Clone(log.written), func(r storedRow) bool { return compareVersions(r.version, before) >= 0 })
	last := map[string]storedRow{}
	for _, r := range log.ordered(g.Table, true) {
		if r.values.isAmong(keys) {
			last[r.values[keyColumn]] = r
		}
	}
	for _, r := range last {
		if err := emit(r.op, r.at, r.values.encode(g.Table)); err != nil {
			return err
		}
	}
	return nil
}

// withTransactions is a transactional sink. It passes contract.Sink on.
type withTransactions struct{ *memorySink }

func (s withTransactions) Prepare(_ context.Context, at change.Position, tables []contract.TableAtCommit) (map[schema.TableID]error, error) {
	return nil, s.step("Prepare", func() error {
		s.prepared = true
		clear(s.working.views)
		for _, t := range tables {
			g := t.Shown
			if t.Current {
				g = t.Live
			}
			if g != nil {
				s.working.views[g.Table.Name.Table] = g
			}
			if t.Current && s.committed != nil {
				s.committed(at, s.read(s.working, g))
			}
		}
		return nil
	})
}

func (s withTransactions) ReadByKey(ctx context.Context, g *contract.Generation, keys *change.Batch, emit contract.Emit) error {
	return s.Scan(ctx, g, keys, emit)
}

func (withTransactions) CommitSchedule() contract.CommitSchedule {
	return contract.CommitSchedule{AfterWrites: true}
}

var (
	_ contract.ViewSwitcher    = withViews{}
	_ contract.ChangeLog       = withViews{}
	_ contract.Transactional   = withTransactions{}
	_ contract.KeyReader       = withTransactions{}
	_ contract.CommitScheduler = withTransactions{}
)
