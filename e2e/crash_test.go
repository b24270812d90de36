package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"instep/internal/testseed"

	"github.com/rogpeppe/go-internal/txtar"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testWorld(t *testing.T, v variant) *world {
	t.Helper()
	w, err := newWorld(t.Context(), v)
	must(t, err)
	t.Cleanup(func() {
		w.close()
		if t.Failed() && w.latest != nil {
			t.Logf("the last instep printed:\n%s", w.latest)
		}
	})
	return w
}

// underVariants runs a test in a world of each.
func underVariants(t *testing.T, name string, variants []variant, test func(*testing.T, *world)) {
	t.Helper()
	for _, v := range variants {
		t.Run(name+" on "+v.String(), func(t *testing.T) {
			t.Parallel()
			test(t, testWorld(t, v))
		})
	}
}

func fixture(t *testing.T, name string) string {
	t.Helper()
	archive, err := txtar.ParseFile("testdata/crash/shop.txtar")
	must(t, err)
	return string(archive.Files[slices.IndexFunc(archive.Files, func(f txtar.File) bool { return f.Name == name })].Data)
}

// plainSetup leaves the check without a name, with which MySQL would take two rebuilds.
func plainSetup(t *testing.T) string {
	t.Helper()
	return strings.Replace(fixture(t, "setup.sql"), "CONSTRAINT sane ", "", 1)
}

var (
	// A step is a query that writes the journal or changes the schema, or one of the copy's.
	stepQuery = regexp.MustCompile(`(^|;\s+)(CREATE|ALTER|DROP|RENAME|LOCK|ANALYZE) (TABLE|DATABASE|TRIGGER|DEFINER)|` +
		`(UPDATE|INTO) instep\.apply_runs|INTO \S+instep_migrations|^(INSERT INTO|UPDATE) (prices|spare)`)
	copyQuery = regexp.MustCompile(`^COMMIT; SET autocommit|SET checkpoint = X'7b227468726f756768223a22[3-7]`)
)

// strikeAt applies SQL, or a folder, through a proxy that strikes as soon as its nth step has been sent.
// It returns the process and that step, or "" if the apply finished in fewer steps.
func strikeAt(t *testing.T, w *world, script string, n int, strike func(*proxy, *process), edit func(string) (string, bool)) (*process, string) {
	t.Helper()
	var via *proxy
	started, struck := make(chan *process, 1), make(chan string, 1)
	via, err := w.startProxy(func(query string) (string, func()) {
		send, isStep := edit(query)
		if !isStep {
			return query, nil
		}
		n--
		if n != 0 {
			return query, nil
		}
		return send, func() {
			strike(via, <-started)
			struck <- send
		}
	})
	must(t, err)
	if !filepath.IsAbs(script) {
		script = "--execute=" + script
	}
	p, err := w.start("", "apply", strings.Replace(w.server.URL(source), w.server.Addr, via.listener.Addr().String(), 1), script, "-r", "40", "--lock-timeout=2s")
	must(t, err)
	started <- p
	_, err = p.wait()
	must(t, err)
	select {
	case <-started:
		must(t, p.succeeds())
		return p, ""
	default:
		return p, <-struck
	}
}

// everyStep counts each step, but only the first of the sandbox's and the second of the copy's.
func everyStep() func(string) (string, bool) {
	sandbox, chunks := 0, 0
	return func(query string) (string, bool) {
		switch {
		case strings.Contains(query, "instep_scratch"):
			sandbox++
			return query, sandbox == 3
		case copyQuery.MatchString(query):
			chunks++
			return query, chunks == 2
		}
		return query, stepQuery.MatchString(query)
	}
}

func sigkill(_ *proxy, p *process) { p.kill() }

// TestStrikeAtEveryStep interrupts an apply at each step in turn, under live writes that must
// never fail or miss a trigger or cascade, whatever state instep leaves. In a sample the cases take
// the steps by turns.
func TestStrikeAtEveryStep(t *testing.T) {
	t.Parallel()
	stride := sampled(9, 1)
	for turn, c := range []struct {
		name, script string
		strike       func(*proxy, *process)
		then         string // the command that follows
	}{
		{"kill a rebuild", "rebuild.sql", sigkill, "apply"},
		{"kill a rebuild and abort it", "rebuild.sql", sigkill, "abort"},
		{"cut the connections of a rebuild", "rebuild.sql", func(p *proxy, _ *process) { p.cut() }, ""},
		{"kill a rebuild of several tables", "together.sql", sigkill, "apply"},
		{"kill a script", "script.sql", sigkill, "apply"},
	} {
		underVariants(t, c.name, variantsFor(turn), func(t *testing.T, w *world) {
			script, setup := fixture(t, c.script), fixture(t, "setup.sql")
			if turn > 1 && !everything {
				setup = plainSetup(t)
			}
			for n, step := 1+testseed.Turn(2*turn, stride), "start"; step != ""; n += stride {
				must(t, w.reset())
				must(t, w.both(setup))
				must(t, w.startWriters(fixture(t, "writes.sql")))
				var p *process
				p, step = strikeAt(t, w, script, n, c.strike, everyStep())
				t.Logf("step %d: %.100q", n, step)
				if step == "" && n < 20 {
					t.Fatalf("only %d steps were seen", n-1)
				}
				must(t, w.writers.awaitMore())
				applied := followUp(t, w, p, c.then, script)
				must(t, w.stopWriters())
				if applied {
					must(t, w.sameAsNative(fixture(t, strings.Replace(c.script, "together", "together_natively", 1))))
				} else {
					must(t, w.sameAsTwin())
				}
			}
		})
	}
}

// TestFolderKilledAtEveryStep also alters the table after each kill, so that only the records can tell what has run.
func TestFolderKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	const setup, raise, meddle = "CREATE TABLE prices (id INT PRIMARY KEY, v INT); INSERT INTO prices VALUES (1, 1);", "UPDATE prices SET v = v * 10;", "ALTER TABLE prices ADD c INT;"
	w, dir := testWorld(t, usual), t.TempDir()
	for _, name := range []string{"1_raise.up.sql", "2_raise.up.sql"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(raise), 0o600))
	}
	for n, step := sampled(8, 1), "start"; step != ""; n++ {
		must(t, w.reset())
		must(t, w.both(setup))
		_, step = strikeAt(t, w, dir, n, sigkill, everyStep())
		if step == "" && n < 10 {
			t.Fatalf("only %d steps were seen", n-1)
		}
		t.Logf("step %d: %.100q", n, step)
		must(t, w.both(meddle))
		_, err := w.run("apply", w.server.URL(source), dir)
		must(t, err)
		must(t, w.sameAsNative(raise+raise))
	}
}

// followUp does what a user would after an interruption, and reports whether the script has then been applied.
func followUp(t *testing.T, w *world, first *process, command, script string) bool {
	t.Helper()
	url := w.server.URL(source)
	switch {
	case command == "abort":
		abort, _ := w.run("abort", url) // it fails if it is too early or too late
		must(t, fixAsAdvised(w, abort))
		_, err := w.run("plan", url, "-e", "ALTER TABLE parent FORCE") // which drops an abandoned sandbox
		must(t, err)
		column, err := w.sql(source, "SHOW COLUMNS FROM t LIKE 'v'")
		must(t, err)
		return strings.Contains(column, "bigint")
	case command == "apply", strings.Contains(first.stderr.String(), "nothing was changed"):
		applyAgain(t, w, script)
	default:
		must(t, first.succeeds())
	}
	return true
}

// applyAgain repeats the command, which may find that the script had finished.
func applyAgain(t *testing.T, w *world, script string) {
	t.Helper()
	p, err := w.run("apply", w.server.URL(source), "-e", script, "--lock-timeout=2s")
	if p == nil || !ranBefore(p) {
		must(t, err)
	}
}

// TestPacketsCutShort stops each packet of several statements after every one of them, as a
// KILL or a server crash could. The table must work in that state, and a rerun must finish.
func TestPacketsCutShort(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ script, marker, separator string }{
		{"rebuild.sql", "SET NAMES utf8mb4, sql_mode = '';\n", ";\n"},
		{"script.sql", "UPDATE instep.apply_runs SET in_flight", "\n; "},
	} {
		t.Run(c.script, func(t *testing.T) {
			t.Parallel()
			w, script := testWorld(t, usual), fixture(t, c.script)
			stride := sampled(6, 1)
			for packet, found := 1, true; found; packet++ {
				for keep, more := 1+testseed.Turn(packet, stride), true; more; keep += stride {
					must(t, w.reset())
					must(t, w.both(plainSetup(t)))
					_, sent := strikeAt(t, w, script, packet, sigkill, func(query string) (string, bool) {
						if !strings.HasPrefix(query, c.marker) || !strings.Contains(query, c.separator) {
							return query, false
						}
						parts := strings.Split(query, c.separator)
						parts = slices.DeleteFunc(slices.Clone(parts), func(s string) bool { return s == "" })
						end := len(parts)
						for i, effective := 0, 0; i < len(parts); i++ {
							if stepQuery.MatchString(parts[i]) {
								effective++
								if effective == keep {
									end = i + 1
								}
							}
						}
						more = end < len(parts)
						return strings.Join(parts[:end], c.separator), true
					})
					found = sent != ""
					if !found {
						if packet < 4 {
							t.Fatalf("only %d packets were seen", packet-1)
						}
						break
					}
					t.Logf("packet %d cut to %q", packet, sent[max(0, len(sent)-120):])
					// Between these two statements the one-statement trigger is missing. That is a documented limit.
					if !strings.HasSuffix(sent, "_t1`") {
						must(t, w.both(fixture(t, "probe.sql")))
					}
					applyAgain(t, w, script)
					must(t, w.sameAsNative(script))
				}
			}
		})
	}
}

// TestWritesUnderLockTables has the application lock its table while instep's triggers are left on it.
func TestWritesUnderLockTables(t *testing.T) {
	t.Parallel()
	const change = "ALTER TABLE t MODIFY v BIGINT"
	const writes = "LOCK TABLES t WRITE; INSERT INTO t VALUES (2, 2); UPDATE t SET v = v + 1; DELETE FROM t WHERE id = 2"
	underVariants(t, "kill", variantsFor(0, "mariadb", "triggers"), func(t *testing.T, w *world) {
		for _, step := range []string{"ANALYZE TABLE", "RENAME TABLE"} {
			must(t, w.reset())
			must(t, w.both("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)"))
			strikeAt(t, w, change, 1, sigkill, func(query string) (string, bool) { return "DO 0", strings.Contains(query, step) })
			must(t, w.both(writes))
			applyAgain(t, w, change)
			must(t, w.sameAsNative(change))
		}
	})
}

// TestAbortBetweenTwoRebuilds covers the one thing that an abort leaves to the user.
func TestAbortBetweenTwoRebuilds(t *testing.T) {
	t.Parallel()
	w := testWorld(t, usual)
	must(t, w.both(fixture(t, "setup.sql")))
	strikeAt(t, w, fixture(t, "rebuild.sql"), 2, sigkill, func(query string) (string, bool) {
		return query, strings.HasPrefix(query, "CREATE TABLE `"+source+"`.`t_instep_new_")
	})
	p, err := w.run("abort", w.server.URL(source))
	if err == nil || !strings.Contains(p.stderr.String(), "its checks have temporary names") {
		t.Fatalf("abort does not report the checks' names:\n%s", p)
	}
	must(t, fixAsAdvised(w, p))
	must(t, w.sameAsNative(fixture(t, "rebuild.sql")))
}

// fixAsAdvised applies the statement that an abort has printed, if it has.
func fixAsAdvised(w *world, abort *process) error {
	_, advice, found := strings.Cut(abort.stderr.String(), "to fix that, apply: ")
	if !found {
		return nil
	}
	advice, _, _ = strings.Cut(advice, "\n")
	_, err := w.run("apply", w.server.URL(source), "-e", advice, "--lock-timeout=2s")
	return err
}
