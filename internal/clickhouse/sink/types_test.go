package sink_test

import (
	"errors"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

func TestDatesOutOfRange(t *testing.T) {
	inBothModes(t, func(t *testing.T, log bool) {
		date := schema.Type{Kind: schema.Date}
		dates := schema.Type{Kind: schema.Date, Array: true}
		moment := schema.Type{Kind: schema.Instant, Size: 6}
		year := func(y int) time.Time { return time.Date(y, 1, 1, 0, 0, 0, 0, time.UTC) }
		day := func(y int) int64 { return year(y).Unix() / (24 * 60 * 60) }
		c, g := newCopy(t, log), orders(date, dates, moment)
		s := c.shown(g)
		write := func(row ...int64) error { return s.Write(t.Context(), g, c.batch(g, change.Insert, []int64{9}, row)) }
		c.expectFault(write(1, day(1900)-1), "column a holds 1899-12-31", "1900 to 2299", "public.orders.a in text_columns")
		c.expectFault(write(1, 0, day(2300)), "column b holds 2300-01-01")
		c.expectFault(write(1, 0, 0, year(10000).UnixMicro()), "column c holds 10000-01-01")
		c.expect("SELECT count() FROM $db.orders", "0")

		c.write(s, g, change.Insert, []int64{1, day(1900), day(1900), year(1).UnixMicro()}, []int64{2, day(2300) - 1, day(2300) - 1, year(10000).UnixMicro() - 1})
		c.expect("SELECT a, b[1], c FROM $db.orders ORDER BY id",
			"1900-01-01\t1900-01-01\t0001-01-01 00:00:00.000000\n2299-12-31\t2299-12-31\t9999-12-31 23:59:59.999999")

		err := s.Evolve(t.Context(), g, orders(date, dates, moment, date), map[schema.ColumnID]schema.Value{5: number(date, day(9999))})
		if !errors.Is(err, contract.ErrReload) {
			t.Errorf("a fill that is out of range gives %v, want a reload", err)
		}
	})
}

func TestViewHasTheSourcesTypes(t *testing.T) {
	c, g := newCopy(t, false), orders(int32Type, int32Type, schema.Type{Kind: schema.Text, Array: true})
	g.Table.Columns[2].NotNull = true
	c.shown(g)
	c.expect("SELECT name, type FROM system.columns WHERE database = '$db' AND table = 'orders' ORDER BY position",
		"id\tInt32\na\tNullable(Int32)\nb\tInt32\nc\tArray(Nullable(String))")
}
