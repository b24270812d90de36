package replicate_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
	"instep/internal/testseed"
)

// workload changes a pipeline's source at random. The seed decides the statements and their times.
// How they fall among the copy's steps also depends on the order of goroutines and of maps.
type workload struct {
	pipeline *pipeline
	random   *rand.Rand
	serial   int
	// toasts leaves some unchanged values out of the log.
	toasts bool
	// statement is the next one, for the tables as they are.
	statement func(*transaction)
}

func newWorkload(p *pipeline, seed uint64, history int) *workload {
	w := &workload{pipeline: p, random: rand.New(rand.NewPCG(seed, uint64(history)))}
	p.logf("history %d", history)
	p.source.lag = w.pause(300)
	p.source.latency = w.pause(60)
	return w
}

func (w *workload) pause(mostMilliseconds int) time.Duration {
	return time.Duration(w.random.IntN(mostMilliseconds)) * time.Millisecond
}

// fresh returns a name or a value that has not been used.
func (w *workload) fresh(prefix string) string {
	w.serial++
	return prefix + strconv.Itoa(w.serial)
}

func (w *workload) key() string { return string(rune('a' + w.random.IntN(8))) }

func pick[T any](w *workload, from []T) T { return from[w.random.IntN(len(from))] }

func (w *workload) do(tx *transaction, s statement, format string, args ...any) {
	w.pipeline.logf("  transaction %d: %s", tx.order, fmt.Sprintf(format, args...))
	s(tx)
}

// play commits transactions over some time, and now and then asks for a resync.
func (w *workload) play(transactions int) {
	var resyncs sync.WaitGroup
	defer resyncs.Wait()
	ctx, cancel := context.WithCancel(w.pipeline.t.Context())
	defer cancel()
	for range transactions {
		time.Sleep(w.pause(250))
		w.pipeline.source.run(together(slices.Repeat([]statement{w.statement}, 1+w.random.IntN(3))...))
		if w.random.IntN(25) == 0 {
			resyncs.Go(func() { w.requestResync(ctx) })
		}
	}
}

// requestResync leaves the request to whoever feeds the copy, now or later.
func (w *workload) requestResync(ctx context.Context) {
	c := w.pipeline.copy()
	c.Source = func(context.Context) (contract.Source, error) {
		return bystander{&sourceConnection{source: w.pipeline.source}}, nil
	}
	w.pipeline.logf("  resync")
	_ = c.Resync(ctx, "*", w.pipeline.options()) // which is interrupted, or tells of an injected fault
}

// bystander is a connection that always finds the copy being fed. It passes contract.Source on.
type bystander struct{ *sourceConnection }

func (bystander) Inspect(context.Context, *change.Position) (contract.Inspection, error) {
	return contract.Inspection{Holder: "another run"}, nil
}

// changeTables has the workload make DML and DDL on tables with and without a key.
func (w *workload) changeTables() {
	w.statement = w.anyStatement
	w.pipeline.source.run(create("keyed", "a"), create("keyless", "b"), dropKey("keyless"))
	for range 12 {
		w.pipeline.source.run(func(tx *transaction) { w.changeRow(tx, w.table(tx)) })
	}
}

func (w *workload) table(tx *transaction) memoryTable {
	return tx.tables[pick(w, slices.Sorted(maps.Keys(tx.tables)))]
}

func (w *workload) anyStatement(tx *transaction) {
	if w.random.IntN(6) > 0 {
		w.changeRow(tx, w.table(tx))
	} else {
		w.changeDefinition(tx, w.table(tx))
	}
}

func (w *workload) changeRow(tx *transaction, t memoryTable) {
	id := t.table.ID
	key, other := w.key(), w.key()
	switch n := w.random.IntN(8); {
	case len(t.table.Key) == 0 && n < 3:
		w.do(tx, func(tx *transaction) { tx.write(id, -1, row{keyColumn: key, valueColumn: "same"}, false) }, "insert %s into %s", key, id)
	case t.find(key) < 0 || n < 3:
		w.do(tx, put(id, key, w.fresh("v")), "put %s into %s", key, id)
	case n == 3:
		w.do(tx, remove(id, key), "remove %s from %s", key, id)
	case n > 5 && w.toasts:
		w.do(tx, move(id, key, key), "touch %s of %s", key, id)
	case n > 5 || t.find(other) >= 0:
		column := pick(w, t.table.Columns[1:]).ID
		w.do(tx, update(id, key, column, w.fresh("v")), "update column %d in %s of %s", column, key, id)
	case w.toasts:
		w.do(tx, move(id, key, other), "move %s of %s to %s, without its value", key, id, other)
	default:
		w.do(tx, update(id, key, keyColumn, other), "move %s of %s to %s", key, id, other)
	}
}

func (w *workload) changeDefinition(tx *transaction, t memoryTable) {
	id, name := t.table.ID, t.table.Name.Table
	next := w.fresh("n")
	last := len(t.table.Columns) - 1
	switch n := w.random.IntN(10); {
	case n == 0:
		w.do(tx, truncate(id), "truncate %s", id)
	case n == 1:
		w.do(tx, rewrite(id), "rewrite %s", id)
	case n == 2:
		w.do(tx, rename(id, next), "rename %s to %s", id, next)
	case n == 3:
		w.do(tx, together(drop(id), create(schema.TableID(next), name)), "drop %s and create %s in its place", id, next)
	case n == 4:
		w.do(tx, together(rename(id, next), create(schema.TableID(next), name)), "rename %s to %s and create a table in its place", id, next)
	case n == 5 && len(tx.tables) > 2:
		w.do(tx, drop(id), "drop %s", id)
	case n == 6:
		w.do(tx, alter(id, func(t *schema.Table) { t.Columns[last].Name = next }), "rename a column of %s to %s", id, next)
	case n == 7 && last > 1:
		w.do(tx, alter(id, func(t *schema.Table) { t.Columns = t.Columns[:last] }), "drop a column of %s", id)
	default:
		w.do(tx, addColumn(id, next, w.fresh("fill")), "add column %s to %s", next, id)
	}
}

// changeFamily has the workload make DML on three levels of tables with cascading foreign keys.
// An account has its user's key, so a cascade also changes keys.
func (w *workload) changeFamily() {
	w.statement = w.familyStatement
	w.pipeline.source.run(
		create("users", "users"),
		create("accounts", "accounts", references(keyColumn, "users", "key")),
		create("payments", "payments", references(valueColumn, "accounts", "key")),
	)
	w.pipeline.source.run(slices.Repeat([]statement{w.statement}, 20)...)
}

func (w *workload) familyStatement(tx *transaction) {
	users, accounts := tx.tables["users"], tx.tables["accounts"]
	key, other := w.key(), w.key()
	switch n := w.random.IntN(8); {
	case users.find(key) < 0:
		w.do(tx, together(put("users", key, w.fresh("v")), put("accounts", key, w.fresh("v"))), "add user %s", key)
	case n == 0:
		w.do(tx, remove("users", key), "remove user %s", key)
	case n < 4 && users.find(other) < 0:
		w.do(tx, update("users", key, keyColumn, other), "move user %s to %s", key, other)
	case n == 4 && accounts.find(key) >= 0:
		w.do(tx, remove("accounts", key), "remove account %s", key)
	case n == 5 || accounts.find(key) < 0:
		w.do(tx, put("accounts", key, w.fresh("v")), "put account %s", key)
	default:
		w.do(tx, put("payments", other, key), "put payment %s of account %s", other, key)
	}
}

// injectFaults makes about one step of the sink in forty fail, before it has had its effect or after.
func (w *workload) injectFaults() {
	random := rand.New(rand.NewPCG(w.random.Uint64(), 0))
	lost := errors.New("the connection was lost")
	faults := []error{lost, contract.ResourceError{Err: errors.New("out of memory")}, contract.Faultf("a table is broken"), contract.ErrReload}
	w.pipeline.sink.intercept = func(method string, step func() error) error {
		if random.IntN(40) > 0 {
			return step()
		}
		fault := lost
		if method == "Create" || method == "Evolve" || method == "Write" {
			fault = faults[random.IntN(len(faults))]
		}
		w.pipeline.tableFailed = w.pipeline.tableFailed || contract.ConcernsOneTable(fault)
		w.pipeline.logf("  %s fails: %v", method, fault)
		if errors.Is(fault, lost) && random.IntN(2) == 0 {
			return errors.Join(step(), lost)
		}
		return fault
	}
}

// expectConsistentCommits checks that readers of a transactional sink see each current table as the
// source had it at the position of the commit.
func (p *pipeline) expectConsistentCommits() {
	p.sink.committed = func(at change.Position, seen content) {
		had, ok := p.source.history()[at.Order-1].tables[seen.table.ID]
		if ok && had.content().String() != seen.String() {
			p.t.Errorf("the commit at %d shows %s as %v, where the source had %v", at.Order, seen.table.ID, seen, had.content())
		}
	}
}

// expectOnlyLoggedValues checks that each change in a log has the value that its transaction wrote, or says that it is unknown.
func (p *pipeline) expectOnlyLoggedValues() {
	for name, log := range p.sink.working.storages {
		for _, r := range log.written {
			if r.op != change.Insert && r.op != change.Update || r.unknown {
				continue
			}
			wrote := func(e event) bool {
				return e.after[keyColumn] == r.values[keyColumn] && e.after[valueColumn] == r.values[valueColumn]
			}
			if !slices.ContainsFunc(p.source.history()[r.version.Order].events, wrote) {
				p.fatalf("the log of %s has %v at %v, which that transaction did not write", name, r.values, r.version)
			}
		}
	}
}

// workloadKind is a kind of history, with the check of a copy that has caught up with it.
type workloadKind struct {
	name  string
	setUp func(*workload)
	check func(*pipeline)
}

var workloads = []workloadKind{
	{"tables", func(w *workload) {
		w.changeTables()
		w.pipeline.expectConsistentCommits()
	}, (*pipeline).expectSource},
	{"toast", func(w *workload) {
		w.toasts = true
		w.changeTables()
	}, func(p *pipeline) {
		p.expectSource()
		if p.sink.kind == logSink {
			p.expectOnlyLoggedValues()
		}
	}},
	{"cascades", (*workload).changeFamily, (*pipeline).expectSource},
}

func TestRandomHistoriesWithFaults(t *testing.T) {
	seed := testseed.Seed(t)
	histories := 8
	if testseed.All {
		histories = 300
	}
	for _, kind := range workloads {
		t.Run(kind.name, func(t *testing.T) {
			forEachSink(t, sinkKinds, func(t *testing.T, sink sinkKind) {
				for history := range histories {
					t.Run(strconv.Itoa(history), func(t *testing.T) {
						inMemory(t, sink, func(p *pipeline) { playWithFaults(newWorkload(p, seed, history), kind) })
					})
				}
			})
		})
	}
}

// playWithFaults plays three rounds. In each the source changes under a run, then with no run, and then the copy catches up.
func playWithFaults(w *workload, kind workloadKind) {
	p := w.pipeline
	kind.setUp(w)
	for range 3 {
		if w.random.IntN(2) == 0 {
			w.injectFaults()
		}
		p.whileRunning(func() { w.play(20) })
		p.sink.intercept = nil
		w.play(w.random.IntN(4))
		p.catchUp()
		kind.check(p)
	}
}

func TestRandomHistoryWithAKillAtEachStep(t *testing.T) {
	seed := testseed.Seed(t)
	for _, kind := range workloads {
		t.Run(kind.name, func(t *testing.T) {
			killAtEachStep(t, sinkKinds, func(p *pipeline) {
				w := newWorkload(p, seed, 0)
				kind.setUp(w)
				p.withKill(func() { p.whileRunning(func() { w.play(20) }) })
				p.catchUp()
				kind.check(p)
			})
		})
	}
}
