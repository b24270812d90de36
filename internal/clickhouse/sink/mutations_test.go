package sink_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"instep/internal/change"
)

func storageOf(log bool) string {
	if log {
		return "orders_instep_changes"
	}
	return "orders_instep_1_1"
}

func TestPendingMutationIsWaitedFor(t *testing.T) {
	inBothModes(t, func(t *testing.T, log bool) {
		c, table := newCopy(t, log), storageOf(log)
		var polls atomic.Int64
		c.config.Trace = func(sql string) {
			if strings.Contains(sql, "system.mutations") && strings.Contains(sql, table) {
				polls.Add(1)
			}
		}
		first := orders(int32Type)
		second := orders(int64Type)
		third := orders(int64Type, int32Type)
		s := c.shown(first)
		c.write(s, first, change.Insert, []int64{1, 2})
		c.query("SYSTEM STOP MERGES $db." + table)
		c.must(s.Evolve(t.Context(), first, second, nil))
		c.write(s, second, change.Insert, []int64{2, 1 << 40})

		done := make(chan error, 1)
		polls.Store(0)
		go func() { done <- s.Evolve(t.Context(), second, third, nil) }()
		for polls.Load() < 3 {
			select {
			case err := <-done:
				t.Fatalf("Evolve returned %v while a mutation was pending", err)
			case <-time.After(5 * time.Millisecond):
			}
		}
		c.expect("SELECT count() FROM system.columns WHERE database = '$db' AND table = '"+table+"' AND name = 'b'", "0")
		c.query("SYSTEM START MERGES $db." + table)
		c.must(<-done)
		c.must(s.Show(t.Context(), third))
		c.expect("SELECT id, a, b FROM $db.orders ORDER BY id", "1\t2\t\\N\n2\t1099511627776\t\\N")
	})
}

func TestFailingMutationIsNamed(t *testing.T) {
	inBothModes(t, func(t *testing.T, log bool) {
		c := newCopy(t, log)
		table := storageOf(log)
		from := orders(int32Type)
		to := orders(int64Type)
		s := c.shown(from)
		c.write(s, from, change.Insert, []int64{1, 2})
		c.query("ALTER TABLE $db." + table + " UPDATE a = throwIf(id = 1, 'planted') WHERE 1")
		c.expectFault(s.Evolve(t.Context(), from, to, nil), table, "mutation_", "planted", "KILL MUTATION")
		c.query("KILL MUTATION WHERE database = '$db'")
		c.must(s.Evolve(t.Context(), from, to, nil))
	})
}
