package replicate_test

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"instep/internal/change"
	"instep/internal/replicate"
	"instep/internal/schema"
)

var errKilled = replicate.Fatal{Err: errors.New("killed")}

type versioned struct {
	version change.Version
	value   string // empty if the row is deleted
}

// memorySink is a mirror without transactions, as ClickHouse is. Its writer can be killed before any step.
type memorySink struct {
	mu          sync.Mutex
	epoch       uint32
	records     replicate.Records
	requests    replicate.Records
	generations map[string]map[string]versioned
	views       map[string]string // a generation's id, by the name of its table
	// stepsLeft is how many more writes succeed. It is negative if all do.
	stepsLeft int
}

func newMemorySink() *memorySink {
	return &memorySink{
		records: replicate.Records{}, requests: replicate.Records{}, generations: map[string]map[string]versioned{}, views: map[string]string{}, stepsLeft: -1,
	}
}

func (s *memorySink) step(do func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stepsLeft == 0 {
		return errKilled
	}
	s.stepsLeft--
	return do()
}

// shown is what readers see.
func (s *memorySink) shown() map[string]rows {
	tables := map[string]rows{}
	for name, id := range s.views {
		tables[name] = s.rowsOf(id)
	}
	return tables
}

func (s *memorySink) rowsOf(generation string) rows {
	s.mu.Lock()
	defer s.mu.Unlock()
	live := rows{}
	for key, row := range s.generations[generation] {
		if row.value != "" {
			live[key] = row.value
		}
	}
	return live
}

func (s *memorySink) Records(context.Context) (replicate.Records, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.records), nil
}

func (s *memorySink) Requests(context.Context) (replicate.Records, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.requests), nil
}

func (s *memorySink) Request(_ context.Context, key, value string) error {
	return s.step(func() error {
		s.requests[key] = value
		return nil
	})
}

func (s *memorySink) Claim(context.Context) (epoch uint32, records replicate.Records, err error) {
	err = s.step(func() error {
		s.epoch++
		epoch, records = s.epoch, maps.Clone(s.records)
		return nil
	})
	return epoch, records, err
}

func (s *memorySink) Commit(_ context.Context, records replicate.Records) error {
	return s.step(func() error {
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

func (s *memorySink) Create(_ context.Context, g *replicate.Generation) error {
	return s.step(func() error {
		s.generations[g.ID] = map[string]versioned{}
		return nil
	})
}

// withRows is a step that needs a generation.
func (s *memorySink) withRows(g *replicate.Generation, do func(map[string]versioned)) error {
	return s.step(func() error {
		if s.generations[g.ID] == nil {
			return replicate.Fatalf("generation %s has been removed, and is still in use", g.ID)
		}
		do(s.generations[g.ID])
		return nil
	})
}

func (s *memorySink) Evolve(_ context.Context, from, _ *replicate.Generation, _ map[schema.ColumnID]schema.Value) error {
	return s.withRows(from, func(map[string]versioned) {})
}

func (s *memorySink) Write(_ context.Context, g *replicate.Generation, b *change.Batch) error {
	return s.withRows(g, func(stored map[string]versioned) {
		for row, op := range b.Ops {
			if !op.HasRow() {
				continue
			}
			key, version := string(b.Columns[0].At(row)), b.Versions[row]
			had := stored[key].version
			if cmp.Or(cmp.Compare(version.Order, had.Order), cmp.Compare(version.Ordinal, had.Ordinal)) >= 0 {
				stored[key] = versioned{version, string(b.Columns[1].At(row))}
			}
		}
	})
}

func (s *memorySink) Show(_ context.Context, g *replicate.Generation) error {
	return s.withRows(g, func(map[string]versioned) { s.views[g.Table.Name.Table] = g.ID })
}

func (s *memorySink) Sweep(_ context.Context, shown, hidden []*replicate.Generation) error {
	return s.step(func() error {
		maps.DeleteFunc(s.views, func(name, _ string) bool {
			return !slices.ContainsFunc(shown, func(g *replicate.Generation) bool { return g.Table.Name.Table == name })
		})
		maps.DeleteFunc(s.generations, func(id string, _ map[string]versioned) bool {
			return !slices.ContainsFunc(slices.Concat(shown, hidden), func(g *replicate.Generation) bool { return g.ID == id })
		})
		return nil
	})
}

func (s *memorySink) Scan(ctx context.Context, g *replicate.Generation, keys *change.Batch, emit replicate.Emit) error {
	live := memorySnapshot(s.rowsOf(g.ID))
	if keys != nil {
		return live.Lookup(ctx, keys, emit)
	}
	for key := range live {
		if err := live.Scan(ctx, replicate.Chunk(key), emit); err != nil {
			return err
		}
	}
	return nil
}

func (*memorySink) Close() {}
