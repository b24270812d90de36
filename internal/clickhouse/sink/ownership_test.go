package sink_test

import (
	"testing"

	"instep/internal/change"
	"instep/internal/schema"
)

func TestOthersTablesAreNeverReplaced(t *testing.T) {
	inBothModes(t, func(t *testing.T, log bool) {
		c := newCopy(t, log)
		ctx := t.Context()
		g := orders(int32Type)
		s := c.writer()
		untouched := func(name string, attempt func() error) {
			t.Helper()
			c.query("CREATE TABLE $db." + name + " ENGINE = Memory AS SELECT 'theirs' AS note")
			c.expectFault(attempt(), name, "instep did not make it")
			c.must(s.Sweep(ctx, nil, nil))
			c.expect("SELECT * FROM $db."+name, "theirs")
			c.query("DROP TABLE $db." + name)
		}
		create := func() error { return s.Create(ctx, g) }
		untouched("orders", create)
		untouched("orders_instep_changes", create)
		if !log {
			untouched("orders_instep_1_1", create)
		}
		c.must(create())
		untouched("orders", func() error { return s.Show(ctx, g) })
	})
}

func TestAnotherCopysTablesAreLeftAlone(t *testing.T) {
	c, g := newCopy(t, false), orders(int32Type)
	c.write(c.shown(g), g, change.Insert, []int64{1, 2})
	owner := c.config.Owner
	c.config.Owner = "shop/other"
	s := c.writer()
	c.expectFault(s.Create(t.Context(), g), "belongs to the copy "+owner)
	c.must(s.Sweep(t.Context(), nil, nil))
	c.expect("SELECT * FROM $db.orders", "1\t2")
}

func TestNamesThatCollide(t *testing.T) {
	inBothModes(t, func(t *testing.T, log bool) {
		c := newCopy(t, log)
		first := orders(int32Type)
		second := orders(int64Type)
		first.Born, second.Born = schema.Name{Schema: "sales", Table: "orders"}, schema.Name{Schema: "public", Table: "sales_orders"}
		first.Table.Name = first.Born
		second.Table.Name = second.Born
		second.Table.ID = "2"
		second.ID = "1_2"
		s := c.writer()
		c.must(s.Create(t.Context(), first))
		c.expectFault(s.Create(t.Context(), second), "in use for sales.orders")
		c.write(s, first, change.Insert, []int64{1, 2})
		c.must(s.Show(t.Context(), first))
		c.expectFault(s.Create(t.Context(), second), "in use for sales.orders")
		c.expect("SELECT id, a FROM $db.sales_orders", "1\t2")
	})
}
