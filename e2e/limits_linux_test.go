package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"
)

// TestLimits runs testdata/limits/*.txtar. They name their routes as those of TestRoutes do, and have
// the conditions all, for INSTEP_TEST_ALL, and mount, for the right to mount a file system. Beside
// the commands of TestPipelines they have these:
//
//	disk source|postgres|clickhouse|lake|FOLDER   move it to a disk of its own; a Postgres or ClickHouse server must be the scenario's own
//	room MB                     leave that much free on each such disk
//	capped MB STATUS ARG...     as exits, but instep is killed if its resident memory passes that
//	times N SQL                 run it with @N@ from 1 to N
//	repeat FILE MB TEXT [FIRST LAST]  write a file of nearly that size
func TestLimits(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("testdata/limits/*.txtar")
	must(t, err)
	probe := t.TempDir()
	mounts := unix.Mount("tmpfs", probe, "tmpfs", 0, "") == nil && unix.Unmount(probe, 0) == nil
	for n, file := range files {
		if text, _ := os.ReadFile(file); !everything && strings.Contains(string(text), "\n[!all] skip\n") { // without making its route
			continue
		}
		for _, plan := range scenarioRoutes(t, file, n) {
			var disks []string
			commands := map[string]func(*pipelineScenario, []string) error{
				"disk": func(s *pipelineScenario, args []string) error {
					dir, err := s.ownDisk(args[0])
					disks = append(disks, dir)
					return err
				},
				"room":   func(_ *pipelineScenario, args []string) error { return leaveRoom(disks, atoi(args[0])) },
				"capped": (*pipelineScenario).capped,
				"times":  (*pipelineScenario).times,
				"repeat": (*pipelineScenario).repeat,
			}
			maps.Copy(commands, pipelineCommands)
			t.Run(plan.from, func(t *testing.T) {
				testscript.Run(t, testscript.Params{
					Files: []string{file}, Cmds: scriptCommands(commands), RequireExplicitExec: true,
					Condition: func(condition string) (bool, error) {
						return condition == "all" && everything || condition == "mount" && mounts || plan.meets(condition), nil
					},
					Setup: func(env *testscript.Env) error { return setUpPipeline(t.Context(), env, plan) },
				})
			})
		}
	}
}

func (s *pipelineScenario) ownDisk(what string) (dir string, err error) {
	stop, start := func() {}, func() error { return nil }
	switch {
	case what == "lake":
		dir = s.sinkOf("lake").(*lakeCopies).dir
	case what == "clickhouse":
		dir = filepath.Join(s.clickhouse.Dir(), "data")
		stop = s.clickhouse.Kill
		start = func() error { return s.clickhouse.Start(s.ctx) }
	case what == "source" && s.mysql != nil: // while it has no tables
		dir = filepath.Join(s.mysql.DataDir(), s.name)
	case what == "source" || what == "postgres": // but not the WAL, without room for which a server stops
		server := s.postgres
		if what == "postgres" {
			server = s.sinkOf("postgres").(*postgresCopies).server
		}
		dir = filepath.Join(server.DataDir(), "base")
		stop = server.Stop
		start = func() error { return server.Start(s.ctx) }
	default:
		dir = s.ts.MkAbs(what)
	}
	stop()
	before := dir + ".before"
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if err := os.Rename(dir, before); err != nil {
		return "", err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		return "", err
	}
	s.cleanup = append(s.cleanup, func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	if out, err := exec.Command("cp", "-Rp", before+"/.", dir).CombinedOutput(); err != nil {
		return "", fmt.Errorf("cp: %w: %s", err, out)
	}
	if err := os.RemoveAll(before); err != nil {
		return dir, err
	}
	return dir, start()
}

func leaveRoom(disks []string, megabytes int) error {
	for _, dir := range disks {
		if err := eventually("the disk to take its size", func() (bool, error) {
			var disk unix.Statfs_t
			if err := unix.Statfs(dir, &disk); err != nil {
				return false, err
			}
			size := (disk.Blocks-disk.Bfree+1)*uint64(disk.Bsize) + uint64(megabytes)<<20
			return unix.Mount("", dir, "", unix.MS_REMOUNT, fmt.Sprint("size=", size)) == nil, nil // it may have grown since
		}); err != nil {
			return err
		}
	}
	return nil
}

// capped tells Go of the cap, as a user would.
func (s *pipelineScenario) capped(args []string) error {
	limit := atoi(args[0])
	peak := 0
	began := time.Now()
	p, err := startProcess(s.ctx, s.dir, append(os.Environ(), fmt.Sprintf("GOMEMLIMIT=%dMiB", limit*3/4)), args[2:]...)
	if err != nil {
		return err
	}
	defer p.kill()
	for !p.hasExited() {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)) // it may have exited
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		_, _ = fmt.Sscan(rest, &peak)
		if peak>>10 > limit {
			return fmt.Errorf("instep has taken more than %d MB:\n%.2000s", limit, p)
		}
		time.Sleep(5 * time.Millisecond)
	}
	s.ts.Logf("peak %d MB in %s", peak>>10, time.Since(began).Round(time.Second/10))
	return s.expect(p, args[1])
}

func (s *pipelineScenario) times(args []string) error {
	statements := make([]string, atoi(args[0]))
	for i := range statements {
		statements[i] = strings.ReplaceAll(args[1], "@N@", fmt.Sprint(i+1))
	}
	for batch := range slices.Chunk(statements, 50) {
		if err := s.exec(strings.Join(batch, "; ")); err != nil {
			return err
		}
	}
	return nil
}

func (s *pipelineScenario) repeat(args []string) error {
	const spare = 100
	text := strings.ReplaceAll(args[2], `\n`, "\n")
	text = strings.Repeat(text, (atoi(args[1])<<20-spare)/len(text))
	if len(args) > 3 {
		text = args[3] + text + args[4]
	}
	return os.WriteFile(s.ts.MkAbs(args[0]), []byte(text), 0o600)
}
