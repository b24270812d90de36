package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// chaosSeeds are those that every run of the tests takes.
const chaosSeeds = "1-3"

// TestChaos plays the histories of testdata/chaos/*.txtar, and those of some seeds. INSTEP_SOAK
// names other seeds, as in 7,100-199, and INSTEP_SOAK_FILES other files. docs/testing.md says more.
//
// A history names its source as a scenario of TestRoutes does. Its tables are called t and a number, and have
// the columns that type draft describes. WHO is run or apply, and N a number of packets that it has yet to send.
//
//	seed N                 for the values of fill and the writers
//	sql SQL, shared SQL    run it in the source and the twin, or in the subscriber too
//	fill TABLE ROWS, bloat TABLE
//	subscribe FOR [WITH]   publish, and have the subscriber subscribe
//	writers, write N       start the application; wait for so many of its commits
//	pause                  hold it until the apply has ended
//	run [FLAG...]          start one
//	apply SQL [FLAG...]    start one; again starts the same
//	holding, cutover, abort
//	applied, refused       it must succeed, or fail at a check
//	sigkill WHO N
//	cut WHO N DELAY        end its connections, of which the servers learn after the delay
//	restart source|postgres|clickhouse WHO N   SIGKILL that server, and start it
//	rival                  start a second run
//	freeze, thaw N         SIGSTOP the run and start another; SIGCONT it
//	resync TABLE, backup COPY, restore COPY
//	settle                 with the writers held, every copy soon equals the source
//	catch-up               the same, the moment that a run --until-caught-up in its place exits
//	verify                 it finds no difference, under writes
//	judge                  the subscriber and the twin equal the source, and no write is lost
func TestChaos(t *testing.T) {
	t.Parallel()
	pool := &sharedServers{} // histories restart their servers, and so take turns
	t.Cleanup(func() { pool.close() })
	seeds, files := os.Getenv("INSTEP_SOAK"), os.Getenv("INSTEP_SOAK_FILES")
	if seeds+files == "" {
		seeds, files = chaosSeeds, "testdata/chaos/*.txtar"
	}
	paths, err := filepath.Glob(files)
	must(t, err)
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) { playHistory(t, pool, path) })
	}
	for _, seed := range seedsIn(t, seeds) {
		name, text := fmt.Sprint("seed_", seed), []byte(writeHistory(seed))
		path := filepath.Join(t.TempDir(), name+".txtar")
		must(t, os.WriteFile(path, text, 0o600))
		if t.Run(name, func(t *testing.T) { playHistory(t, pool, path) }) {
			continue
		}
		path = filepath.Join("testdata", "chaos", "failed", name+".txtar")
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, text, 0o644))
		t.Errorf("seed %d has failed; to play its history again, run: make soak FILES=%s", seed, path)
		pool.close() // what it has left must not fail the next
		pool = &sharedServers{}
	}
}

func seedsIn(t *testing.T, list string) (seeds []uint64) {
	t.Helper()
	for span := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		from, to, _ := strings.Cut(span, "-")
		first, err := strconv.ParseUint(from, 10, 63)
		must(t, err)
		last, err := strconv.ParseUint(cmp.Or(to, from), 10, 63)
		must(t, err)
		for seed := first; seed <= last; seed++ {
			seeds = append(seeds, seed)
		}
	}
	return seeds
}

func playHistory(t *testing.T, pool *sharedServers, path string) {
	plan := scenarioRoutes(t, path, 0)[0]
	plan.pool = pool
	testscript.Run(t, testscript.Params{
		Files: []string{path}, Cmds: scriptCommands(chaosCommands), RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			c, err := newChaos(t.Context(), plan, env.WorkDir)
			if err != nil {
				return err
			}
			setUpScript(env, c)
			env.Defer(func() {
				c.close()
				if t.Failed() {
					t.Log(c.transcript())
				}
			})
			return nil
		},
	})
}

// transcript is what each apply and run has printed.
func (c *chaos) transcript() (text string) {
	for i, p := range c.applies {
		text += fmt.Sprintf("\napply %d, %s:\n%s", i+1, p.cmd.ProcessState, p)
	}
	for i, p := range c.runs {
		text += fmt.Sprintf("\nrun %d, %s:\n%s", i+1, p.cmd.ProcessState, p)
	}
	return text
}

func onApplication(do func(*application)) func(*chaos, []string) error {
	return func(c *chaos, _ []string) error {
		do(c.app)
		return nil
	}
}

var chaosCommands = map[string]func(*chaos, []string) error{
	"seed": func(c *chaos, args []string) (err error) {
		c.app.seed, err = strconv.ParseUint(args[0], 10, 64)
		return err
	},
	"sql":       func(c *chaos, args []string) error { return c.plainly(c.text(args[0])) },
	"shared":    func(c *chaos, args []string) error { return c.everywhere(c.text(args[0])) },
	"fill":      (*chaos).fillTable,
	"bloat":     (*chaos).bloat,
	"subscribe": (*chaos).subscribe,
	"writers":   onApplication((*application).start),
	"write":     func(c *chaos, args []string) error { return c.app.await(int64(atoi(args[0]))) },
	"pause":     onApplication((*application).pause),
	"run":       (*chaos).startRun,
	"apply":     (*chaos).startApply,
	"again":     (*chaos).again,
	"holding":   func(c *chaos, _ []string) error { return c.applying.await(regexp.MustCompile(`"phase":"holding"`)) },
	"cutover":   func(c *chaos, _ []string) error { return c.exits("0", "cutover", "a.yaml") },
	"abort":     (*chaos).abort,
	"applied":   func(c *chaos, _ []string) error { return c.finishApply(0, "") },
	"refused":   func(c *chaos, _ []string) error { return c.finishApply(1, `(?i)"error":.*(check|constraint)`) },
	"sigkill":   (*chaos).kill,
	"cut":       (*chaos).cut,
	"restart":   (*chaos).restart,
	"rival":     (*chaos).rival,
	"freeze":    (*chaos).freeze,
	"thaw":      (*chaos).thaw,
	"resync":    (*chaos).resync,
	"backup":    (*chaos).backUp,
	"restore":   (*chaos).restore,
	"settle":    (*chaos).settle,
	"catch-up":  (*chaos).catchUpAlone,
	"verify":    func(c *chaos, _ []string) error { return c.exits("0", "verify", "p.yaml") },
	"judge":     (*chaos).judge,
}
