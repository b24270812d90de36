package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestMySQLExec runs testdata/mysql_exec/*.txtar under the variants. The child is the server's own client:
// $CLIENT FILE [OPTION...] runs a file through it. The commands are those of TestScenarios, and:
//
//	large TABLE...              make tables (id, v, s) that are too large to lock, in the source and in the twin
//	migrate STATUS SQL [FLAG...]  run it through exec, and expect the status
//	like-native SQL [FLAG...]   the same, going on after errors. The twin must print the same, and end the same
//	begin SQL [FLAG...]         run it through exec --json in the background
//	event PATTERN               wait for its events to match
//	kill-child                  send its client SIGKILL
//	like-prepared FILE [FLAG...]  as like-native, with a driver: see likePrepared
//	no-steps                    no migration is recorded as unfinished
func TestMySQLExec(t *testing.T) {
	t.Parallel()
	commands := maps.Clone(scenarioCommands)
	maps.Copy(commands, execCommands)
	runScenarios(t, "testdata/mysql_exec/*.txtar", commands, writeClient)
}

var execCommands = map[string]func(*scenario, []string) error{
	"large":         (*scenario).makeLarge,
	"migrate":       func(s *scenario, args []string) error { return s.migrate(args[0], args[1], args[2:]) },
	"like-native":   (*scenario).likeNative,
	"like-prepared": (*scenario).likePrepared,
	"begin":         (*scenario).beginExec,
	"event":         (*scenario).awaitEvent,
	"kill-child":    func(s *scenario, _ []string) error { return killByPIDFile(s.ts.MkAbs("client.pid")) },
	"no-steps":      (*scenario).noSteps,
}

func writeClient(env *testscript.Env, w *world) error {
	program, err := w.server.Tool("mysql")
	if err != nil {
		return err
	}
	path := filepath.Join(env.WorkDir, "client")
	env.Setenv("CLIENT", path)
	const text = `#!/bin/sh
echo $$ > client.pid
file=$1
shift
exec '%s' --no-defaults --user="$MYSQL_USER" --database="$MYSQL_DATABASE" --default-character-set=utf8mb4 \
  --batch --skip-column-names --raw --comments --unbuffered --skip-reconnect "$@" < "$file"
`
	return os.WriteFile(path, fmt.Appendf(nil, text, program), 0o700)
}

// largeTableSQL makes 10,648 rows.
const largeTableSQL = `CREATE TABLE %[1]s (id INT PRIMARY KEY, v INT, s VARCHAR(20));
INSERT INTO %[1]s WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 21)
SELECT id, id, 'text' FROM (SELECT a.i * 484 + b.i * 22 + c.i + 1 AS id FROM n a, n b, n c) ids;
ANALYZE TABLE %[1]s;`

func (s *scenario) makeLarge(tables []string) error {
	var script strings.Builder
	for _, table := range tables {
		fmt.Fprintf(&script, largeTableSQL, table)
	}
	return s.both(script.String())
}

// execCommand returns instep's arguments for a child.
func (s *scenario) execCommand(flags []string, child ...string) []string {
	capture := s.arguments([]string{"apply"})[1:]
	return slices.Concat([]string{"exec", s.ts.Getenv("SOURCE")}, capture, flags, []string{"--"}, child)
}

// execArguments saves the SQL for the client.
func (s *scenario) execArguments(arg string, flags []string, options ...string) ([]string, error) {
	path := s.ts.MkAbs("sent.txt")
	args := s.execCommand(flags, append([]string{s.ts.Getenv("CLIENT"), path}, options...)...)
	return args, os.WriteFile(path, []byte(strings.ReplaceAll(s.text(arg), "@DB@", source)), 0o600)
}

func (s *scenario) migrate(status, arg string, flags []string, options ...string) error {
	args, err := s.execArguments(arg, flags, options...)
	if err != nil {
		return err
	}
	return s.exits(status, args...)
}

// clientError is the start of a line in which the client reports an error. The message may be in instep's words.
var clientError = regexp.MustCompile(`(?m)ERROR \d+ \(\w+\) at line \d+`)

func (s *scenario) likeNative(args []string) error {
	if err := s.migrate("0", args[0], args[1:], "--force"); err != nil {
		return err
	}
	got := s.ts.ReadFile("stdout") + strings.Join(clientError.FindAllString(s.ts.ReadFile("stderr"), -1), "\n")
	want, err := s.plainOutput(s.text(args[0]))
	if err != nil {
		return err
	}
	if err := compareDumps("the output", got, "the twin's", strings.ReplaceAll(want, twin, source)); err != nil {
		return err
	}
	return s.sameAsTwin()
}

// plainOutput runs a script in the twin, with the client that exec is given.
func (s *scenario) plainOutput(script string) (string, error) {
	path := s.ts.MkAbs("twin.txt")
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(script, "@DB@", twin)), 0o600); err != nil {
		return "", err
	}
	host, port, _ := strings.Cut(s.server.Addr, ":")
	client := exec.CommandContext(s.ctx, s.ts.Getenv("CLIENT"), path, "--force")
	client.Dir = s.ts.MkAbs(".")
	client.Env = []string{"MYSQL_HOST=" + host, "MYSQL_TCP_PORT=" + port, "MYSQL_USER=root", "MYSQL_DATABASE=" + twin}
	var stderr strings.Builder
	client.Stderr = &stderr
	stdout, err := client.Output()
	return string(stdout) + strings.Join(clientError.FindAllString(stderr.String(), -1), "\n"), err
}

func (s *scenario) beginExec(args []string) error {
	args, err := s.execArguments(args[0], append(args[1:], "--json"))
	if err != nil {
		return err
	}
	s.background, err = s.start(s.ts.MkAbs("."), args...)
	return err
}

func (s *scenario) noSteps([]string) error {
	steps, err := s.list("SELECT step FROM instep.exec_steps")
	if len(steps) > 0 {
		return fmt.Errorf("steps are left: %s", steps)
	}
	return err
}
