package sink_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/clickhouse/sink"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// testCopy is a copy in a database of its own.
type testCopy struct {
	config sink.Config
	t      *testing.T
	order  uint64
}

var databases atomic.Int64

func newCopy(t *testing.T, log bool) *testCopy {
	c := &testCopy{t: t, config: sink.Config{Owner: "shop/analytics", Log: log}}
	c.connectTo(server.URL(fmt.Sprint("copy_", databases.Add(1))))
	return c
}

func (c *testCopy) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *testCopy) connectTo(url string) {
	c.t.Helper()
	var err error
	c.config.Address, err = clickhouse.ParseAddress(url)
	c.must(err)
}

// Open implements sinktest.Copy.
func (c *testCopy) Open(ctx context.Context) (contract.Sink, error) {
	s, err := sink.Open(ctx, c.config)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (c *testCopy) writer() contract.ViewSwitcher {
	c.t.Helper()
	s, err := sink.Open(c.t.Context(), c.config)
	c.must(err)
	c.t.Cleanup(s.Close)
	_, _, err = s.Claim(c.t.Context())
	c.must(err)
	return s
}

// query runs a statement in which $db stands for the copy's database.
func (c *testCopy) query(sql string) string {
	c.t.Helper()
	out, err := server.Query(c.t.Context(), strings.ReplaceAll(sql, "$db", c.config.Address.Database))
	c.must(err)
	return strings.TrimSpace(out)
}

func (c *testCopy) expect(sql, want string) {
	c.t.Helper()
	if got := c.query(sql); got != want {
		c.t.Errorf("%s gives %q, want %q", sql, got, want)
	}
}

func (c *testCopy) expectFault(err error, words ...string) {
	c.t.Helper()
	if _, ok := errors.AsType[contract.Fault](err); !ok {
		c.t.Fatalf("got %v, want a Fault", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			c.t.Errorf("the error does not say %q: %v", word, err)
		}
	}
}

var (
	int32Type = schema.Type{Kind: schema.Int, Size: 32}
	int64Type = schema.Type{Kind: schema.Int, Size: 64}
)

// orders is a generation of a table with the key id, and the columns a, b and so on.
func orders(types ...schema.Type) *contract.Generation {
	t := &schema.Table{ID: "1", Name: schema.Name{Schema: "public", Table: "orders"}, Key: []schema.ColumnID{1}, LastID: 1,
		Columns: []schema.Column{{ID: 1, Name: "id", Type: int32Type, NotNull: true}}}
	for i, columnType := range types {
		t.LastID++
		t.Columns = append(t.Columns, schema.Column{ID: t.LastID, Name: string(rune('a' + i)), Type: columnType})
	}
	return &contract.Generation{ID: "1_1", Born: t.Name, Table: t}
}

// shown creates and shows a generation, as the copy's new writer.
func (c *testCopy) shown(g *contract.Generation) contract.ViewSwitcher {
	c.t.Helper()
	s := c.writer()
	c.must(s.Create(c.t.Context(), g))
	c.must(s.Show(c.t.Context(), g))
	return s
}

func number(t schema.Type, n int64) schema.Value {
	encoded := binary.LittleEndian.AppendUint64(nil, uint64(n))[:t.Element().Width()]
	if t.Array {
		return schema.AppendElement(nil, encoded)
	}
	return encoded
}

// batch holds rows of numbers. Those that a row lacks at its end are NULL.
func (c *testCopy) batch(g *contract.Generation, op change.Op, rows ...[]int64) *change.Batch {
	b := change.NewBatch(g.Table)
	for _, row := range rows {
		values := make([]schema.Value, len(g.Table.Columns))
		for i, n := range row {
			values[i] = number(g.Table.Columns[i].Type, n)
		}
		c.order++
		b.Add(op, change.Version{Order: c.order}, time.Now(), values)
	}
	return b
}

func (c *testCopy) write(s contract.Sink, g *contract.Generation, op change.Op, rows ...[]int64) {
	c.t.Helper()
	c.must(s.Write(c.t.Context(), g, c.batch(g, op, rows...)))
}
