package sinktest

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

func (s *subject) position() change.Position {
	return change.Position{Order: s.order + 1, Text: strconv.FormatUint(s.order+1, 10), Time: time.Unix(1_700_000_000, 0)}
}

func (s *subject) prepare() {
	s.t.Helper()
	sink, ok := s.sink.(contract.Transactional)
	if !ok {
		return
	}
	faults, err := sink.Prepare(s.t.Context(), s.position(), slices.Collect(maps.Values(s.tables)))
	s.must(err)
	for _, fault := range faults {
		s.must(fault)
	}
}

func (s *subject) commit(r records) {
	s.t.Helper()
	s.prepare()
	s.must(s.sink.Commit(s.t.Context(), r))
	for id, t := range s.tables {
		if t.Current {
			t.Shown = t.Live
			s.tables[id] = t
		}
	}
}

// publish lets readers see all that has been written.
func (s *subject) publish() {
	s.t.Helper()
	if contract.IsTransactional(s.sink) {
		s.commit(records{})
	}
}

// drop tells the sink that a table is gone.
func (s *subject) drop(g generation) {
	s.t.Helper()
	s.write(g, s.next(change.Drop))
	delete(s.tables, g.Table.ID)
}

// show shows generations in one commit.
func (s *subject) show(all ...generation) {
	s.t.Helper()
	for _, g := range all {
		s.tables[g.Table.ID] = contract.TableAtCommit{ID: g.Table.ID, Shown: s.tables[g.Table.ID].Shown, Live: g, Current: true}
	}
	s.publish()
	if views, ok := s.sink.(contract.ViewSwitcher); ok {
		for _, g := range all {
			s.must(views.Show(s.t.Context(), g))
		}
	}
}

func (s *subject) sweep(shown ...generation) {
	s.t.Helper()
	s.sweepExcept(shown, slices.Clone(shown))
}

func (s *subject) sweepExcept(shown, hidden []generation) {
	s.t.Helper()
	maps.DeleteFunc(s.tables, func(id schema.TableID, _ contract.TableAtCommit) bool {
		return !slices.ContainsFunc(slices.Concat(shown, hidden), func(g generation) bool { return g.Table.ID == id })
	})
	s.publish()
	s.must(s.sink.Sweep(s.t.Context(), shown, hidden))
}
