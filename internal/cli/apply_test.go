package cli

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/migrate"
)

const clock = `\d\d:\d\d:\d\d `

func TestPlan(t *testing.T) {
	inFolder(t, map[string]string{"p.yaml": pipelineFile})
	w := newWorld(t)
	instep(t, w.registry(), "plan", "p.yaml", "-e", "DROP c").expect(t, exitDone, exactly(`-e:1  DROP c
  method      rebuild, because the server would block reads and writes
  locks       brief
  rows        about 1,200 in shop.t
  extra disk  about 3 MB
  DROPS       column c

copy a: shop.t: not known, because the statement at -e:1 cannot be rehearsed
`), "")
	instep(t, w.registry(), "plan", "p.yaml", "-e", "DROP c", "--json").expect(t, exitDone,
		`^\{"already_applied":false,"statements_done":0,"steps":\[\{"origin":"-e:1",.*\],"copies":\[\{"copy":"a","effect":"unknown",`, "")
	instep(t, w.registry(), "plan", "fake://h", "-e", "ADD b\nDROP c", "--fail-on", "blocking,data-loss,non-atomic").
		expect(t, exitFailed, "rebuild", exactly("instep: -e:2: data-loss: DROP c\ninstep: -e:2: non-atomic: DROP c\n"))
	if len(w.executed)+len(w.runs) > 0 {
		t.Errorf("plan has changed something: %v %v", w.executed, w.runs)
	}
}

func TestFlagsReachTheEngine(t *testing.T) {
	defaults := migrate.Options{
		Capture: migrate.ByEither, Threads: 4, DeferIndexes: true,
		LockTimeout: 200 * time.Millisecond, RetryFor: 10 * time.Minute, MaxLag: 2 * time.Second,
	}
	chosen := migrate.Options{
		Rebuild: true, Hold: true, Again: true, Split: true, KeepOld: true, Capture: migrate.ByTriggers, Suffix: "_x",
		Threads: 2, MaxChunkRows: 10, LockTimeout: time.Second, RetryFor: time.Minute, MaxLag: time.Hour,
		Replicas:     []string{"fake://g"},
		MaxLoad:      []migrate.LoadLimit{{Variable: "Threads_running", Max: 50}, {Variable: "Other", Max: 7}},
		IgnoredSlots: []string{"s"},
	}
	for flags, want := range map[string]migrate.Options{
		"": defaults,
		"--rebuild --hold --again --split --keep-old --capture triggers -suffix=_x --threads 2 -r 10 --lock-timeout 1s " +
			"--retry-for 1m --max-lag 1h --replica fake://g --max-load 50,Other=7 --ignore-slot s": chosen,
	} {
		w := newWorld(t)
		instep(t, w.registry(), strings.Fields("plan fake://h -e ALTER "+flags)...).expect(t, exitDone, "rebuild", "")
		if !reflect.DeepEqual(w.options, want) {
			t.Errorf("got  %+v\nwant %+v", w.options, want)
		}
	}
}

func TestApplyIntoAPipe(t *testing.T) {
	inFolder(t, map[string]string{"1_a.up.sql": "ADD a", "1_a.down.sql": "DROP a"})
	w := newWorld(t)
	args := []string{"apply", "fake://h", "1_a.down.sql", "1_a.up.sql"}
	instep(t, w.registry(), args...).expect(t, exitDone, `^applied 1 statement in [\d.]+m?s\n$`,
		"^left out, since they take migrations back: 1_a.down.sql\n"+
			clock+"copying shop.t: 0 of 1,200 rows\n"+
			clock+"copying shop.t: 0 of 1,200 rows; waiting: a replica lags\n"+
			clock+"copying shop.t: 0 of 1,200 rows; going on\n"+
			clock+"swapping shop.t\n$")
	instep(t, w.registry(), args...).expect(t, exitDone, "^nothing to do", "^left out[^\n]*\n$")
	if !slices.Equal(w.executed, []string{"ADD a"}) {
		t.Errorf("it has run %q", w.executed)
	}
}

func TestApplyAsJSON(t *testing.T) {
	got := instep(t, newWorld(t).registry(), "apply", "fake://h", "-e", "ADD a", "--json")
	got.expect(t, exitDone, `"message":"applied 1 statement in `, "")
	var phases []migrate.Phase
	for line := range strings.Lines(got.stdout) {
		var e migrate.Event
		must(t, json.Unmarshal([]byte(line), &e))
		phases = append(phases, e.Phase)
	}
	if want := []migrate.Phase{migrate.Planned, migrate.Copying, migrate.Swapping, migrate.Done}; !slices.Equal(slices.Compact(phases), want) {
		t.Errorf("got %s", got.stdout)
	}
}

func TestApplyAsksOnATerminal(t *testing.T) {
	w := newWorld(t)
	onTerminal(t, w.registry(), 50, "\n", "apply", "fake://h", "-e", "ADD a").expect(t, exitFailed,
		`  method      rebuild, because the server would\n {14}block reads and writes\n.*Apply\? \[y/N\] .*not confirmed`, "")
	if len(w.executed) > 0 {
		t.Fatalf("it has run %q", w.executed)
	}
	onTerminal(t, w.registry(), 50, "Y\n", "apply", "fake://h", "-e", "ADD a").
		expect(t, exitDone, `copying shop.t \[=+\] 100%\nswapping shop.t\napplied 1 statement`, "")
	got := onTerminal(t, w.registry(), 120, "", "apply", "fake://h", "-e", "ADD b", "--yes")
	got.expect(t, exitDone, `no data\n\n.*copying shop.t \[=+\] 1,200 of 1,200 rows`, "")
	if strings.Contains(got.stdout, "Apply?") {
		t.Error("--yes asks")
	}
}

func TestAFaultIsReportedOnce(t *testing.T) {
	for _, step := range []string{"source", "load", "claim", "journal", "plan", "store", "execute"} {
		w := newWorld(t)
		w.faults[step] = errors.New("broken at mysql://u:s3cret@h")
		got := instep(t, w.registry(), "apply", "fake://h", "-e", "ADD a", "--json")
		got.expect(t, exitFailed, `"phase":"failed","error":"[^\n]*broken at mysql://u:\*\*\*@h[^\n]*\n$`, `^instep: .*broken at mysql://u:\*\*\*@h`)
		if strings.Count(got.stderr, "broken") != 1 || len(w.executed) > 0 {
			t.Errorf("%s: it has run %q, and printed %s", step, w.executed, got.stderr)
		}
	}
}

func TestSteeringAnInterruptedApply(t *testing.T) {
	w := newWorld(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	w.duringExecute = interrupt
	instepUntil(ctx, t, w.registry(), "apply", "fake://h", "-e", "ADD a", "--hold").
		expect(t, exitFailed, "", "instep: interrupted\n  progress is saved")

	do := func(args ...string) result { return instep(t, w.registry(), args...) }
	do("pause", "fake://h", "t").expect(t, exitDone, exactly("paused the apply of shop.t\n"), "")
	do("status", "fake://h").expect(t, exitDone,
		`^shop.t: interrupted at statement 1 of 1 .*\n  paused until instep resume\n  it will wait for instep cutover\n  run the same command`, "")
	do("resume", "fake://h", "--json").expect(t, exitDone, exactly(`{"message":"the apply of shop.t is no longer paused"}`+"\n"), "")
	do("cutover", "fake://h").expect(t, exitDone, "^released shop.t", "")
	do("status", "fake://h", "--json").expect(t, exitDone, `^\{"applies":\[\{"state":"interrupted",.*"held":false,"paused":false,"phase":"[^[]*\]\}\n$`, "")
	do("abort", "fake://h", "other").expect(t, exitFailed, "", "no apply of other is in progress")
	do("abort", "fake://h").expect(t, exitDone, "^aborted", "")
	do("status", "fake://h").expect(t, exitDone, exactly("no apply is in progress\n"), "")
}
