package sinktest

import (
	"errors"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// follow evolves, twice if a crash could cause that, then shows and sweeps.
func (s *subject) follow(g generation, t *schema.Table, fill fills) generation {
	s.t.Helper()
	if !contract.IsTransactional(s.sink) {
		s.evolve(g, t, fill)
	}
	g = s.evolve(g, t, fill)
	s.show(g)
	s.sweep(g)
	return g
}

func evolveColumns(s *subject) {
	g := s.create(table("t", 1, column("id", int32Type), column("a", textType), column("b", textType)), row{"1", "a", "b"})
	s.show(g)

	g = s.follow(g, added(added(g.Table, column("filled", int32Type)), column("blank", textType)), fills{4: "7", 5: null})
	s.write(g, s.next(change.Insert, "2", "a2", "b2", null, "x"))
	s.expect(g, row{"1", "a", "b", "7", null}, row{"2", "a2", "b2", null, "x"})

	g = s.follow(g, renamed(renamed(dropped(g.Table, 5), 2, "b"), 3, "a"), nil)
	s.write(g, s.next(change.Update, "2", "now b", "now a", "8"))
	s.expect(g, row{"1", "a", "b", "7"}, row{"2", "now b", "now a", "8"})

	g = s.follow(g, added(dropped(g.Table, 3), column("a", textType)), fills{6: null})
	s.expect(g, row{"1", "a", "7", null}, row{"2", "now b", "8", null})

	// These names were dropped and swept before.
	g = s.follow(g, added(dropped(g.Table, 6), column("blank", int32Type)), fills{7: "9"})
	g = s.follow(g, renamed(renamed(added(g.Table, column("a", textType)), 1, "filled"), 4, "id"), fills{8: "new"})
	s.write(g, s.next(change.Delete, "2"))
	s.expect(g, row{"1", "a", "7", "9", "new"})
}

func evolveNullability(s *subject) {
	g := s.create(required(notes("t"), 2, true), row{"1", "a"})
	g = s.follow(g, required(g.Table, 2, false), nil)
	s.write(g, s.next(change.Insert, "2", null))
	s.expect(g, row{"1", "a"}, row{"2", null})

	s.write(g, s.next(change.Update, "2", "b"))
	g = s.follow(g, required(added(required(g.Table, 2, true), column("n", int32Type)), 3, true), fills{3: "7"})
	s.write(g, s.next(change.Delete, "1"))
	s.expect(g, row{"2", "b", "7"})
}

func evolveWidening(s *subject) {
	widenings := []struct {
		from, to     schema.Type
		narrow, wide string
	}{
		{int16Type, int64Type, "-32768", "-9223372036854775808"},
		{schema.Type{Kind: schema.Uint, Size: 32}, schema.Type{Kind: schema.Uint, Size: 64}, "4294967295", "18446744073709551615"},
		{schema.Type{Kind: schema.Float, Size: 32}, schema.Type{Kind: schema.Float, Size: 64}, "0.15625", "1e300"},
		{decimal(5, 2), decimal(7, 2), "-999.99", "99999.99"},
		{decimal(9, 2), decimal(40, 10), "-9999999.99", "123456789012345678901234567890.0123456789"},
		{schema.Type{Kind: schema.Text, Size: 2}, textType, "ab", "abcdef"},
		{schema.Type{Kind: schema.Timestamp}, schema.Type{Kind: schema.Timestamp, Size: 6}, "2020-01-01 00:00:01", "2020-01-01 00:00:01.000001"},
		{arrayOf(int32Type), arrayOf(int64Type), array("-1", null), array("5000000000")},
	}
	// Each type is there twice: with stored values, and with a fill.
	t := table("t", 1, column("id", int32Type))
	narrow := row{}
	wide := row{}
	fill := fills{}
	for i, w := range widenings {
		t = added(t, column(numbered("stored", i), w.from))
		narrow = append(narrow, w.narrow)
		wide = append(wide, w.wide)
	}
	g := s.create(t, joined("1", narrow))
	for i, w := range widenings {
		t = added(t, column(numbered("filled", i), w.from))
		fill[t.LastID] = w.narrow
	}
	old := s.follow(g, t, fill)
	for i, c := range t.Columns[1:] {
		t = retyped(t, c.ID, widenings[i%len(widenings)].to)
	}
	early := s.next(change.Insert, joined("3", narrow, narrow)...)
	if contract.IsTransactional(s.sink) {
		s.write(old, early)
	}
	g = s.follow(old, t, nil)
	s.write(g, s.next(change.Insert, joined("2", wide, wide)...))
	if !contract.IsTransactional(s.sink) {
		s.write(old, early) // as in a replay
	}
	s.expect(g, joined("1", narrow, narrow), joined("2", wide, wide), joined("3", narrow, narrow))
}

func evolveKey(s *subject) {
	old := s.create(table("t", 2, column("id", int16Type), column("code", schema.Type{Kind: schema.Text, Size: 1}), column("note", textType)),
		row{"-1", "a", "kept"}, row{"-2", "a", "old"}, row{"3", "a", "old"})
	g := s.follow(old, retyped(retyped(old.Table, 1, int64Type), 2, textType), nil)
	s.write(g, s.next(change.Update, "-2", "a", "new"), s.next(change.Delete, "3", "a"), s.next(change.Insert, "5000000000", "long", "new"))
	s.expect(g, row{"-1", "a", "kept"}, row{"-2", "a", "new"}, row{"5000000000", "long", "new"})

	// Only keys of integers and text must widen in place.
	old = s.create(table("priced", 1, column("price", decimal(5, 2)), column("note", textType)), row{"1.50", "old"})
	s.show(old)
	g = at(old, retyped(old.Table, 1, decimal(20, 4)))
	if err := s.tryEvolve(old, g, nil); errors.Is(err, contract.ErrReload) {
		s.expect(old, row{"1.50", "old"})
		g = s.create(g.Table, row{"1.5", "old"})
	} else {
		s.must(err)
	}
	s.write(g, s.next(change.Update, "1.5", "new"), s.next(change.Insert, "1.5001", "new"))
	s.shows(g, row{"1.5", "new"}, row{"1.5001", "new"})
}

func evolveKeyless(s *subject) {
	g := s.create(table("keyless", 0, column("n", int32Type), column("note", textType)), row{"1", "a"}, row{"1", "b"}, row{"1", "c"})
	g = s.follow(g, retyped(added(dropped(g.Table, 2), column("more", textType)), 1, int64Type), fills{3: "fill"})
	s.write(g, s.next(change.Delete, "1", "fill"))
	s.expect(g, row{"1", "fill"}, row{"1", "fill"})
}

// evolveAgainFromOlderVersion restarts from a checkpoint that is three versions behind the sink.
func evolveAgainFromOlderVersion(s *subject) {
	first := s.create(table("t", 1, column("id", int32Type), column("n", int32Type), column("note", textType)), row{"1", "1", "a"})
	s.show(first)
	second := at(first, added(retyped(first.Table, 2, int64Type), column("more", textType)))
	third := at(first, added(dropped(second.Table, 3), column("note", int32Type)))
	fourth := at(first, renamed(renamed(third.Table, 2, "more"), 4, "n"))
	early := s.next(change.Insert, "2", "2", "b")
	middle := s.next(change.Insert, "3", "5000000000", "c", "x")
	late := s.next(change.Insert, "4", "4", "y", "44")
	evolve := func() {
		s.must(s.tryEvolve(first, second, fills{4: "fill"}))
		s.write(second, middle)
		s.must(s.tryEvolve(second, third, fills{5: "55"}))
		s.must(s.tryEvolve(third, fourth, nil))
		s.write(fourth, late)
	}
	evolve()

	s.restart()
	s.evolve(first, first.Table, nil)
	s.show(first)
	s.sweep(first)
	s.write(first, early)
	evolve()
	s.shows(fourth, row{"1", "1", "fill", "55"}, row{"2", "2", "fill", "55"}, row{"3", "5000000000", "x", "55"}, row{"4", "4", "y", "44"})
}
