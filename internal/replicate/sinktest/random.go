package sinktest

import (
	"math/rand/v2"
	"os"
	"slices"
	"strconv"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// seedVariable chooses another history than the usual one.
const seedVariable = "INSTEP_TEST_SEED"

// history is a source that changes at random, and the model of what its copy must hold.
type history struct {
	*subject
	random *rand.Rand
	live   generation
	rows   []row

	checkpoint generation
	since      []func() // what the sink has been told since the checkpoint
}

func randomHistory(s *subject, keyed bool) {
	const rounds, steps = 4, 6
	seed := uint64(1)
	if text := os.Getenv(seedVariable); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		s.must(err)
	}
	s.Logf("%s=%d", seedVariable, seed)
	t := table("t", 1, column("id", int16Type), column("a", int16Type), column("b", textType))
	if !keyed {
		t.Key = nil
	}
	h := &history{subject: s, random: rand.New(rand.NewPCG(seed, uint64(len(t.Key)))), live: s.create(t)}
	h.checkpoint = h.live
	h.publish()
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
		h.show(h.live)
		h.sweep(h.live)
		h.expect(h.live, h.rows...)
		h.checkpoint, h.since = h.live, nil
		if h.random.IntN(4) == 0 {
			h.Log("reload")
			h.live = h.create(h.live.Table, h.rows...)
			h.checkpoint = h.live
			h.publish()
		}
	}
}

func (h *history) tell(step func()) {
	step()
	h.since = append(h.since, step)
}

func (h *history) crash() {
	h.Log("crash")
	h.restart()
	h.evolve(h.checkpoint, h.checkpoint.Table, nil)
	h.show(h.checkpoint)
	h.sweep(h.checkpoint)
	for _, step := range h.since {
		step()
	}
}

// value is one of few, so that a bag has duplicates.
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
		op, fresh := change.Insert, row{"0"}
		if keyed {
			fresh[0] = strconv.Itoa(h.random.IntN(12))
		}
		for _, c := range g.Table.Columns[1:] {
			fresh = append(fresh, h.value(c.Type))
		}
		if i := slices.IndexFunc(h.rows, func(r row) bool { return r[0] == fresh[0] }); i >= 0 && h.random.IntN(3) == 0 {
			op, fresh = change.Delete, h.rows[i]
			if keyed {
				fresh = fresh[:1]
			}
			h.rows = slices.Delete(h.rows, i, i+1)
		} else if i >= 0 && keyed {
			op, h.rows[i] = change.Update, fresh
		} else {
			h.rows = append(h.rows, fresh)
		}
		events = append(events, h.next(op, slices.Clone(fresh)...))
	}
	h.Logf("%d changes", len(events))
	h.tell(func() {
		h.random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		cut := 1 + h.random.IntN(len(events)-1)
		h.write(g, events[:cut]...)
		if !contract.IsTransactional(h.sink) {
			cut-- // one is written twice
		}
		h.write(g, events[cut:]...)
	})
}

func (h *history) changeTable() {
	from, fill := h.live, fills{}
	t := from.Table
	i := h.random.IntN(len(t.Columns))
	c, name := t.Columns[i], string(rune('a'+h.random.IntN(6)))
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
	h.Logf("columns %v, fill %v", t.Columns, fill)
	h.live = at(from, t)
	h.tell(func() { h.evolve(from, t, fill) })
}

func (h *history) drop(t *schema.Table, place int) *schema.Table {
	for i := range h.rows {
		h.rows[i] = slices.Delete(h.rows[i], place, place+1)
	}
	return dropped(t, t.Columns[place].ID)
}
