package replicate_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/replicate"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/schema"
)

var mirrors = []sinkKind{plainSink, transactionalSink}

// rows are a table's values by key.
type rows map[string]string

// copyShop copies the two tables with which these stories begin.
func (p *pipeline) copyShop() {
	p.source.run(create("1", "orders"), put("1", "a", "first"), create("2", "users"), put("2", "u", "user"))
	p.catchUp()
}

// expect compares what readers see. A dropped table that is kept has its old name with a dash after it.
func (p *pipeline) expect(want map[string]rows) {
	p.t.Helper()
	got := map[string]rows{}
	for name, seen := range p.sink.shown() {
		if old, _, dropped := strings.Cut(name, droppedInfix); dropped {
			name = old + "-"
		}
		if got[name] != nil {
			p.fatalf("%s is there twice", name)
		}
		got[name] = rows{}
		for _, r := range seen.rows {
			got[name][r[keyColumn]] = r[valueColumn]
		}
	}
	if generations := len(p.sink.working.storages); !reflect.DeepEqual(got, want) || generations != len(want) {
		p.fatalf("the copy has %d generations and shows %v, not %v", generations, got, want)
	}
}

func TestDroppedTableIsKeptForTheRetention(t *testing.T) {
	killAtEachStep(t, mirrors, func(p *pipeline) {
		p.copyShop()
		p.source.run(
			put("1", "b", "last"), drop("1"),
			create("3", "orders"), put("3", "c", "next"),
		)
		p.runKilled()
		time.Sleep(replicate.DefaultRetention - time.Hour)
		p.catchUp()
		p.expect(map[string]rows{"orders-": {"a": "first", "b": "last"}, "orders": {"c": "next"}, "users": {"u": "user"}})

		time.Sleep(replicate.DefaultRetention + time.Hour)
		p.runKilled()
		p.catchUp()
		p.expect(map[string]rows{"orders": {"c": "next"}, "users": {"u": "user"}})
	})
}

func TestUnlistedTableStaysUntilItMayBeDropped(t *testing.T) {
	killAtEachStep(t, mirrors, func(p *pipeline) {
		p.copyShop()
		p.source.patterns = mask.Patterns{"order", "users"}
		p.runKilled()
		time.Sleep(2 * replicate.DefaultRetention)
		p.source.run(put("2", "v", "more"))
		if err := p.run(); err == nil || !strings.Contains(err.Error(), "public.orders") {
			p.fatalf("the table is not reported: %v", err)
		}
		p.expect(map[string]rows{"orders": {"a": "first"}, "users": {"u": "user", "v": "more"}})

		p.source.run(put("1", "b", "meanwhile"))
		p.source.patterns = nil
		p.runKilled()
		if len(p.sink.shown()["orders"].rows) == 0 {
			p.fatalf("readers have lost the table during its load")
		}
		p.catchUp()
		p.expect(map[string]rows{"orders": {"a": "first", "b": "meanwhile"}, "users": {"u": "user", "v": "more"}})

		p.source.patterns = mask.Patterns{"users"}
		p.allowDrop = true
		p.runKilled()
		p.catchUp()
		p.expect(map[string]rows{"users": {"u": "user", "v": "more"}})
	})
}

func TestRenameWithNewPatternsIsFollowed(t *testing.T) {
	killAtEachStep(t, mirrors, func(p *pipeline) {
		p.copyShop()
		p.source.run(rename("1", "purchases"), rename("2", "away"))
		p.source.patterns = mask.Patterns{"purchases", "users"}
		p.runKilled()
		p.catchUp()
		p.expect(map[string]rows{"purchases": {"a": "first"}, "users-": {"u": "user"}})
	})
}

func TestFailoverNeverLeavesRowsThatTheSourceLacks(t *testing.T) {
	killAtEachStep(t, mirrors, func(p *pipeline) {
		p.copyShop()
		replicated := p.source.run()
		p.source.run(put("1", "b", "lost"), rename("2", "members"), remove("1", "a"))
		p.runKilled()
		p.source = p.source.replica(replicated)
		p.source.run(slices.Repeat([]statement{heartbeat}, 10)...)
		if _, rewound := errors.AsType[contract.Rewind](p.run()); !rewound {
			p.expect(map[string]rows{"orders": {"a": "first"}, "users": {"u": "user"}})
		}
	})
}

func TestNameThatIsTakenAtOnceKeepsItsRowsUntilTheBackfill(t *testing.T) {
	killAtEachStep(t, mirrors, func(p *pipeline) {
		p.copyShop()
		p.source.run(together(put("1", "b", "last"), drop("1"), create("3", "orders"), put("3", "c", "next")))
		p.runKilled()
		if len(p.sink.shown()["orders"].rows) == 0 {
			p.fatalf("readers have lost the table")
		}
		p.catchUp()
		p.expect(map[string]rows{"orders-": {"a": "first", "b": "last"}, "orders": {"c": "next"}, "users": {"u": "user"}})
	})
}

func TestTransactionalSinkKeepsTheVeryLastStateOfATableWithASuccessor(t *testing.T) {
	killAtEachStep(t, []sinkKind{transactionalSink}, func(p *pipeline) {
		p.copyShop()
		p.source.run(together(truncate("1"), put("1", "b", "last"), drop("1"), create("3", "orders"), put("3", "c", "next")))
		p.runKilled()
		p.catchUp()
		p.expect(map[string]rows{"orders-": {"b": "last"}, "orders": {"c": "next"}, "users": {"u": "user"}})
	})
}

func TestDroppedTableKeepsValuesThatTheLogLeftOut(t *testing.T) {
	killAtEachStep(t, []sinkKind{transactionalSink}, func(p *pipeline) {
		p.copyShop()
		p.source.run(move("1", "a", "b"), put("1", "c", "new"), move("1", "c", "d"), drop("1"))
		p.runKilled()
		p.catchUp()
		p.expect(map[string]rows{"orders-": {"b": "first", "d": "new"}, "users": {"u": "user"}})
	})
}

func TestExcludedColumnNeverReachesTheSink(t *testing.T) {
	const secretColumn = valueColumn + 1
	killAtEachStep(t, sinkKinds, func(p *pipeline) {
		p.exclude = []string{"public.users.token"}
		p.source.run(create("1", "users"), put("1", "a", "first"), addColumn("1", "token", "secret"))
		p.catchUp()
		p.source.run(
			alter("1", func(t *schema.Table) { t.Columns[t.Index(secretColumn)].Name = "hash" }), put("1", "a", "second"),
			rename("1", "members"), rewrite("1"),
			together(create("2", "members_next"), addColumn("2", "hash", "")), put("2", "b", "copied"), update("2", "b", secretColumn, "secret"),
		)
		p.runKilled()
		p.catchUp()
		for name, want := range map[string]string{"members": `["key=a value=second'"]`, "members_next": `["key=b value=copied"]`} {
			if got := p.sink.shown()[name].String(); got != want {
				p.fatalf("%s is %s, not %s", name, got, want)
			}
		}
		for _, stored := range p.sink.working.storages {
			if slices.ContainsFunc(stored.written, func(r storedRow) bool { return r.values[secretColumn] != "" }) {
				p.fatalf("the sink was given %v", stored.written)
			}
		}
	})
}
