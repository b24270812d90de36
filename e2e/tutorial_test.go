package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"instep/internal/testdb"
)

// tutorialPort is the port that the page names. The test puts its own server's in its place.
const tutorialPort = "5544"

var (
	serverSetting = regexp.MustCompile(`-c (\w+=\w*)`)
	// varying matches what differs between two runs: the clock, a duration, an LSN, a size and a count so far.
	varying       = regexp.MustCompile(`\b(\d\d:\d\d:\d\d|[\d.]+m?s|[\dA-F]+/[\dA-F]+|[\d.]+ MB|[\d,]+ of)\b`)
	trailingSpace = regexp.MustCompile(`(?m) +$`)
)

// tutorialStep is a block of shell commands, and what the page says that they print.
type tutorialStep struct {
	commands string
	printed  string // a line "..." stands for any number of lines; empty if the page shows nothing
}

// TestTutorial types docs/tutorial.md into one shell, and compares the output with the page's.
//
// The page's first block builds instep and starts Postgres. The test does both in its own way, since
// it may run as root and must leave no server behind, and takes only the server's settings from that block.
func TestTutorial(t *testing.T) {
	t.Parallel()
	steps := readTutorial(t)
	server := startTutorialServer(t, steps[0].commands)
	steps = steps[1:]

	dir := t.TempDir()
	shellErr := runTutorial(t, server, dir, steps)
	for i, step := range steps {
		got, err := os.ReadFile(filepath.Join(dir, outputFile(i)))
		if err != nil {
			t.Fatalf("the shell never reached this block: %v\n%s", shellErr, step.commands)
		}
		t.Logf("%s\n%s", step.commands, got)
		if step.printed != "" && !step.matches(string(got)) {
			t.Fatalf("the last output above is not what the page shows:\n%s", step.printed)
		}
	}
	must(t, shellErr)
}

func readTutorial(t *testing.T) []tutorialStep {
	t.Helper()
	page, err := os.ReadFile("../docs/tutorial.md")
	must(t, err)
	var steps []tutorialStep
	for _, block := range codeBlock.FindAllStringSubmatch(string(page), -1) {
		language, text := block[1], block[2]
		switch {
		case language == "sh":
			steps = append(steps, tutorialStep{commands: text})
		case language == "text" && len(steps) > 0:
			steps[len(steps)-1].printed += text
		default:
			t.Fatalf("this block is neither commands (sh) nor their output (text):\n%s", text)
		}
	}
	if len(steps) < 2 || !strings.Contains(steps[0].commands, "pg_ctl") {
		t.Fatal("the page must start its server in its first block, and use it in later ones")
	}
	return steps
}

func startTutorialServer(t *testing.T, commands string) *testdb.Postgres {
	t.Helper()
	settings := []string{"wal_level=replica"} // Postgres's default, which the page must override
	for _, found := range serverSetting.FindAllStringSubmatch(commands, -1) {
		settings = append(settings, found[1])
	}
	server, err := testdb.StartPostgres(context.Background(), "18", append(settings, testdb.HastyPostgres...)...)
	must(t, err)
	t.Cleanup(server.Close)
	return server
}

// runTutorial runs the steps in dir until a command fails, and leaves each step's output in a file there.
func runTutorial(t *testing.T, server *testdb.Postgres, dir string, steps []tutorialStep) error {
	t.Helper()
	_, port, err := net.SplitHostPort(server.Addr)
	must(t, err)
	var script strings.Builder
	for i, step := range steps {
		fmt.Fprintf(&script, "{\n%s} >%s 2>&1\n", strings.ReplaceAll(step.commands, tutorialPort, port), outputFile(i))
	}

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	psql, err := server.Command(ctx, "psql")
	must(t, err)
	path := strings.Join([]string{filepath.Dir(instep), filepath.Dir(psql.Path), os.Getenv("PATH")}, string(os.PathListSeparator))

	shell := exec.CommandContext(ctx, "sh", "-ec", script.String())
	shell.Dir = dir
	shell.Env = append(psql.Environ(), "PATH="+path, "PSQLRC="+os.DevNull)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, shell.Start())
	// A failure can leave the page's "instep run" in the background. Otherwise the group is gone already.
	defer func() { _ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) }()
	return shell.Wait()
}

func outputFile(step int) string { return fmt.Sprintf("step_%d.out", step) }

// matches reports whether output is what the page shows, apart from what varies between runs.
func (s tutorialStep) matches(output string) bool {
	var pattern strings.Builder
	for line := range strings.Lines(withoutVariation(s.printed)) {
		if strings.TrimSpace(line) == "..." {
			pattern.WriteString(`(.*\n)*`)
		} else {
			pattern.WriteString(regexp.QuoteMeta(line))
		}
	}
	return regexp.MustCompile(`^` + pattern.String() + `\n*$`).MatchString(withoutVariation(output))
}

func withoutVariation(text string) string {
	return varying.ReplaceAllString(trailingSpace.ReplaceAllString(text, ""), "#")
}
