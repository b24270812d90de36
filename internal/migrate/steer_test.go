package migrate_test

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"instep/internal/migrate"
	"instep/internal/migrate/memorydb"
)

// startHeld starts an apply with a hold, and lets it come to rest.
func (w *world) startHeld(statements ...string) <-chan error {
	w.opts.Hold = true
	outcome := make(chan error, 1)
	go func() { outcome <- w.apply(statements...) }()
	time.Sleep(time.Minute)
	return outcome
}

// steer gives a command from another process, and lets the apply come to rest.
func (w *world) steer(command func(context.Context, migrate.Database, string) (string, error)) {
	w.t.Helper()
	db := w.connect()
	defer db.Close()
	_, err := command(w.t.Context(), db, "")
	w.must(err)
	time.Sleep(time.Minute)
}

func TestEachCutoverReleasesOneTable(t *testing.T) {
	inWorld(t, func(w *world) {
		outcome := w.startHeld("CREATE a", "ALTER a x", "ALTER a y")
		w.executed("CREATE a")
		w.steer(migrate.Cutover)
		w.executed("CREATE a", "ALTER a x")
		w.steer(migrate.Pause)
		w.steer(migrate.Cutover)
		w.executed("CREATE a", "ALTER a x")
		w.steer(migrate.Resume)
		w.must(<-outcome)
		w.ended("CREATE a", "ALTER a x", "ALTER a y")
	})
}

func TestHoldOutlivesItsProcess(t *testing.T) {
	inWorld(t, func(w *world) {
		outcome := w.startHeld("CREATE a", "ALTER a x")
		w.server.SetDown(true)
		w.fails(<-outcome, "progress is saved")
		w.server.SetDown(false)

		w.opts.Hold = false
		resumed := make(chan error, 1)
		go func() { resumed <- w.apply("CREATE a", "ALTER a x") }()
		time.Sleep(time.Minute)
		w.executed("CREATE a")
		w.steer(migrate.Cutover)
		w.must(<-resumed)
		w.ended("CREATE a", "ALTER a x")
	})
}

func TestAbortOfLiveApply(t *testing.T) {
	inWorld(t, func(w *world) {
		w.must(w.apply("CREATE a"))
		outcome := w.startHeld("ALTER a x")
		w.fails(w.apply("ALTER a y"), migrate.ErrClaimed.Error())
		err := w.abort()
		w.must(err)
		w.fails(<-outcome, migrate.ErrAborted.Error())
		w.ended("CREATE a")
	})
}

func TestAbortAfterKillAtEveryStep(t *testing.T) {
	eachHistory(t, func(t *testing.T, _ *rand.Rand, statements []string) {
		atEveryStep(t, func(w *world, step int) bool {
			struck, _ := w.applyWith(memorydb.Kill, step, source(statements...))
			before := w.server.Executed()
			running := len(w.unfinished()) > 0
			switch err := w.abort(); {
			case !running:
				w.fails(err, "no apply is in progress")
			case len(before) == len(statements):
				w.fails(err, "too late to abort")
			default:
				w.must(err)
			}
			w.executed(before...)
			w.noShadows()
			if len(before) < len(statements) {
				w.must(w.apply(statements...))
				w.ended(statements...)
			}
			return struck
		})
	})
}
