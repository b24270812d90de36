package replicate_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"instep/internal/replicate"
)

// pipeline is a copy in memory, under a clock that only sleeping moves.
type pipeline struct {
	*testing.T
	source    *memorySource
	sink      *memorySink
	allowDrop bool
	// killAt is how many writes a run survives in runKilled, and killed says that one has died.
	killAt int
	killed bool
}

// killAtEachStep plays a story with the first write of its killed runs failing, then the second, and so on.
func killAtEachStep(t *testing.T, story func(*pipeline)) {
	for step, killed := 0, true; killed && !t.Failed(); step++ {
		synctest.Test(t, func(t *testing.T) {
			p := &pipeline{T: t, sink: newMemorySink(), killAt: step, source: newMemorySource(
				statement{table: "1", name: "orders"}, statement{table: "1", key: "a", value: "first"},
				statement{table: "2", name: "users"}, statement{table: "2", key: "u", value: "user"},
			)}
			p.catchUp()
			story(p)
			killed = p.killed
		})
	}
}

func (p *pipeline) run() error {
	c := &replicate.Copy{
		Tables: p.source.patterns,
		Source: func(context.Context) (replicate.Source, error) { return p.source, nil },
		Sink:   func(context.Context) (replicate.Sink, error) { return p.sink, nil },
	}
	ctx, cancel := context.WithTimeout(p.Context(), time.Minute)
	defer cancel()
	return c.Run(ctx, replicate.Options{UntilCaughtUp: true, AllowDrop: p.allowDrop, Threads: 1, ChunkRows: 1, Observe: func(replicate.Event) {}})
}

func (p *pipeline) runKilled() {
	p.sink.stepsLeft = p.killAt
	p.killed = errors.Is(p.run(), errKilled) || p.killed
	p.sink.stepsLeft = -1
}

func (p *pipeline) catchUp() {
	p.Helper()
	if err := p.run(); err != nil {
		p.Fatalf("killed at step %d: %v", p.killAt, err)
	}
}

// expect compares what readers see. A table that is set aside has its old name with a dash after it.
func (p *pipeline) expect(want map[string]rows) {
	p.Helper()
	got := map[string]rows{}
	for name, rows := range p.sink.shown() {
		if old, _, dropped := strings.Cut(name, "_instep_dropped_"); dropped {
			name = old + "-"
		}
		if got[name] != nil {
			p.Fatalf("killed at step %d: %s is there twice", p.killAt, name)
		}
		got[name] = rows
	}
	if !reflect.DeepEqual(got, want) || len(p.sink.generations) != len(want) {
		p.Fatalf("killed at step %d: the copy has %d generations and shows %v, not %v", p.killAt, len(p.sink.generations), got, want)
	}
}

func TestDroppedTableIsKeptForTheRetention(t *testing.T) {
	killAtEachStep(t, func(p *pipeline) {
		p.source.run(
			statement{table: "1", key: "b", value: "last"}, statement{table: "1", drop: true},
			statement{table: "3", name: "orders"}, statement{table: "3", key: "c", value: "next"},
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
	killAtEachStep(t, func(p *pipeline) {
		p.source.patterns = replicate.Patterns{"order", "users"}
		p.runKilled()
		time.Sleep(2 * replicate.DefaultRetention)
		p.source.run(statement{table: "2", key: "v", value: "more"})
		if err := p.run(); err == nil || !strings.Contains(err.Error(), "public.orders") {
			p.Fatalf("killed at step %d: the table is not reported: %v", p.killAt, err)
		}
		p.expect(map[string]rows{"orders": {"a": "first"}, "users": {"u": "user", "v": "more"}})

		p.source.run(statement{table: "1", key: "b", value: "meanwhile"})
		p.source.patterns = nil
		p.runKilled()
		if len(p.sink.shown()["orders"]) == 0 {
			p.Fatalf("killed at step %d: readers have lost the table during its load", p.killAt)
		}
		p.catchUp()
		p.expect(map[string]rows{"orders": {"a": "first", "b": "meanwhile"}, "users": {"u": "user", "v": "more"}})

		p.source.patterns = replicate.Patterns{"users"}
		p.allowDrop = true
		p.runKilled()
		p.catchUp()
		p.expect(map[string]rows{"users": {"u": "user", "v": "more"}})
	})
}

func TestRenameWithNewPatternsIsFollowed(t *testing.T) {
	killAtEachStep(t, func(p *pipeline) {
		p.source.run(statement{table: "1", name: "purchases"}, statement{table: "2", name: "away"})
		p.source.patterns = replicate.Patterns{"purchases", "users"}
		p.runKilled()
		p.catchUp()
		p.expect(map[string]rows{"purchases": {"a": "first"}, "users-": {"u": "user"}})
	})
}

func TestFailoverNeverLeavesRowsThatTheSourceLacks(t *testing.T) {
	killAtEachStep(t, func(p *pipeline) {
		replicated := p.source.run()
		p.source.run(statement{table: "1", key: "b", value: "lost"}, statement{table: "2", name: "members"}, statement{table: "1", key: "a"})
		p.runKilled()
		p.source = p.source.replica(replicated)
		p.source.run(make([]statement, 10)...)
		if _, rewound := errors.AsType[replicate.Rewind](p.run()); !rewound {
			p.expect(map[string]rows{"orders": {"a": "first"}, "users": {"u": "user"}})
		}
	})
}
