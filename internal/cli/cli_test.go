package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/spf13/cobra"

	"instep/internal/cli/command"
	"instep/internal/cli/render"
	"instep/internal/engine"
)

// result is what a command line has printed, and its exit status.
type result struct {
	args           []string
	status         int
	stdout, stderr string
}

// instep runs a command line in this process, with empty input and its output in pipes.
func instep(t testing.TB, engines engine.Registry, args ...string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got := instepUntil(ctx, t, engines, args...)
	must(t, ctx.Err())
	return got
}

func instepUntil(ctx context.Context, t testing.TB, engines engine.Registry, args ...string) result {
	t.Helper()
	stdin, err := os.Open(os.DevNull)
	must(t, err)
	defer stdin.Close()
	var stdout, stderr strings.Builder
	env := &command.Env{Stdin: stdin, Stdout: render.NewOutput(&stdout, args), Stderr: render.NewOutput(&stderr, args), Registry: engines}
	status := run(ctx, env, append([]string{}, args...)) // given nil, cobra would read the test's own arguments
	return result{args, status, stdout.String(), stderr.String()}
}

// onTerminal runs a command line on a terminal, at which something has been typed. All output is in stdout.
func onTerminal(t *testing.T, engines engine.Registry, width int, typed string, args ...string) result {
	t.Helper()
	screen, tty, err := pty.Open()
	must(t, err)
	defer screen.Close()
	must(t, pty.Setsize(screen, &pty.Winsize{Cols: uint16(width), Rows: 30}))
	_, err = screen.WriteString(typed)
	must(t, err)
	written := make(chan []byte)
	go func() {
		all, _ := io.ReadAll(screen) // which ends with an error once the tty is closed
		written <- all
	}()
	env := &command.Env{Stdin: tty, Stdout: render.NewOutput(tty, args), Stderr: render.NewOutput(tty, args), Registry: engines}
	status := run(t.Context(), env, args)
	tty.Close()
	return result{args: args, status: status, stdout: strings.ReplaceAll(string(<-written), "\r\n", "\n")}
}

// expect checks the status, and that each stream matches a pattern. An empty pattern stands for no output.
func (r result) expect(t *testing.T, status int, stdout, stderr string) {
	t.Helper()
	matches := func(pattern, text string) bool {
		return regexp.MustCompile("(?s)" + cmp.Or(pattern, "^$")).MatchString(text)
	}
	if r.status != status || !matches(stdout, r.stdout) || !matches(stderr, r.stderr) {
		t.Errorf("instep %q exits with %d, want %d\nstdout, want %s\n%s\nstderr, want %s\n%s",
			r.args, r.status, status, stdout, r.stdout, stderr, r.stderr)
	}
}

// exactly is a pattern for the whole of a text.
func exactly(text string) string { return "^" + regexp.QuoteMeta(text) + "$" }

// inFolder moves the test to a folder that has these files, and is the user's home too.
func inFolder(t *testing.T, files map[string]string) {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("HOME", dir)
	t.Setenv("XDG_CONFIG_HOME", dir)
	for name, text := range files {
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func TestWrongUsageConnectsToNothing(t *testing.T) {
	inFolder(t, map[string]string{"p.yaml": pipelineFile, "subscribers.yaml": "name: n\nsource: fake://h\nsubscribers: fake://g"})
	for line, want := range map[string]string{
		"":                                        "a command is needed\n  see instep --help",
		"aply":                                    "did you mean apply",
		"u:s3cret@(h)/db":                         "a command must come before the target",
		"apply":                                   "a target is needed\n  see instep apply --help",
		"apply fake://h":                          "no SQL was given",
		"apply fake://h missing.sql":              "missing.sql",
		"apply fake://h -ps3cret":                 "unknown flag: -p\n",
		"apply fake://h -e x --threads 65":        "--threads must be from 1 to 64",
		"apply fake://h -e x -r 0":                "--chunk-rows",
		"apply fake://h -e x --capture magic":     "--capture takes",
		"apply fake://h -e x --max-load lots":     "--max-load lots",
		"apply fake://h -e x --lock-timeout 0":    "--lock-timeout must be",
		"apply fake://h -e x --baseline 1":        "--baseline is for a folder",
		"apply fake://h -e x --replica nobody":    "--replica: no connection is named nobody",
		"apply fake://h -e x --listen u:s3cret@h": "--listen takes a host and a port",
		"plan fake://h -e x --fail-on anything":   "--fail-on takes",
		"pause fake://h t more":                   "too many arguments",
		"status oracle://u:s3cret@h":              "this instep alters mysql://, postgres://, clickhouse:// and fake://",
		"status fake://h --max-lag 0s":            "are for a pipeline",
		"status p.yaml --max-retained much":       "expected a size",
		"run fake://u:s3cret@h":                   "a pipeline file is needed",
		"run p.yaml --copy other":                 "p.yaml has no copy named other; it has a",
		"run p.yaml --load-rate -1":               "--load-rate",
		"run subscribers.yaml":                    "subscribers.yaml has no copies",
		"resync p.yaml":                           "a table is needed",
		"detach p.yaml --copy a/b":                "is not the name of a copy",
		"lake":                                    "lake must be followed by tables, .* expire or check",
		"lake tables p.yaml":                      "p.yaml has 0 lakes",
		"lake tables l --catalog nobody":          "the catalog: no connection is named nobody",
		"lake scan l t --format csv --json":       "--format is jsonl",
		"backup":                                  "backup must be followed by create, .* delete or prune",
		"backup create fake://h":                  "create takes CLICKHOUSE_URL STORE NAME",
		"backup create fake://u:s3cret@h store b": "must be a clickhouse:// URL",
		"backup prune store":                      "--keep must say",
		"backup verify store --threads 0":         "--threads must be from 1 to 64",
	} {
		w := newWorld(t)
		w.faults["source"] = errors.New("it has connected")
		got := instep(t, w.registry(), strings.Fields(line)...)
		got.expect(t, exitUsage, `^(\{.*"phase":"failed".*)?$`, "^instep: .*"+want)
		if strings.Contains(got.stdout+got.stderr, "s3cret") {
			t.Errorf("%s shows the password: %s", line, got.stderr)
		}
	}
}

func TestHelpGroupsCommandsAndListsSchemes(t *testing.T) {
	got := instep(t, newWorld(t).registry(), "--help")
	got.expect(t, exitDone, `s3://\sand\sstore://.*\nChange a schema:\n  plan [^\n]*\n  apply [^\n]*\n  exec [^\n]*\n\nSteer an apply:\n  pause .*`+
		`\nKeep copies:\n  run .*\nOther commands:\n  completion [^\n]*\n\nFlags:`, "")
	instep(t, engine.Builtin, "apply", "-help").expect(t, exitDone,
		`Examples:\n  instep apply.*--hold +get ready.*--threads int [^\n]*\(default: 4\)\n.*Global flags:.*--json`, "")
	instep(t, engine.Builtin, "help", "lake").expect(t, exitDone, `Commands:\n  tables `, "")
}

func TestAllHelpFitsTheTerminal(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		for _, width := range []int{40, 60, 80, 200} {
			got := onTerminal(t, engine.Builtin, width, "", append(strings.Fields(cmd.CommandPath())[1:], "--help")...)
			got.expect(t, exitDone, "Usage:", "")
			for line := range strings.Lines(got.stdout) {
				if len(line) > width+1 && !strings.Contains(cmd.Example+"\n", line) && strings.Contains(strings.TrimSpace(line), " ") {
					t.Errorf("%s at %d columns has the line %q", cmd.CommandPath(), width, line)
				}
			}
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(rootCommand(&command.Env{Registry: engine.Builtin}))
}

func TestNamedConnections(t *testing.T) {
	inFolder(t, map[string]string{
		"c.yaml": "db: {url: 'fake://u@h/shop', pass: s3cret}\nreplica: {user: u, host: g}\narchive: {url: 'store://a'}\n" +
			"ch: {url: 'clickhouse://h/d?secure=maybe'}\npg: {url: 'postgres://h/d'}",
		"p.yaml": "name: n\nsource: db\ncopies: {a: {url: archive}}",
	})
	w := newWorld(t)
	with := func(args ...string) result { return instep(t, w.registry(), append(args, "-c", "c.yaml")...) }
	with("plan", "db", "-e", "ALTER", "--replica", "replica").expect(t, exitDone, "rebuild", "")
	with("status", "p.yaml").expect(t, exitDone, "a: new", "")
	if want := []string{"fake://u:s3cret@h/shop", "store://a", "fake://u:s3cret@h/shop"}; !slices.Equal(w.addresses, want) {
		t.Errorf("the addresses are %q", w.addresses)
	}
	if want := []string{"mysql://u:@g/"}; !slices.Equal(w.options.Replicas, want) {
		t.Errorf("the replicas are %q", w.options.Replicas)
	}
	// Each of these gets as far as its engine's own reading of the address.
	with("status", "ch").expect(t, exitUsage, "", "the ClickHouse URL has a wrong option")
	with("backup", "create", "ch", "store", "b").expect(t, exitUsage, "", "the ClickHouse URL has a wrong option")
	with("backup", "create", "pg", "store", "b").expect(t, exitUsage, "", "must be a clickhouse:// URL")
	with("lake", "tables", "l", "--catalog", "ch").expect(t, exitUsage, "", "the catalog is not postgres://")
}

func TestLakeCommands(t *testing.T) {
	dir := newLake(t, 2)
	lake := func(args ...string) result { return instep(t, engine.Builtin, append([]string{"lake"}, args...)...) }
	lake("tables", dir).expect(t, exitDone, `^TABLE +VERSION +ROWS .*\napp.t +1 +2 .* -\n$`, "")
	lake("tables", dir, "--dropped", "--json").expect(t, exitDone, exactly("[]\n"), "")
	lake("history", dir, "app.t", "--json").expect(t, exitDone, `^\[\{"snapshot":\d+,"time":.*"cause":"create"\}`, "")
	lake("schemas", dir, "app.t").expect(t, exitDone, `^version 1, `, "")
	lake("evolve", dir, "app.t", "--expect", "7", "--drop", "b", "--json").expect(t, exitFailed, `"result":"mismatch","version":1`, "nothing was changed")
	lake("compact", dir, "--read-only").expect(t, exitFailed, "", "read-only")
	lake("compact", dir).expect(t, exitDone, `^app.t had \d files?, and has 1\n$`, "")
	lake("expire", dir, "--older-than", "0").expect(t, exitDone, `^app.t: expired \d snapshots`, "")
	lake("check", dir).expect(t, exitDone, exactly("ok    app.t: version 1, 2 rows\n"), "")
	onTerminal(t, engine.Builtin, 40, "", "lake", "tables", dir).expect(t, exitDone, `^TABLE    app.t\nVERSION  1\n`, "")
}
