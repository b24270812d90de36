package sinktest

import (
	"fmt"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// subject drives a sink as package replicate does, and ends the test at any error.
type subject struct {
	t    *testing.T
	copy Copy
	sink contract.Sink

	epoch       uint32 // 0 until the sink has claimed the copy
	generations int
	order       uint64 // of the last version given out

	// tables are as a transactional sink is told of them.
	tables map[schema.TableID]contract.TableAtCommit
}

type (
	generation = *contract.Generation
	fills      = map[schema.ColumnID]string
)

func (s *subject) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *subject) open() contract.Sink {
	s.t.Helper()
	sink, err := s.copy.Open(s.t.Context())
	s.must(err)
	s.t.Cleanup(sink.Close)
	return sink
}

func (s *subject) claim() contract.Records {
	s.t.Helper()
	epoch, records, err := s.sink.Claim(s.t.Context())
	s.must(err)
	if epoch <= s.epoch {
		s.t.Fatalf("epoch %d follows epoch %d", epoch, s.epoch)
	}
	s.epoch = epoch
	return records
}

// restart has another connection take the copy over. The one before stays open.
func (s *subject) restart() contract.Records {
	s.t.Helper()
	s.sink = s.open()
	return s.claim()
}

// name returns a generation that does not exist yet.
func (s *subject) name(t *schema.Table) generation {
	s.t.Helper()
	if s.epoch == 0 {
		s.claim()
	}
	s.generations++
	return &contract.Generation{ID: fmt.Sprintf("%d_%d", s.epoch, s.generations), Born: t.Name, Table: t}
}

// create begins a generation, and loads rows into it.
func (s *subject) create(t *schema.Table, rows ...row) generation {
	s.t.Helper()
	g := s.name(t)
	s.must(s.tryCreate(g))
	s.load(g, rows...)
	return g
}

func (s *subject) tryCreate(g generation) error {
	err := s.sink.Create(s.t.Context(), g)
	if err == nil {
		s.tables[g.Table.ID] = contract.TableAtCommit{ID: g.Table.ID, Shown: s.tables[g.Table.ID].Shown, Live: g}
	}
	return err
}

func (s *subject) load(g generation, rows ...row) {
	s.t.Helper()
	events := []event{s.next(change.Reload)}
	version := events[0].version
	for i, r := range rows {
		if i == 0 || len(g.Table.Key) == 0 {
			version.Ordinal++
		}
		events = append(events, event{change.Load, version, r})
	}
	s.write(g, events...)
}

// event is a row of a batch.
type event struct {
	op      change.Op
	version change.Version
	row     row
}

// next returns an event that is later than all before it.
func (s *subject) next(op change.Op, values ...string) event {
	s.order++
	return event{op, change.Version{Order: s.order, Ordinal: 3}, values}
}

func batchOf(t *schema.Table, events ...event) *change.Batch {
	b := change.NewBatch(t)
	for _, e := range events {
		b.Add(e.op, e.version, time.Unix(1_700_000_000, 0), e.row.encode(t))
	}
	return b
}

func (s *subject) write(g generation, events ...event) {
	s.t.Helper()
	s.must(s.sink.Write(s.t.Context(), g, batchOf(g.Table, events...)))
}

// at returns the generation at another version of its table.
func at(g generation, t *schema.Table) generation {
	next := *g
	next.Table = t
	return &next
}

func (s *subject) tryEvolve(from, to generation, fill fills) error {
	encoded := map[schema.ColumnID]schema.Value{}
	for id, text := range fill {
		encoded[id] = encode(to.Table.Columns[to.Table.Index(id)].Type, text)
	}
	err := s.sink.Evolve(s.t.Context(), from, to, encoded)
	t := s.tables[to.Table.ID]
	t.Live = to
	if err != nil {
		t.Live = nil
		t.Current = false
	}
	s.tables[t.ID] = t
	return err
}

func (s *subject) evolve(g generation, t *schema.Table, fill fills) generation {
	s.t.Helper()
	next := at(g, t)
	s.must(s.tryEvolve(g, next, fill))
	return next
}
