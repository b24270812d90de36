package sinktest

import (
	"strings"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// expectGone checks that a value cannot be read back through a generation that held it.
func (s *subject) expectGone(g generation, value string) {
	s.t.Helper()
	lines, _ := s.scan(g, nil) // an error is as good
	if text := strings.Join(lines, "\n"); strings.Contains(text, value) {
		s.t.Fatalf("after a sweep, generation %s of %s still holds:\n%s", g.ID, g.Table.Name, text)
	}
}

func sweepKeepsWhatIsNeeded(s *subject) {
	s.claim()
	s.sweep()
	s.commit(records{"a": "1"})
	gone := s.create(notes("gone"), row{"1", "a"})
	s.show(gone)
	loading := s.create(notes("loading"), row{"1", "loading"})
	old := s.create(notes("t"), row{"1", "superseded"})
	s.show(old)
	g := s.create(old.Table, row{"2", "new"})

	for range 2 {
		s.sweepExcept([]generation{old}, []generation{g, loading})
	}
	if contract.IsLog(s.sink) {
		s.expect(gone, row{"1", "a"})
	} else {
		s.expectNoTable(gone.Table.Name)
		s.expectNoTable(loading.Table.Name)
		s.expect(old, row{"1", "superseded"})
	}

	s.show(g)
	s.show(loading)
	s.sweepExcept([]generation{g, loading}, nil)
	s.write(g, s.next(change.Insert, "3", "later"))
	s.expect(g, row{"2", "new"}, row{"3", "later"})
	s.expect(loading, row{"1", "loading"})
	s.expectGone(old, "superseded")
	s.expectState(s.sink, records{"a": "1"}, nil)
}

func sweepRemovesExcludedValues(s *subject) {
	first := s.create(added(notes("t"), column("password", textType)), row{"1", "a", "secret"})
	s.show(first)
	second := s.follow(first, added(renamed(first.Table, 3, "hash"), column("pin", textType)), fills{4: "secret fill"})

	g := at(second, dropped(dropped(second.Table, 3), 4))
	g.Excluded = []schema.ColumnID{3, 4}
	s.must(s.tryEvolve(second, g, nil))
	s.show(g)
	s.sweep(g)
	s.write(g, s.next(change.Insert, "2", "b"))
	s.expect(g, row{"1", "a"}, row{"2", "b"})
	s.expectGone(first, "secret")
	s.expectGone(at(second, dropped(second.Table, 3)), "secret")
}
