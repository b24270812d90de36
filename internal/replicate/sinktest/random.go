package sinktest

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
	"instep/internal/testseed"
)

// history is a source that changes at random, and the model of what its copy must hold.
type history struct {
	subject *subject
	random  *rand.Rand
	live    generation
	rows    []row

	checkpoint generation
	since      []func() // what the sink has been told since the checkpoint
}

func randomHistory(s *subject, keyed bool) {
	const rounds, steps = 4, 6
	seed := testseed.Seed(s.t)
	t := table("t", 1, column("id", int16Type), column("a", int16Type), column("b", textType))
	if !keyed {
		t.Key = nil
	}
	h := &history{subject: s, random: rand.New(rand.NewPCG(seed, uint64(len(t.Key)))), live: s.create(t)}
	h.checkpoint = h.live
	h.subject.publish()
	for range rounds {
		for range steps {
			switch n := h.random.IntN(10); {
			case n < 4:
				h.changeRows()
			case n < 9:
				h.changeTable()
			default:
				h.crash()
			}
		}
		h.changeRows()
		h.subject.show(h.live)
		h.subject.sweep(h.live)
		h.subject.expect(h.live, h.rows...)
		h.checkpoint = h.live
		h.since = nil
		if h.random.IntN(4) == 0 {
			h.subject.t.Log("reload")
			h.live = h.subject.create(h.live.Table, h.rows...)
			h.checkpoint = h.live
			h.subject.publish()
		}
	}
}

func (h *history) tell(step func()) {
	step()
	h.since = append(h.since, step)
}

func (h *history) crash() {
	h.subject.t.Log("crash")
	h.subject.restart()
	h.subject.evolve(h.checkpoint, h.checkpoint.Table, nil)
	h.subject.show(h.checkpoint)
	h.subject.sweep(h.checkpoint)
	for _, step := range h.since {
		step()
	}
}

// value is one of few, so that a keyless table has duplicates.
func (h *history) value(t schema.Type) string {
	switch n := h.random.IntN(4); {
	case n == 0:
		return null
	case t.Kind == schema.Text:
		return []string{"", "x", "y"}[n-1]
	default:
		return strconv.Itoa((n - 2) << (t.Size - 2))
	}
}

func (h *history) changeRows() {
	g := h.live
	keyed := len(g.Table.Key) > 0
	var events []event
	for range 2 + h.random.IntN(12) {
		op := change.Insert
		fresh := row{"0"}
		if keyed {
			fresh[0] = strconv.Itoa(h.random.IntN(12))
		}
		for _, c := range g.Table.Columns[1:] {
			fresh = append(fresh, h.value(c.Type))
		}
		if i := slices.IndexFunc(h.rows, func(r row) bool { return r[0] == fresh[0] }); i >= 0 && h.random.IntN(3) == 0 {
			op = change.Delete
			fresh = h.rows[i]
			if keyed {
				fresh = fresh[:1]
			}
			h.rows = slices.Delete(h.rows, i, i+1)
		} else if i >= 0 && keyed {
			op = change.Update
			h.rows[i] = fresh
		} else {
			h.rows = append(h.rows, fresh)
		}
		events = append(events, h.subject.next(op, slices.Clone(fresh)...))
	}
	h.subject.t.Logf("%d changes", len(events))
	h.tell(func() {
		h.random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		cut := 1 + h.random.IntN(len(events)-1)
		h.subject.write(g, events[:cut]...)
		if !contract.IsTransactional(h.subject.sink) {
			cut-- // one is written twice
		}
		h.subject.write(g, events[cut:]...)
	})
}

func (h *history) changeTable() {
	from := h.live
	fill := fills{}
	t := from.Table
	i := h.random.IntN(len(t.Columns))
	c := t.Columns[i]
	name := string(rune('a' + h.random.IntN(6)))
	namesake := slices.IndexFunc(t.Columns, func(c schema.Column) bool { return c.Name == name })
	switch n := h.random.IntN(4); {
	case n == 0 && i > 0:
		t = h.drop(t, i)
	case n == 1 && c.Type.Kind == schema.Int:
		t = retyped(t, c.ID, schema.Type{Kind: schema.Int, Size: min(64, 2*c.Type.Size)})
	case n == 2 || namesake == 0:
		t = renamed(t, c.ID, name)
		if namesake >= 0 {
			t = renamed(t, t.Columns[namesake].ID, c.Name)
		}
	default:
		if namesake > 0 {
			t = h.drop(t, namesake)
		}
		c = column(name, []schema.Type{int16Type, textType}[h.random.IntN(2)])
		t = added(t, c)
		fill[t.LastID] = h.value(c.Type)
		for i := range h.rows {
			h.rows[i] = append(h.rows[i], fill[t.LastID])
		}
	}
	h.subject.t.Logf("columns %v, fill %v", t.Columns, fill)
	h.live = at(from, t)
	h.tell(func() { h.subject.evolve(from, t, fill) })
}

func (h *history) drop(t *schema.Table, place int) *schema.Table {
	for i := range h.rows {
		h.rows[i] = slices.Delete(h.rows[i], place, place+1)
	}
	return dropped(t, t.Columns[place].ID)
}
