package batch_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/batch"
	"instep/internal/migrate/memorydb"
	"instep/internal/migrate/rebuild"
	"instep/internal/wait"
)

const (
	tableRows = 25
	script    = "CREATE t\nUPDATE t x"
)

func key(n int) rebuild.Key { return rebuild.Key(fmt.Sprintf("%06d", n)) }

// world is a table in memory, whose statement adds 1 to each row.
type world struct {
	t      *testing.T
	server *memorydb.Server
	opts   migrate.Options

	mu       sync.Mutex
	rows     map[rebuild.Key]int
	identity string
	pressure string
	overhead time.Duration         // of a chunk, which takes a millisecond more for each row
	refused  map[rebuild.Key]error // what a chunk with such a row fails with
	chunks   []int                 // the rows of each that was committed
	observe  func(migrate.Event)
}

func inWorld(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, server: memorydb.NewServer(), rows: map[rebuild.Key]int{}, refused: map[rebuild.Key]error{}}
		w.opts = migrate.Options{MaxChunkRows: 4, LockTimeout: time.Second, RetryFor: time.Minute}
		w.overhead = 80 * time.Millisecond
		for n := range tableRows {
			w.rows[key(n)] = 0
		}
		w.server.Update = w.update
		w.server.Undo = func(ctx context.Context, job *migrate.Job) error { return w.stored(job).Undo(ctx, job) }
		test(w)
	})
}

func (w *world) do(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) stored(job *migrate.Job) (state batch.State) {
	if stored := job.Run.Position.InFlight; stored != nil {
		w.must(json.Unmarshal(stored, &state))
	}
	return state
}

func (w *world) update(ctx context.Context, job *migrate.Job, transactions memorydb.Transactions) error {
	fresh := batch.State{Digest: transactions.Digest, Table: "t", Key: "id", Rows: tableRows, Identity: w.identity}
	state, err := w.stored(job).Resume(fresh)
	if err != nil {
		return err
	}
	return batch.Run(ctx, job, statement{w, transactions}, state)
}

// statement implements batch.Statement.
type statement struct {
	world        *world
	transactions memorydb.Transactions
}

func (s statement) keys(r rebuild.Range) (keys []rebuild.Key) {
	s.world.do(func() { keys = slices.Sorted(maps.Keys(s.world.rows)) })
	return slices.DeleteFunc(keys, func(k rebuild.Key) bool { return k <= r.After || r.Through != "" && k > r.Through })
}

func (s statement) Pressure(context.Context) (reason string) {
	s.world.do(func() { reason = s.world.pressure })
	return reason
}

func (s statement) LastKey(context.Context) (rebuild.Key, error) {
	return slices.Max(append(s.keys(rebuild.Range{}), "")), nil
}

func (s statement) Boundary(_ context.Context, r rebuild.Range, n int) (rebuild.Key, error) {
	if keys := s.keys(r); len(keys) >= n {
		return keys[n-1], nil
	}
	return "", nil
}

func (statement) Condition(r rebuild.Range) string { return "id > " + string(r.After) }

func (s statement) Commit(ctx context.Context, c batch.Chunk, next func(int64) batch.State) (err error) {
	w, keys := s.world, s.keys(c.Keys)
	if err := wait.Sleep(ctx, w.overhead+time.Duration(len(keys))*time.Millisecond); err != nil {
		return err
	}
	for _, k := range keys {
		w.do(func() { err = w.refused[k] })
		if err != nil {
			return err
		}
	}
	return s.transactions.Commit(func() []byte {
		w.do(func() {
			for _, k := range keys {
				w.rows[k]++
			}
			w.chunks = append(w.chunks, len(keys))
		})
		return encode(next(int64(len(keys))))
	})
}

func (s statement) Save(_ context.Context, state batch.State) error {
	return s.transactions.Commit(func() []byte { return encode(state) })
}

func encode(state batch.State) []byte {
	if state.Finished() {
		return nil
	}
	text, _ := json.Marshal(state)
	return text
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) applyWith(fault memorydb.Fault, step int, text string) (struck bool, err error) {
	ctx, cancel := context.WithTimeout(w.t.Context(), time.Hour)
	defer cancel()
	ctx, process := w.server.Start(ctx, fault, step)
	_, err = migrate.Apply(ctx, process.Open, []migrate.Source{{Name: "f", Text: text}}, w.opts, memorydb.Agreeing(w.observe))
	return process.Struck(), err
}

func (w *world) apply(text string) error {
	_, err := w.applyWith("", 0, text)
	return err
}

// start applies the script in the background, and returns after its first chunks.
func (w *world) start() <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- w.apply(script) }()
	time.Sleep(100 * time.Millisecond)
	return ended
}

func (w *world) steer(command func(context.Context, migrate.Database, string) (string, error)) string {
	w.t.Helper()
	ctx, process := w.server.Start(w.t.Context(), "", 0)
	db, err := process.Open(ctx)
	w.must(err)
	defer db.Close()
	message, err := command(ctx, db, "")
	if err != nil {
		return err.Error()
	}
	return message
}

func abort(ctx context.Context, db migrate.Database, table string) (string, error) {
	return migrate.Abort(ctx, db, table, migrate.Options{}, func(migrate.Event) {})
}

// changed counts the first rows that have been changed so often.
func (w *world) changed(times int) (n int) {
	w.do(func() {
		for n < tableRows && w.rows[key(n)] == times {
			n++
		}
	})
	return n
}

func (w *world) changedOnce() {
	w.t.Helper()
	if w.changed(1) != tableRows {
		w.t.Fatalf("the rows are %v", w.rows)
	}
}

func (w *world) says(message any, want string) {
	w.t.Helper()
	if !strings.Contains(fmt.Sprint(message), want) {
		w.t.Fatalf("got %q, and want %q in it", message, want)
	}
}

func TestEachRowOnceWhateverStrikes(t *testing.T) {
	for _, fault := range []memorydb.Fault{memorydb.Kill, memorydb.Disconnect} {
		for _, aborts := range []bool{false, true} {
			step := 0
			for struck := true; struck && !t.Failed(); {
				step++
				inWorld(t, func(w *world) {
					struck, _ = w.applyWith(fault, step, script)
					if aborts {
						w.steer(abort)
					}
					err := w.apply(script)
					if err != nil && !strings.Contains(err.Error(), "this SQL ran") {
						w.must(err)
					}
					w.changedOnce()
				})
			}
			if t.Failed() || step < 20 {
				t.Fatalf("%s at step %d, with abort %t", fault, step, aborts)
			}
		}
	}
}

func TestEndsWhileRowsAreAppended(t *testing.T) {
	inWorld(t, func(w *world) {
		ended := w.start()
		for n := tableRows; len(ended) == 0; n++ {
			w.do(func() { w.rows[key(n)] = 0 })
			time.Sleep(5 * time.Millisecond)
			if n > 500 {
				t.Fatal("it does not end")
			}
		}
		w.must(<-ended)
		w.changedOnce()
		if slices.Max(w.chunks) != w.opts.MaxChunkRows {
			t.Errorf("the chunks had %v rows", w.chunks)
		}
	})
}

func TestEmptyTable(t *testing.T) {
	inWorld(t, func(w *world) {
		clear(w.rows)
		w.must(w.apply(script))
		w.says(w.server.Executed(), "UPDATE t x")
	})
}

func TestWaitsForPauseAndPressure(t *testing.T) {
	inWorld(t, func(w *world) {
		var last migrate.Progress
		w.observe = func(e migrate.Event) { w.do(func() { last = e.Progress }) }
		standsStill := func(reason string) {
			time.Sleep(time.Second)
			before := w.changed(1)
			time.Sleep(10 * time.Minute)
			w.do(func() {
				w.says(fmt.Sprint(last.Phase, last.Rows, last.Throttled), fmt.Sprint(migrate.Batching, before, reason))
			})
			if now := w.changed(1); now != before || now == tableRows {
				t.Fatalf("%s: it went from %d rows to %d", reason, before, now)
			}
		}
		ended := w.start()
		w.steer(migrate.Pause)
		standsStill("paused by instep pause")
		w.do(func() { w.pressure = "a replica lags" })
		w.steer(migrate.Resume)
		standsStill("a replica lags")
		w.do(func() { w.pressure = "" })
		w.must(<-ended)
		w.changedOnce()
	})
}

func TestGivesWayToALockedRow(t *testing.T) {
	inWorld(t, func(w *world) {
		w.refused[key(10)] = migrate.ErrBlocked
		w.says(w.apply(script), "progress is saved")
		if n := w.changed(1); n != 10 {
			t.Fatalf("it has changed %d rows", n)
		}
		clear(w.refused)
		w.must(w.apply(script))
		w.changedOnce()
	})
}

func TestAbortSaysWhatItLeaves(t *testing.T) {
	inWorld(t, func(w *world) {
		ended := w.start()
		message := w.steer(abort)
		n := w.changed(1)
		left := fmt.Sprintf("have changed %d rows of t; the rows still to do are those where id > %s", n, key(n-1))
		w.says(message, left)
		w.says(<-ended, left)
		w.says(w.steer(abort), "from the first row")
	})
}

func TestAfterAFailure(t *testing.T) {
	fail := func(w *world, text string) {
		w.refused[key(10)] = errors.New("division by zero")
		w.says(w.apply(text), "have changed 8 rows")
		clear(w.refused)
	}
	t.Run("the same statement goes on, whatever follows it", func(t *testing.T) {
		inWorld(t, func(w *world) {
			w.must(w.apply("CREATE t"))
			fail(w, "UPDATE t x")
			w.must(w.apply("UPDATE t x\nINSERT t y"))
			w.changedOnce()
		})
	})
	t.Run("an edited one starts from the first row", func(t *testing.T) {
		inWorld(t, func(w *world) {
			fail(w, script)
			w.must(w.apply("CREATE t\nUPDATE t y"))
			if n := w.changed(2); n != 8 {
				t.Errorf("the rows are %v", w.rows)
			}
		})
	})
	t.Run("another table of that name is refused", func(t *testing.T) {
		inWorld(t, func(w *world) {
			fail(w, script)
			w.identity = "another"
			w.says(w.apply(script), "made anew")
		})
	})
}

func TestChunksAreSizedByTime(t *testing.T) {
	for overhead, want := range map[time.Duration]int{time.Millisecond: 100, time.Second: 1000} {
		inWorld(t, func(w *world) {
			w.opts.MaxChunkRows = 0
			w.overhead = overhead
			for n := range 12 * want {
				w.rows[key(n)] = 0
			}
			w.must(w.apply(script))
			if size := w.chunks[len(w.chunks)-2]; size < want/2 || size > want*11/10 {
				t.Errorf("with an overhead of %s the chunks had %v rows", overhead, w.chunks)
			}
		})
	}
}
