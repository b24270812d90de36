package sink_test

import (
	"regexp"
	"testing"

	"instep/internal/change"
	"instep/internal/schema"
)

func TestRowsMoveBetweenPartitions(t *testing.T) {
	for _, partition := range []string{"a", "intDiv(a, 10)", "(id % 2, a)"} {
		t.Run(partition, func(t *testing.T) {
			t.Parallel()
			c, g := newCopy(t, false), orders(int32Type, int32Type)
			g.Table.Columns[1].NotNull = partition != "a"
			c.config.PartitionBy = map[string]string{"orders": partition}
			s := c.shown(g)
			c.write(s, g, change.Insert, []int64{1, 10, 0}, []int64{2, 10, 0}, []int64{3, 10, 0}, []int64{4, 20, 0})
			c.write(s, g, change.Update, []int64{1, 20, 1}, []int64{4, 30, 1})
			c.write(s, g, change.Delete, []int64{2})
			c.write(s, g, change.Update, []int64{4, 20, 2})
			check := func() {
				t.Helper()
				c.expect("SELECT * FROM $db.orders ORDER BY id", "1\t20\t1\n3\t10\t0\n4\t20\t2")
				for filter, want := range map[string]string{
					"a = 10": "3", "a < 15": "3", "intDiv(a, 10) = 1": "3", "a = 20": "1\n4", "a = 30": "", "a IS NULL": "", "b = 0": "3", "id = 2": "",
					"a = 10 AND id = 1": "", "a = 10 SETTINGS do_not_merge_across_partitions_select_final = 1": "3",
				} {
					c.expect("SELECT * FROM (SELECT id FROM $db.orders WHERE "+filter+") ORDER BY id", want)
				}
				c.expect("SELECT count() FROM $db.orders", "3")
			}
			check()
			c.query("OPTIMIZE TABLE $db.orders_instep_1_1 FINAL")
			c.expect("SELECT uniqExact(partition) > 2 FROM system.parts WHERE database = '$db' AND table = 'orders_instep_1_1' AND active", "1")
			check()
		})
	}
}

func TestPartitionedLog(t *testing.T) {
	c, g := newCopy(t, true), orders(int32Type)
	c.config.PartitionBy = map[string]string{"public.orders": "a"}
	s := c.shown(g)
	c.write(s, g, change.Insert, []int64{1, 10}, []int64{2, 10})
	moved := c.batch(g, change.Update, []int64{1, 20})
	for range 2 {
		c.must(s.Write(t.Context(), g, moved))
	}
	c.write(s, g, change.Delete, []int64{2})
	c.expect("SELECT id, a, _instep_op FROM $db.orders ORDER BY _instep_position", "1\t10\tinsert\n2\t10\tinsert\n1\t20\tupdate\n2\t\\N\tdelete")
	c.expect("SELECT id FROM $db.orders WHERE a = 20", "1")
}

func TestWrongPartitionKeyIsNamed(t *testing.T) {
	inBothModes(t, func(t *testing.T, log bool) {
		c := newCopy(t, log)
		c.config.PartitionBy = map[string]string{"orders": "toYYYYMM(missing)"}
		c.expectFault(c.writer().Create(t.Context(), orders(int32Type)), "partition_by toYYYYMM(missing)")
	})
}

func TestLookupUsesThePrimaryIndex(t *testing.T) {
	for name, key := range map[string]schema.Type{"cast": int32Type, "as stored": int64Type} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, g := newCopy(t, false), orders(int32Type)
			g.Table.Columns[0].Type = key
			rows := make([][]int64, 5*8192)
			for i := range rows {
				rows[i] = []int64{int64(i), 7}
			}
			c.write(c.shown(g), g, change.Load, rows...)
			for _, filter := range []string{"id = 20000", "id IN (20000, 20001)", "id BETWEEN 20000 AND 20010"} {
				if plan := c.query("EXPLAIN indexes = 1 SELECT * FROM $db.orders WHERE " + filter); !regexp.MustCompile(`Granules: 1/5\b`).MatchString(plan) {
					t.Errorf("%s does not read one granule of five:\n%s", filter, plan)
				}
			}
		})
	}
}

func TestRowsAheadOfTheCommitReadRightly(t *testing.T) {
	inBothModes(t, func(t *testing.T, log bool) {
		c := newCopy(t, log)
		narrow := orders(int32Type, int32Type)
		wide := orders(int64Type, int32Type)
		narrow.Table.Columns[2].NotNull = true
		wide.Table.Columns[0].Type = int64Type
		wide.Table.Columns[1].Name = "renamed"
		const big = 1<<32 + 5
		s := c.shown(narrow)
		c.must(s.Evolve(t.Context(), narrow, wide, nil))
		c.write(s, wide, change.Insert, []int64{big, big})
		c.expect("SELECT id, a, b FROM $db.orders", "4294967301\t4294967301\t\\N")

		// After a kill, the next process shows the old version first.
		s = c.writer()
		c.must(s.Evolve(t.Context(), narrow, narrow, nil))
		c.must(s.Show(t.Context(), narrow))
		c.expect("SELECT id, a, b FROM $db.orders", "4294967301\t4294967301\t\\N")
		c.must(s.Evolve(t.Context(), narrow, wide, nil))
		c.must(s.Show(t.Context(), wide))
		c.expect("SELECT id, renamed, b FROM $db.orders", "4294967301\t4294967301\t\\N")
	})
}
