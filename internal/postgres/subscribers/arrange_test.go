package subscribers

import (
	"slices"
	"testing"

	"instep/internal/postgres/subscribers/topology"
	"instep/internal/schema"
)

func TestArrange(t *testing.T) {
	orders := &table{name: schema.Name{Table: "orders"}}
	// A change is one statement on a column of orders. A statement with no column writes rows.
	type change struct {
		column string
		when   timing
	}
	for name, test := range map[string]struct {
		changes []change
		want    []timing
		signals []int
	}{
		"an addition passes the drop of another column": {
			changes: []change{{"a", afterSource}, {"b", beforeSource}},
			want:    []timing{afterSource, beforeSource},
		},
		"a column that is dropped and added again changes in the stream": {
			changes: []change{{"a", afterSource}, {"a", beforeSource}},
			want:    []timing{inStream, inStream},
			signals: []int{1},
		},
		"what may run at any time keeps its place": {
			changes: []change{{"a", anyTime}, {"b", beforeSource}, {"c", anyTime}},
			want:    []timing{beforeSource, beforeSource, afterSource},
		},
		"one rename takes the rest into the stream": {
			changes: []change{{"a", beforeSource}, {"b", inStream}, {"c", afterSource}},
			want:    []timing{inStream, inStream, inStream},
			signals: []int{2},
		},
		"rows between two statements need a signal for each": {
			changes: []change{{"a", inStream}, {}, {"b", inStream}, {"c", inStream}},
			want:    []timing{inStream, inStream, inStream},
			signals: []int{0, 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tx := newTransaction()
			tx.length = len(test.changes)
			for place, c := range test.changes {
				if c.column == "" {
					tx.writes = append(tx.writes, place)
					continue
				}
				on := map[*topology.Node]ddl{{}: {}}
				tx.items = append(tx.items, &item{place: place, timing: c.when, tables: []*table{orders}, subject: c.column, on: on})
			}
			plan, err := tx.finish(t.Context(), nil)
			if err != nil {
				t.Fatal(err)
			}
			var got []timing
			for _, it := range tx.items {
				got = append(got, it.timing)
			}
			if !slices.Equal(got, test.want) || !slices.Equal(plan.Signals, test.signals) {
				t.Errorf("got timings %v and signals %v, want %v and %v", got, plan.Signals, test.want, test.signals)
			}
		})
	}
}
