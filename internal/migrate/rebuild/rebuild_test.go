package rebuild_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/memorydb"
	"instep/internal/migrate/rebuild"
	"instep/internal/testseed"
	"instep/internal/wait"
)

// world is a table in memory under live writes, with a simulated clock.
type world struct {
	t       *testing.T
	table   *table
	server  *memorydb.Server
	opts    migrate.Options
	observe func(migrate.Event)
	quiet   context.CancelFunc // stops the writes
}

func inWorld(t *testing.T, drive driver, seed, history uint64, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, table: newTable(rand.New(rand.NewPCG(seed, history))), server: memorydb.NewServer()}
		w.opts = migrate.Options{Threads: 3, LockTimeout: time.Second, RetryFor: time.Minute}
		w.server.Rebuild = func(ctx context.Context, job *migrate.Job, swap func() error) error {
			resumed := job.Run.Position.InFlight != nil
			w.table.commit = swap
			w.table.do(w.trim)
			return drive(ctx, job, w.table, resumed)
		}
		var writing context.Context
		writing, w.quiet = context.WithCancel(t.Context())
		go func() {
			for wait.Sleep(writing, 70*time.Millisecond) == nil {
				w.table.do(w.table.write)
			}
		}()
		test(w)
	})
}

// eachDriver runs a test on some random histories, under the named drivers or else all.
func eachDriver(t *testing.T, test func(*world), names ...string) {
	seed := testseed.Seed(t)
	if names == nil {
		names = slices.Sorted(maps.Keys(drivers))
	}
	for _, name := range names {
		for history := range uint64(10) {
			t.Run(fmt.Sprint(name, "/", history), func(t *testing.T) { inWorld(t, drivers[name], seed, history, test) })
		}
	}
}

// trim removes the shadow's rows beyond the checkpoint, as an engine does when it resumes.
func (w *world) trim() {
	switch at := w.table.checkpoint; {
	case at.Copied:
	case at.Through == "":
		clear(w.table.shadow)
	default:
		w.table.shadow = w.table.shadow.in(rebuild.Range{Through: at.Through})
	}
}

// apply runs the rebuild, and kills it at a statement, counted from 1, or never for 0.
func (w *world) apply(killAt int) (killed bool, err error) {
	ctx, kill := context.WithTimeout(w.t.Context(), time.Hour)
	defer kill()
	w.table.do(func() {
		w.table.stepsLeft = killAt
		w.table.kill = kill
	})
	ctx, process := w.server.Start(ctx, "", 0)
	_, err = migrate.Apply(ctx, process.Open, []migrate.Source{{Name: "f", Text: "CREATE t\nALTER t x"}}, w.opts, memorydb.Agreeing(w.observe))
	return errors.Is(ctx.Err(), context.Canceled), err
}

func (w *world) swaps() {
	w.t.Helper()
	if _, err := w.apply(0); err != nil {
		w.t.Fatal(err)
	}
	if executed := w.server.Executed(); len(executed) != 2 {
		w.t.Fatalf("the server has run %q", executed)
	}
}

func (w *world) fails(text string) {
	w.t.Helper()
	if _, err := w.apply(0); err == nil || !strings.Contains(err.Error(), text) {
		w.t.Fatalf("got the error %v, and want one with %q", err, text)
	}
}

// at changes the table when the rebuild first enters a phase.
func (w *world) at(phase migrate.Phase, change func()) {
	var once sync.Once
	w.observe = func(e migrate.Event) {
		if e.Phase == phase {
			once.Do(func() { w.table.do(change) })
		}
	}
}

func TestUnderWrites(t *testing.T) {
	eachDriver(t, func(w *world) {
		w.table.blockers = 2
		w.swaps()
	})
}

func TestKillAtEveryStep(t *testing.T) {
	seed := testseed.Seed(t)
	for name, drive := range drivers {
		step := 0
		for killed := true; killed; {
			step++
			t.Run(fmt.Sprint(name, "/", step), func(t *testing.T) {
				inWorld(t, drive, seed, 0, func(w *world) {
					killed, _ = w.apply(step)
					time.Sleep(2 * time.Second) // the application writes on
					w.swaps()
				})
			})
		}
		if step < 20 {
			t.Errorf("a rebuild by %s had only %d steps", name, step-1)
		}
	}
}

func TestResumeKeepsTheCopy(t *testing.T) {
	eachDriver(t, func(w *world) {
		w.at(migrate.Indexing, func() { w.table.kill() })
		w.fails("progress is saved")
		before := w.table.chunks
		w.swaps()
		if w.table.chunks != before {
			w.t.Fatalf("%d chunks were copied again", w.table.chunks-before)
		}
	})
}

func TestPressureStopsTheCopy(t *testing.T) {
	eachDriver(t, func(w *world) {
		w.table.pressure = "a replica lags"
		copied := -1
		time.AfterFunc(20*time.Second, func() {
			w.table.do(func() {
				copied = w.table.chunks
				w.table.pressure = ""
			})
		})
		w.swaps()
		if copied != 0 {
			w.t.Fatalf("%d chunks were copied under pressure", copied)
		}
	})
}

func TestSwapGivesUp(t *testing.T) {
	eachDriver(t, func(w *world) {
		w.table.blockers = 1000
		w.fails("gave up after 1m0s")
		w.table.do(func() { w.table.blockers = 0 })
		w.swaps()
	})
}

func TestUnexplainedDifferenceIsAFault(t *testing.T) {
	eachDriver(t, func(w *world) {
		w.quiet()
		w.at(migrate.Indexing, w.table.writeUnseen)
		w.fails("row 1059 differs")
	})
}

func TestUntraceableWriteIsRepaired(t *testing.T) {
	for _, phase := range []migrate.Phase{migrate.Indexing, migrate.Verifying, migrate.Swapping} {
		eachDriver(t, func(w *world) {
			w.at(phase, func() {
				w.table.writeUnseen()
				w.table.doubt = "a write logged as a statement"
			})
			w.swaps()
		}, "triggers", "a log", "a log and its counter")
	}
}

func TestEndlessDoubt(t *testing.T) {
	eachDriver(t, func(w *world) {
		go func() {
			for wait.Sleep(w.t.Context(), time.Second) == nil {
				w.table.do(func() { w.table.doubt = "a write logged as a statement" })
			}
		}()
		w.fails("cannot keep up with writes that name no rows")
	}, "a log")
}

func TestCounterFindsAnUnloggedWrite(t *testing.T) {
	eachDriver(t, func(w *world) {
		w.at(migrate.Swapping, w.table.writeUnseen)
		w.swaps()
	}, "a log and its counter")
}

func TestLateSwapComparesAgain(t *testing.T) {
	eachDriver(t, func(w *world) {
		w.quiet()
		w.at(migrate.Swapping, func() {
			w.table.writeUnseen()
			w.table.blockers = 8
		})
		w.swaps()
	}, "a log")
}

func TestTrueDuplicateEndsTheRebuild(t *testing.T) {
	eachDriver(t, func(w *world) {
		w.quiet()
		w.table.live[key(1)] = w.table.live[key(keySpace-1)]
		w.fails(errDuplicate.Error())
	}, "triggers")
}
