package capture

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"instep/internal/migrate/rebuild"
	"instep/internal/mysql/binlog"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func addKey(key rebuild.Key) func(*changeSet) {
	return func(cs *changeSet) { cs.add(cs.keys, key) }
}

// takeNow takes what an inbox has, without waiting for the log.
func takeNow(t *testing.T, b *inbox, thorough bool) *changeSet {
	t.Helper()
	taken, err := b.take(t.Context(), binlog.Position{}, thorough)
	must(t, err)
	return taken.changes
}

func TestScanWaitsForAThoroughTake(t *testing.T) {
	b := newInbox(binlog.Position{})
	must(t, b.put(func(cs *changeSet) { cs.scan = true }))
	for i, c := range []struct{ thorough, scan bool }{{false, false}, {true, true}, {true, false}} {
		if got := takeNow(t, b, c.thorough).scan; got != c.scan {
			t.Errorf("take %d: scan is %t", i, got)
		}
	}
}

func TestFailureFreesTheReaderOfAFullInbox(t *testing.T) {
	b := newInbox(binlog.Position{})
	must(t, b.put(addKey(rebuild.Key(strings.Repeat("1", maxChangeBytes)))))
	stopped := errors.New("stopped")
	go b.fail(stopped)
	if err := b.put(addKey("2")); !errors.Is(err, stopped) {
		t.Errorf("a put into a full inbox gives %v, and should wait for the failure", err)
	}
}

func TestXAChangesCountWhenTheyCommit(t *testing.T) {
	h := &handler{inbox: newInbox(binlog.Position{}), xa: xaTransactions{prepared: map[string]*changeSet{}}}
	run := func(sql string) { must(t, h.Statement(sql, "shop", 7)) }
	for _, key := range []rebuild.Key{"1", "2"} {
		run("XA START X'0" + string(key) + "'")
		must(t, h.note(addKey(key)))
		run("XA END X'0" + string(key) + "'")
		must(t, h.Prepared(false))
	}
	if cs := takeNow(t, h.inbox, true); !cs.empty() {
		t.Errorf("prepared transactions give %+v", cs)
	}
	run("XA ROLLBACK X'01'")
	run("XA COMMIT X'02'")
	cs := takeNow(t, h.inbox, true)
	if keys := slices.Collect(maps.Keys(cs.keys)); !slices.Equal(keys, []rebuild.Key{"2"}) || cs.doubt != "" {
		t.Errorf("one rollback and one commit give %+v", cs)
	}
	run("XA COMMIT X'03'")
	if takeNow(t, h.inbox, true).doubt == "" {
		t.Error("the commit of an unknown transaction raises no doubt")
	}
}

func TestHarmlessStatements(t *testing.T) {
	paths := &writePaths{risky: map[string]bool{"orders": true, "order_view": true, "notes": false}}
	for sql, want := range map[string]bool{
		"UPDATE notes SET a = 1":                  true,
		"UPDATE notes SET a = 'orders'":           true,
		"UPDATE notes, `Orders` SET a = 1":        false,
		`UPDATE notes, "order_view" SET a = 1`:    false,
		"UPDATE unknown SET a = 1":                false,
		"UPDATE notes SET a = 1 WHERE b = '\xe9'": false,
	} {
		if got := paths.isHarmless(sql); got != want {
			t.Errorf("%q: harmless is %t", sql, got)
		}
	}
}
