package sinktest

import (
	"errors"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

func hiddenUntilShown(s *subject) {
	first := s.name(notes("t"))
	for range 2 {
		s.must(s.tryCreate(first))
	}
	s.load(first, row{"1", "old"}, row{"2", "old"})
	if !contract.IsLog(s.sink) {
		s.expectNoTable(first.Table.Name)
	}
	s.show(first)
	s.shows(first, row{"1", "old"}, row{"2", "old"})

	// What sends a table to be loaded again: a type that is not wider, and another key.
	t := retyped(first.Table, 1, textType)
	t = required(t, 2, true)
	t.Key = append(t.Key[:0:0], 2)
	second := s.create(t, row{"one", "new"})
	if !contract.IsLog(s.sink) {
		s.expect(first, row{"1", "old"}, row{"2", "old"})
	}
	s.shows(second, row{"one", "new"})

	s.write(second, s.next(change.Truncate))
	if !contract.IsLog(s.sink) {
		second = s.create(t)
	}
	s.write(second, s.next(change.Insert, "two", "after"))
	s.shows(second, row{"two", "after"})
}

func anotherTableTakesTheName(s *subject) {
	first := s.create(table("t", 1, column("id", int32Type), column("a", textType), column("b", int64Type)), row{"1", "old", "5"})
	s.show(first)
	s.drop(first)

	t := table("t", 1, column("id", int64Type), column("b", textType), column("c", int32Type), column("a", textType))
	t.ID = "its successor"
	want := row{"5000000000", "b", "7", "a"}
	second := s.create(t, want)
	s.shows(second, want)
	s.sweep(second)
	s.expect(second, want)
}

// renamedTable swaps the names of two tables.
func renamedTable(s *subject) {
	rows := []row{{"1", "first"}, {"2", "second"}}
	before := []generation{s.create(notes("a"), rows[0]), s.create(notes("b"), rows[1])}
	s.show(before...)
	for _, g := range before {
		s.write(g, s.next(change.Drop))
	}
	var after []generation
	for i, g := range before {
		t := clone(g.Table)
		t.Name = before[1-i].Table.Name
		next := at(g, t)
		if err := s.tryEvolve(g, next, nil); contract.IsLog(s.sink) && errors.Is(err, contract.ErrReload) {
			next = s.create(t, rows[i])
		} else {
			s.must(err)
		}
		s.write(next, s.next(change.Insert, "3", "later"))
		after = append(after, next)
	}
	s.show(after...)
	s.sweep(after...)
	for i, g := range after {
		s.expect(g, rows[i], row{"3", "later"})
	}
}

// droppedTableIsKept drops a table that has changes since its last commit.
func droppedTableIsKept(s *subject) {
	g := s.create(notes("t"), row{"1", "first"})
	s.show(g)
	if contract.IsLog(s.sink) { // which keeps it where it is
		s.drop(g)
		s.sweep()
		_, err := s.copy.Read(s.t.Context(), g.Table.Name)
		s.must(err)
		return
	}
	s.write(g, s.next(change.Insert, "2", "last"))
	dropped := schema.Dropped{Name: g.Table.Name, At: time.Now()}
	t := clone(g.Table)
	t.Name = dropped.NewName()
	kept := at(g, t)
	kept.Dropped = &dropped
	if contract.IsTransactional(s.sink) {
		s.must(s.tryEvolve(g, kept, nil))
	}
	s.show(kept)

	s.restart()
	s.tables[t.ID] = contract.TableAtCommit{ID: "kept", Shown: kept}
	s.sweepExcept([]generation{kept}, nil)
	s.expectNoTable(g.Table.Name)
	reader := &subject{t: s.t, sink: s.open()}
	lines, err := reader.scan(kept, nil)
	s.must(err)
	s.compare("Scan", t, lines, []row{{"1", "first"}, {"2", "last"}})

	s.sweep()
	reader.expectGone(kept, "last")
}
