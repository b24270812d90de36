package e2e

import (
	"strings"
	"testing"
)

// TestBatchKilledAtEveryStep kills one batched UPDATE over and over, each time a step later, beside writers.
// The steps are the statement of a chunk and the commit with its cursor.
func TestBatchKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	const setup = `CREATE TABLE t (id INT PRIMARY KEY, n INT, pad TEXT);
		INSERT INTO t WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600) SELECT i, i, REPEAT('x', 7000) FROM n;
		ANALYZE TABLE t`
	const update = "-- instep: batch\nUPDATE t SET n = n + 1"
	isStep := func(query string) (string, bool) {
		return query, strings.HasPrefix(query, "UPDATE t SET") || strings.Contains(query, "UPDATE instep.apply_runs SET")
	}
	underVariants(t, "kill", variantsFor(0), func(t *testing.T, w *world) {
		must(t, w.both(setup))
		must(t, w.startWriters("UPDATE t SET n = n + 7 WHERE id = {i:600}"))
		for n := 1; n <= 7; n++ {
			_, step := strikeAt(t, w, update, n, sigkill, isStep)
			if step == "" {
				t.Fatalf("the statement had no step %d", n)
			}
		}
		applyAgain(t, w, update)
		must(t, w.stopWriters())
		must(t, w.sameAsNative(update))
	})
}
