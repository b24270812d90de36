package migrate_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"instep/internal/migrate"
	"instep/internal/migrate/memorydb"
	"instep/internal/testseed"
)

// world is a database in memory, under a simulated clock.
type world struct {
	t      *testing.T
	server *memorydb.Server
	opts   migrate.Options
}

func inWorld(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(&world{t: t, server: memorydb.NewServer()}) })
}

// atEveryStep runs a test in a new world for each step, until it reports that the fault came too late to strike.
func atEveryStep(t *testing.T, test func(w *world, step int) (struck bool)) {
	t.Helper()
	step := 0
	for struck := true; struck && !t.Failed(); {
		step++
		inWorld(t, func(w *world) { struck = test(w, step) })
	}
	if t.Failed() {
		t.Fatalf("the fault was at step %d", step)
	}
	if step < 5 {
		t.Fatalf("the run had only %d steps", step-1)
	}
}

// eachHistory runs a test on some random scripts.
func eachHistory(t *testing.T, test func(t *testing.T, random *rand.Rand, statements []string)) {
	seed := testseed.Seed(t)
	for n := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, n))
		statements := randomScript(random)
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Logf("%q", statements)
			test(t, random, statements)
		})
	}
}

// randomScript returns valid statements, some of them equal. The table a is made first, and stays.
func randomScript(random *rand.Rand) []string {
	statements := []string{"CREATE a"}
	exists := map[string]bool{"a": true}
	for range 2 + random.IntN(6) {
		table := []string{"a", "b"}[random.IntN(2)]
		switch choice := random.IntN(5); {
		case !exists[table]:
			statements = append(statements, "CREATE "+table)
			exists[table] = true
		case choice == 0 && table != "a":
			statements = append(statements, "DROP "+table)
			exists[table] = false
		case choice < 3:
			statements = append(statements, fmt.Sprintf("ALTER %s x%d", table, random.IntN(2)))
		default:
			statements = append(statements, "INSERT "+table+" row")
		}
	}
	return statements
}

func source(statements ...string) migrate.Source {
	return migrate.Source{Name: "f", Text: strings.Join(statements, "\n")}
}

func (w *world) applyWith(fault memorydb.Fault, step int, sources ...migrate.Source) (struck bool, err error) {
	ctx, process := w.server.Start(w.t.Context(), fault, step)
	_, err = migrate.Apply(ctx, process.Open, sources, w.opts, memorydb.Agreeing(nil))
	return process.Struck(), err
}

func (w *world) apply(statements ...string) error {
	_, err := w.applyWith("", 0, source(statements...))
	return err
}

// connect returns a connection of another process.
func (w *world) connect() migrate.Database {
	ctx, process := w.server.Start(w.t.Context(), "", 0)
	db, err := process.Open(ctx)
	w.must(err)
	return db
}

func (w *world) unfinished() []*migrate.Run {
	db := w.connect()
	defer db.Close()
	runs, err := migrate.Runs(w.t.Context(), db)
	w.must(err)
	return runs
}

func (w *world) abort() error {
	db := w.connect()
	defer db.Close()
	_, err := migrate.Abort(w.t.Context(), db, "", w.opts, func(migrate.Event) {})
	return err
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) fails(err error, text string) {
	w.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		w.t.Fatalf("got the error %v, and want one with %q", err, text)
	}
}

func (w *world) executed(want ...string) {
	w.t.Helper()
	if got := w.server.Executed(); !slices.Equal(got, want) {
		w.t.Fatalf("the server has run %q, and not %q", got, want)
	}
}

func (w *world) noShadows() {
	w.t.Helper()
	if shadows := w.server.Shadows(); len(shadows) > 0 {
		w.t.Fatalf("the shadows of %q are left", shadows)
	}
}

// ended checks that the statements have run once each, and that nothing is left to do.
func (w *world) ended(statements ...string) {
	w.t.Helper()
	w.executed(statements...)
	w.noShadows()
	if runs := w.unfinished(); len(runs) > 0 {
		w.t.Fatalf("the journal still has %+v", *runs[0])
	}
}
