package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestPostgresExec runs testdata/postgres_exec/*.txtar, in which exec's child is psql, or $PSQL. The commands are those of TestPostgresApply, and:
//
//	large TABLE...                 make tables (id, v, s) that are too large to lock, in the source and in the twin
//	migrate STATUS SQL [FLAG...]   run it through exec up to its first error, and expect the status
//	like-native SQL [FLAG...]      run all of it through exec. The twin must give the same rows and SQLSTATEs, and end the same
//	begin SQL [FLAG...]            as migrate, in the background
//	event PATTERN                  wait for its events to match
//	kill-child                     send its psql SIGKILL
//	like-native-driver             the same as like-native for a program that uses pgx, in each of its ways to send a query
func TestPostgresExec(t *testing.T) {
	runApplyScenarios(t, "testdata/postgres_exec", map[string]func(*applyScenario, []string) error{
		"large":              (*applyScenario).makeLarge,
		"migrate":            (*applyScenario).migrate,
		"like-native":        (*applyScenario).likeNative,
		"begin":              (*applyScenario).beginExec,
		"event":              (*applyScenario).awaitEvent,
		"kill-child":         func(s *applyScenario, _ []string) error { return killByPIDFile(s.ts.MkAbs("psql.pid")) },
		"like-native-driver": (*applyScenario).likeNativeDriver,
	})
}

func (s *applyScenario) makeLarge(tables []string) error {
	const sql = `CREATE TABLE %[1]s (id serial PRIMARY KEY, v int, s text);
		INSERT INTO %[1]s (v, s) SELECT i, repeat('x', 350) FROM generate_series(1, 12000) i; ANALYZE %[1]s`
	for _, table := range tables {
		if err := s.both([]string{fmt.Sprintf(sql, table)}); err != nil {
			return err
		}
	}
	return nil
}

// psqlArguments saves some SQL, and returns the command that runs it. That notes its process id.
func (s *applyScenario) psqlArguments(arg string, options ...string) ([]string, error) {
	psql, err := s.postgres.Command(s.ctx, "psql")
	if err != nil {
		return nil, err
	}
	s.ts.Setenv("PSQL", psql.Path)
	command := []string{"sh", "-c", `echo $$ > psql.pid; exec "$@"`, "sh", psql.Path, "--no-psqlrc", "--no-align", "--tuples-only", "--file=sent.txt"}
	return append(command, options...), os.WriteFile(s.ts.MkAbs("sent.txt"), []byte(s.statements(arg)), 0o600)
}

func (s *applyScenario) execArguments(arg string, flags []string, options ...string) ([]string, error) {
	command, err := s.psqlArguments(arg, options...)
	return slices.Concat([]string{"exec", s.ts.Getenv("OWNER"), "--json"}, flags, []string{"--"}, command), err
}

const stopOnError = "--set=ON_ERROR_STOP=1"

func (s *applyScenario) migrate(args []string) error {
	arguments, err := s.execArguments(args[1], args[2:], stopOnError, "--set=VERBOSITY=verbose")
	if err != nil {
		return err
	}
	return s.exits(args[0], arguments...)
}

var psqlError = regexp.MustCompile(`psql:sent.txt:\d+: ERROR: .*`)

func (s *applyScenario) likeNative(args []string) error {
	const onlyCodes = "--set=VERBOSITY=sqlstate"
	arguments, err := s.execArguments(args[0], args[1:], onlyCodes)
	if err != nil {
		return err
	}
	if err := s.exits("0", arguments...); err != nil {
		return err
	}
	stdout, stderr := s.ts.ReadFile("stdout"), s.ts.ReadFile("stderr")
	if err := s.stopLoad(); err != nil {
		return err
	}
	plain, err := s.psqlArguments(args[0], onlyCodes, s.ts.Getenv("OWNER")+"_twin")
	if err != nil {
		return err
	}
	if err := s.ts.Exec(plain[0], plain[1:]...); err != nil {
		return err
	}
	transcript := func(stdout, stderr string) string {
		return stdout + strings.Join(psqlError.FindAllString(stderr, -1), "\n") + "\n"
	}
	err = compareDumps("the output", transcript(stdout, stderr), "the twin's", transcript(s.ts.ReadFile("stdout"), s.ts.ReadFile("stderr")))
	if err != nil {
		return err
	}
	fmt.Fprint(s.ts.Stdout(), stdout)
	fmt.Fprint(s.ts.Stderr(), stderr)
	return s.unchanged()
}

func (s *applyScenario) beginExec(args []string) error {
	arguments, err := s.execArguments(args[0], args[1:], stopOnError)
	if err != nil {
		return err
	}
	return s.startExec(arguments)
}

func (s *applyScenario) startExec(arguments []string) (err error) {
	s.background, err = startProcess(s.ctx, s.dir, nil, arguments...)
	if err == nil {
		s.cleanup = append(s.cleanup, s.background.kill)
	}
	return err
}
