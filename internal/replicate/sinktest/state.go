package sinktest

import (
	"maps"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"instep/internal/change"
	"instep/internal/replicate/contract"
)

type records = contract.Records

func (s *subject) same(what string, got, want records) {
	s.t.Helper()
	if !maps.Equal(got, want) {
		s.t.Fatalf("%s are %.200q, want %.200q", what, got, want)
	}
}

func (s *subject) expectState(sink contract.Sink, wantRecords, wantRequests records) {
	s.t.Helper()
	got, err := sink.Records(s.t.Context())
	s.must(err)
	s.same("the records", got, wantRecords)
	got, err = sink.Requests(s.t.Context())
	s.must(err)
	s.same("the requests", got, wantRequests)
}

func readingChangesNothing(s *subject) {
	reader := s.open()
	s.expectState(reader, nil, nil)
	s.same("the records of a new copy", s.claim(), nil)
	s.commit(records{"a": "1"})
	s.expectState(reader, records{"a": "1"}, nil)
	s.expectState(s.open(), records{"a": "1"}, nil)

	s.commit(records{"a": "2"})
	s.shows(s.create(notes("t")))
	s.expectState(reader, records{"a": "2"}, nil)
}

func recordsAreKept(s *subject) {
	s.claim()
	want := records{"kept": "1", "changed": "1", "removed": "1", `it's "odd" \ ? $1 {x:String} é`: `'\` + "\n\t`é", "large": strings.Repeat("x", 1<<20)}
	s.commit(maps.Clone(want))
	s.commit(records{})
	s.commit(records{"changed": "2", "removed": "", "never there": ""})
	want["changed"] = "2"
	delete(want, "removed")
	s.expectState(s.sink, want, nil)
	s.same("the records after a restart", s.restart(), want)

	s.commit(records{"removed": "back", "kept": ""})
	want["removed"] = "back"
	delete(want, "kept")
	s.same("the records after a second restart", s.restart(), want)
}

func commitsAreAtomic(s *subject) {
	const keys, rounds = 200, 10
	s.claim()
	reader := s.open()
	var writer errgroup.Group
	defer func() { s.must(writer.Wait()) }()
	done := make(chan struct{})
	writer.Go(func() error {
		defer close(done)
		for round := range rounds {
			all := records{}
			for key := range keys {
				all["key "+strconv.Itoa(key)] = strconv.Itoa(round)
			}
			if sink, ok := s.sink.(contract.Transactional); ok {
				if _, err := sink.Prepare(s.t.Context(), s.position(), nil); err != nil {
					return err
				}
			}
			if err := s.sink.Commit(s.t.Context(), all); err != nil {
				return err
			}
		}
		return nil
	})
	for {
		got, err := reader.Records(s.t.Context())
		s.must(err)
		for key, value := range got {
			if len(got) != keys || value != got["key 0"] {
				s.t.Fatalf("part of a commit shows: %d records, %s from commit %s and key 0 from %s", len(got), key, value, got["key 0"])
			}
		}
		select {
		case <-done:
			return
		default:
		}
	}
}

func claimsRise(s *subject) {
	s.claim()
	s.claim()
	s.restart()
	s.commit(records{"a": "1"})
	s.restart()
	s.same("the records after claims that committed nothing", s.restart(), records{"a": "1"})
}

func earlierWriterIsShutOut(s *subject) {
	ctx := s.t.Context()
	old := s.create(notes("t"), row{"1", "a"})
	s.show(old)
	s.commit(records{"changed": "1", "removed": "1", "gone": "1"})
	s.must(s.sink.Request(ctx, "request", "1"))
	earlier := s.sink

	s.restart()
	s.commit(records{"gone": ""})
	g := s.evolve(old, added(old.Table, column("more", textType)), fills{3: "fill"})
	s.write(g, s.next(change.Insert, "2", "b", "c"))
	s.show(g)
	other := s.create(notes("other"), row{"1", "other"})
	s.show(other)

	// It may be told that these failed, or not.
	if sink, ok := earlier.(contract.Transactional); ok {
		_, _ = sink.Prepare(ctx, s.position(), nil)
	}
	_ = earlier.Commit(ctx, records{"changed": "2", "added": "2", "gone": "2"})
	_ = earlier.Commit(ctx, records{"removed": "", "request": ""})
	if views, ok := earlier.(contract.ViewSwitcher); ok {
		_ = views.Show(ctx, at(old, renamed(old.Table, 2, "stale")))
	}
	_ = earlier.Sweep(ctx, nil, nil)
	excluding := at(old, dropped(old.Table, 2))
	excluding.Excluded = append(excluding.Excluded, 2)
	_ = earlier.Sweep(ctx, []generation{excluding}, nil)

	want := records{"changed": "1", "removed": "1"}
	s.expectState(s.sink, want, records{"request": "1"})
	s.expect(g, row{"1", "a", "fill"}, row{"2", "b", "c"})
	s.expect(other, row{"1", "other"})
	s.same("the records after a restart", s.restart(), want)
}

func requestsWaitForTheWriter(s *subject) {
	asker := s.open()
	s.must(asker.Request(s.t.Context(), "first", "before any writer"))
	s.same("the records", s.claim(), nil)
	s.must(asker.Request(s.t.Context(), "second", "2"))
	s.must(asker.Request(s.t.Context(), "second", "2"))
	s.expectState(s.sink, nil, records{"first": "before any writer", "second": "2"})

	s.commit(records{"first": "", "done": "1"})
	s.expectState(asker, records{"done": "1"}, records{"second": "2"})
	s.restart()
	s.expectState(s.sink, records{"done": "1"}, records{"second": "2"})
	s.commit(records{"second": ""})
	s.expectState(asker, records{"done": "1"}, nil)
}
