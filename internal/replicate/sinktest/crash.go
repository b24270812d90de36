package sinktest

import (
	"instep/internal/change"
	"instep/internal/replicate/contract"
)

func nothingShowsBeforeTheCommit(s *subject) {
	a, b := s.create(notes("a"), row{"1", "old"}), s.create(notes("b"), row{"1", "old"})
	s.show(a, b)
	s.commit(records{"position": "1"})
	first, second := s.next(change.Update, "1", "new"), s.next(change.Insert, "2", "new", "x")
	var wider generation
	transaction := func() {
		s.write(a, first)
		wider = s.evolve(b, added(b.Table, column("more", textType)), fills{3: "fill"})
		s.write(wider, second)
	}
	transaction()
	own, err := s.scan(wider, nil)
	s.must(err)
	s.compare("the writer's Scan", wider.Table, own, []row{{"1", "old", "fill"}, {"2", "new", "x"}})
	if contract.IsTransactional(s.sink) {
		s.expectRead(a, row{"1", "old"})
		s.expectRead(b, row{"1", "old"})
	}

	s.prepare()
	s.sink.Close()
	s.same("the records after a crash", s.restart(), records{"position": "1"})
	s.evolve(a, a.Table, nil)
	s.evolve(b, b.Table, nil)
	if contract.IsTransactional(s.sink) {
		s.expect(a, row{"1", "old"})
		s.expect(b, row{"1", "old"})
	}
	transaction()
	s.show(a, wider)
	s.expectRead(a, row{"1", "new"})
	s.expectRead(wider, row{"1", "old", "fill"}, row{"2", "new", "x"})
}

func backfillOutlivesACrash(s *subject) {
	g := s.create(notes("t"))
	version := s.next(change.Load).version
	loaded := func(values ...string) event { return event{change.Load, version, values} }
	s.write(g, loaded("1", "loaded"), loaded("2", "loaded"))
	s.write(g, s.next(change.Delete, "2"), s.next(change.Delete, "3"), s.next(change.Update, "4", "changed"))
	s.commit(records{"cursor": "2"})
	late := s.next(change.Insert, "5", "late")
	s.write(g, late, loaded("3", "loaded"))

	s.restart()
	s.evolve(g, g.Table, nil)
	s.write(g, loaded("3", "loaded"), loaded("4", "loaded"))
	s.write(g, late)
	s.shows(g, row{"1", "loaded"}, row{"4", "changed"}, row{"5", "late"})
}
