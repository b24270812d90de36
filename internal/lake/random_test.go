package lake_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/testdb"
	"instep/internal/testseed"
)

// ladder has types of which each holds the values of those before it, and what it puts after a whole number.
var ladder = []struct{ name, fraction string }{
	{"smallint", ""}, {"bigint", ""}, {"decimal(8,1)", ".0"}, {"decimal(18,1)", ".0"}, {"decimal(30,1)", ".0"}, {"decimal(30,3)", ".000"}, {"text", ".000"},
}

type modelColumn struct {
	name string
	rung int
}

// model is a table of whole numbers, whose first column is its key if it has one.
type model struct {
	*subject
	random  *rand.Rand
	keyed   bool
	columns []modelColumn
	rows    [][]string
	w       *lake.Writer // lasts over commits, until another writer's
	past    map[int64][]string
}

func TestRandomHistories(t *testing.T) {
	t.Parallel()
	seeds := uint64(3)
	if testseed.All {
		seeds = 200
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := &model{random: rand.New(rand.NewPCG(seed, 0)), keyed: seed%3 > 0, columns: []modelColumn{{"id", 0}}, past: map[int64][]string{}}
			m.subject = newSubject(t, "add id=smallint", map[bool]string{true: "key id", false: "key "}[m.keyed])
			for step := 1; step <= 60; step++ {
				m.step()
				table := m.table()
				m.past[table.Current().ID] = m.lines()
				m.same("instep", m.scan(table, table.Current()), m.lines())
				if step%20 == 0 {
					m.expect(m.lines()...)
				}
			}
			table := m.table()
			for _, s := range table.Snapshots()[1:] {
				if want, known := m.past[s.ID]; known {
					m.same("instep's past", m.scan(table, s), want)
				}
			}
			m.same("PyIceberg", m.python(testdb.IcebergScan{}), m.lines())
			if s := table.Snapshots()[len(table.Snapshots())/2]; m.past[s.ID] != nil {
				m.same("PyIceberg's past", m.python(testdb.IcebergScan{Snapshot: s.ID}), m.past[s.ID])
			}
		})
	}
}

func (m *model) line(row []string) string {
	texts := slices.Clone(row)
	for i, c := range m.columns {
		if texts[i] != null {
			texts[i] += ladder[c.rung].fraction
		}
	}
	return strings.Join(texts, "\t")
}

func (m *model) lines() (lines []string) {
	for _, row := range m.rows {
		lines = append(lines, m.line(row))
	}
	return lines
}

func (m *model) number(below int) string { return strconv.Itoa(m.random.IntN(below) - below/2) }

func (m *model) step() {
	if m.w == nil {
		m.w = m.writer()
	}
	switch n := m.random.IntN(40); {
	case n < 24:
		for range 1 + m.random.IntN(12) {
			m.write()
		}
	case n < 28:
		_, err := m.w.CompactSome(m.Context(), 1<<20)
		m.must(err)
	case n < 29:
		m.must(m.w.Compact(m.Context()))
	case n < 30:
		_, err := m.w.Sweep(m.Context(), 0, lake.Fence{}, nil)
		m.must(err)
	default:
		m.evolve(m.edit()...)
		m.w = nil
		return
	}
	m.must(m.commit(m.w))
}

func (m *model) write() {
	if len(m.rows) > 0 && m.random.IntN(3) == 0 {
		i := m.random.IntN(len(m.rows))
		m.apply(m.w, change.Delete, m.line(m.rows[i]))
		m.rows = slices.Delete(m.rows, i, i+1)
		return
	}
	row := []string{m.number(40)}
	for range m.columns[1:] {
		row = append(row, m.number(4))
		if m.random.IntN(4) == 0 {
			row[len(row)-1] = null
		}
	}
	m.apply(m.w, change.Insert, m.line(row))
	m.rows = append(slices.DeleteFunc(m.rows, func(old []string) bool { return m.keyed && old[0] == row[0] }), row)
}

// edit changes the model's columns. Names are few, so that they are used again.
func (m *model) edit() []string {
	name, i := string(rune('a'+m.random.IntN(5))), m.random.IntN(len(m.columns))
	taken := slices.IndexFunc(m.columns, func(c modelColumn) bool { return c.name == name })
	switch c := &m.columns[i]; {
	case taken > 0 && m.random.IntN(2) == 0:
		m.columns = slices.Delete(m.columns, taken, taken+1)
		for n, row := range m.rows {
			m.rows[n] = slices.Delete(row, taken, taken+1)
		}
		return []string{"drop " + name}
	case taken >= 0:
		if c.rung < len(ladder)-1 {
			c.rung++
		}
		return []string{"type " + c.name + "=" + ladder[c.rung].name}
	case m.random.IntN(4) == 0:
		defer func() { c.name = name }()
		return []string{"rename " + c.name + "=" + name}
	}
	added, fill := modelColumn{name, m.random.IntN(len(ladder))}, null
	changes := []string{"add " + name + "=" + ladder[added.rung].name}
	m.columns = append(m.columns, added)
	if m.random.IntN(3) == 0 {
		fill = m.number(100)
		changes = append(changes, "default "+name+"="+fill+ladder[added.rung].fraction)
	}
	for n := range m.rows {
		m.rows[n] = append(m.rows[n], fill)
	}
	return changes
}
