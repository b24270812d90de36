package migrate_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/memorydb"
)

func TestKillAtEveryStep(t *testing.T) {
	eachHistory(t, func(t *testing.T, random *rand.Rand, statements []string) {
		atEveryStep(t, func(w *world, step int) bool {
			struck, _ := w.applyWith(memorydb.Kill, step, source(statements...))
			_, _ = w.applyWith(memorydb.Kill, 1+random.IntN(12), source(statements...))
			finished := len(w.unfinished()) == 0 && len(w.server.Executed()) > 0
			if err := w.apply(statements...); err != nil && finished {
				w.fails(err, "pass --again")
			} else {
				w.must(err)
			}
			w.ended(statements...)
			return struck
		})
	})
}

func TestDisconnectAtEveryStep(t *testing.T) {
	eachHistory(t, func(t *testing.T, _ *rand.Rand, statements []string) {
		atEveryStep(t, func(w *world, step int) bool {
			struck, err := w.applyWith(memorydb.Disconnect, step, source(statements...))
			if step <= 2 { // at the claim, before there is anything to resume
				w.fails(err, "connection was lost")
				w.ended()
				return struck
			}
			w.must(err)
			w.ended(statements...)
			return struck
		})
	})
}

func TestMendedScriptContinues(t *testing.T) {
	eachHistory(t, func(t *testing.T, random *rand.Rand, statements []string) {
		good := 1 + random.IntN(len(statements)-1)
		faulty := slices.Insert(slices.Clone(statements), good, "ALTER a badly")
		atEveryStep(t, func(w *world, step int) bool {
			struck, _ := w.applyWith(memorydb.Kill, step, source(faulty...))
			w.fails(w.apply(faulty...), "running the script again skips")
			w.executed(statements[:good]...)
			w.noShadows()
			w.must(w.apply(statements...))
			w.ended(statements...)
			return struck
		})
	})
}

func TestFailureWithoutChangeLeavesNoRun(t *testing.T) {
	inWorld(t, func(w *world) {
		w.must(w.apply("CREATE a"))
		w.fails(w.apply("ALTER a badly"), "left the table unchanged")
		w.ended("CREATE a")
	})
}

func TestPassingFaultKeepsTheWork(t *testing.T) {
	inWorld(t, func(w *world) {
		w.server.Rebuild = func(context.Context, *migrate.Job, func() error) error { return memorydb.ErrBusy }
		w.fails(w.apply("CREATE a", "ALTER a x"), "progress is saved")
		if len(w.server.Shadows()) != 1 {
			w.t.Fatal("the shadow is gone")
		}
		w.server.Rebuild = nil
		w.fails(w.apply("ALTER a y"), "another apply of a")
		w.must(w.apply("CREATE a", "ALTER a x"))
		w.ended("CREATE a", "ALTER a x")
	})
}

func TestOutage(t *testing.T) {
	for _, outage := range []time.Duration{30 * time.Second, time.Minute} {
		inWorld(t, func(w *world) {
			w.server.Rebuild = func(_ context.Context, _ *migrate.Job, swap func() error) error {
				w.server.Rebuild = nil
				w.server.SetDown(true)
				time.AfterFunc(outage, func() { w.server.SetDown(false) })
				return swap()
			}
			err := w.apply("CREATE a", "ALTER a x")
			if outage == time.Minute {
				w.fails(err, "progress is saved")
				time.Sleep(outage)
				err = w.apply("CREATE a", "ALTER a x")
			}
			w.must(err)
			w.ended("CREATE a", "ALTER a x")
		})
	}
}

func TestRepeat(t *testing.T) {
	for _, c := range []struct {
		name, script string
		between      string // what another apply does meanwhile
		refusal      string
		runsAgain    bool
	}{
		{name: "a definition that still holds", script: "ALTER a x"},
		{name: "a definition that has changed since", script: "ALTER a x", between: "ALTER a y", runsAgain: true},
		{name: "rows", script: "INSERT a row", refusal: "pass --again"},
		{name: "rows of a table that it made", script: "CREATE b\nINSERT b row"},
		{name: "a table that has gone", script: "CREATE b\nINSERT b row", between: "DROP b", runsAgain: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.must(w.apply("CREATE a"))
				w.must(w.apply(c.script))
				once := w.server.Executed()[1:]
				if c.between != "" {
					w.must(w.apply(c.between))
				}
				want := w.server.Executed()
				err := w.apply(c.script)
				if c.refusal != "" {
					w.fails(err, c.refusal)
					w.executed(want...)
					w.opts.Again = true
					err = w.apply(c.script)
				}
				w.must(err)
				if c.runsAgain || w.opts.Again {
					want = append(want, once...)
				}
				w.ended(want...)
			})
		})
	}
}

func TestGrownListSkipsItsFirstFiles(t *testing.T) {
	inWorld(t, func(w *world) {
		w.must(w.apply("CREATE a", "INSERT a 1"))
		_, err := w.applyWith("", 0, source("CREATE a", "INSERT a 1"), source("INSERT a 2"))
		w.must(err)
		w.ended("CREATE a", "INSERT a 1", "INSERT a 2")
	})
}
