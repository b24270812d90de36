package sinktest

import (
	"math"
	"strconv"

	"golang.org/x/sync/errgroup"

	"instep/internal/change"
	"instep/internal/replicate/contract"
)

func highestVersionWins(s *subject) {
	g := s.create(notes("t"))
	s.shows(g)
	// Either half of a version decides, also where its top bit is set.
	versions := []change.Version{{Order: 9, Ordinal: math.MaxUint64}, {Order: 1 << 63, Ordinal: 1}, {Order: 1 << 63, Ordinal: 1 << 63}}
	histories := [][]change.Op{
		{change.Insert, change.Update, change.Update}, {change.Insert, change.Update, change.Delete}, {change.Insert, change.Delete, change.Insert},
	}
	var writes [3][]event
	var want []row
	keys := 0
	for _, ops := range histories {
		for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			for _, together := range []bool{false, true} {
				keys++
				key := strconv.Itoa(keys)
				for write, step := range order {
					e := event{ops[step], versions[step], row{key, strconv.Itoa(step)}}
					e.version.Order += uint64(keys) * 100
					if e.op == change.Delete {
						e.row = row{key}
					}
					if together {
						write = 1
					}
					writes[write] = append(writes[write], e)
				}
				if ops[2] != change.Delete {
					want = append(want, row{key, "2"})
				}
			}
		}
	}
	for _, events := range writes {
		s.write(g, events...)
	}
	s.expect(g, want...)
	if contract.IsTransactional(s.sink) {
		return // it is never sent a committed change again
	}
	s.restart()
	s.write(g, writes[1]...)
	s.write(g, writes[0]...)
	s.expect(g, want...)
}

func changesOutrankBackfill(s *subject) {
	g := s.create(notes("t"))
	version := s.next(change.Load).version
	loaded := func(values ...string) event { return event{change.Load, version, values} }
	s.write(g, s.next(change.Update, "1", "changed"), s.next(change.Delete, "2"), s.next(change.Delete, "9"))
	s.write(g, loaded("1", "loaded"), loaded("2", "loaded"), loaded("3", "loaded"), loaded("4", "loaded"))
	s.write(g, s.next(change.Update, "3", null))
	// A chunk is read again, with other bounds.
	s.write(g, loaded("3", "loaded"), loaded("4", "loaded"), loaded("5", "loaded"))
	s.shows(g, row{"1", "changed"}, row{"3", null}, row{"4", "loaded"}, row{"5", "loaded"})
}

func concurrentWrites(s *subject) {
	const writers, each = 4, 3000
	g := s.create(notes("t"))
	var group errgroup.Group
	var want []row
	for w := range writers {
		var events []event
		for i := range each {
			e := s.next(change.Insert, strconv.Itoa(i*writers+w), "by "+strconv.Itoa(w))
			events = append(events, e)
			want = append(want, e.row)
		}
		group.Go(func() error { return s.sink.Write(s.t.Context(), g, batchOf(g.Table, events...)) })
	}
	s.must(group.Wait())
	s.shows(g, want...)
}

func keylessKeepsDuplicates(s *subject) {
	duplicate := row{"1", "duplicate"}
	blank := row{null, null}
	empty := row{"0", ""}
	g := s.create(table("keyless", 0, column("n", int32Type), column("note", textType)), duplicate, duplicate, blank, blank, empty)
	s.shows(g, duplicate, duplicate, blank, blank, empty)

	inserts := []event{s.next(change.Insert, duplicate...), s.next(change.Insert, "2", "brief")}
	deletes := []event{s.next(change.Delete, blank...), s.next(change.Delete, "2", "brief")}
	for range 2 {
		s.write(g, deletes...)
		s.write(g, inserts...)
		s.expect(g, duplicate, duplicate, duplicate, blank, empty)
		if contract.IsTransactional(s.sink) {
			break
		}
	}
	s.write(g, s.next(change.Delete, duplicate...), s.next(change.Delete, duplicate...), s.next(change.Delete, empty...))
	s.expect(g, duplicate, blank)
}
