package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"instep/internal/testdb"
)

// TestPostgresApply runs testdata/postgres_apply/*.txtar. They have the commands of TestPipelines,
// and a twin database on which the server runs the plain statements. $OWNER is the source's URL for
// a role that owns the database and is no superuser, and that runs the commands below.
//
//	both SQL                run it in the source and in the twin
//	twin SQL                run it in the twin
//	load start SQL|wait|stop  run it over and over in the source, and in the twin once it has committed
//	online SQL METHOD [FLAG...]  apply it, expect the method, then as same-as-native
//	atomic WRITES SQL METHODS [FLAG...]  apply it under writes, which the twin gets before or after it as the source did
//	killed SQL [FLAG...]    apply it with SIGKILL at every step, then as same-as-native
//	killed-folder DIR       apply it in the same way
//	refused SQL PATTERN [FLAG...]  apply exits 1 with the pattern, then as unchanged
//	same-as-native SQL      stop the load and run it in the twin, then as unchanged
//	dump FILE [OPTION...]   save what pg_dump prints for the twin
//	psql FILE               run it in the twin with psql
//	follow PATTERN [admin]  run the SQL that the pattern's group finds in the last output, with apply or as a superuser
//	unchanged               pg_dump prints the same for both, and nothing is left behind
func TestPostgresApply(t *testing.T) { runApplyScenarios(t, "testdata/postgres_apply", nil) }

func runApplyScenarios(t *testing.T, dir string, more map[string]func(*applyScenario, []string) error) {
	commands := map[string]func(*applyScenario, []string) error{
		"both":           (*applyScenario).both,
		"twin":           func(s *applyScenario, args []string) error { return s.asOwner(s.twin, s.statements(args[0])) },
		"load":           (*applyScenario).steerLoad,
		"online":         (*applyScenario).online,
		"atomic":         (*applyScenario).atomic,
		"killed":         (*applyScenario).killed,
		"refused":        (*applyScenario).refused,
		"same-as-native": (*applyScenario).sameAsNative,
		"unchanged":      func(s *applyScenario, _ []string) error { return s.unchanged() },
		"killed-folder":  func(s *applyScenario, args []string) error { return s.applyKilled(2, args...) },
		"dump":           (*applyScenario).saveDump,
		"psql":           (*applyScenario).psql,
		"follow":         (*applyScenario).follow,
		"version":        (*applyScenario).useVersion,
	}
	maps.Copy(commands, more)
	for name, command := range pipelineCommands {
		if commands[name] == nil {
			commands[name] = func(s *applyScenario, args []string) error { return command(s.pipelineScenario, args) }
		}
	}
	testscript.Run(t, testscript.Params{
		Dir: dir, Cmds: scriptCommands(commands), RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			s := &applyScenario{pipelineScenario: &pipelineScenario{sessions: map[string]*sql.Conn{}, dir: env.WorkDir}}
			setUpScript(env, s)
			env.Defer(func() {
				_ = s.stopLoad() // the scenario has failed already, if it is still running
				s.close()
			})
			return s.setUp(t.Context(), versionFor(env, dir), env.Setenv)
		},
	})
}

type applyScenario struct {
	*pipelineScenario
	twin *sql.DB
	load *testdb.Load
}

func (s *applyScenario) useVersion(args []string) error { return s.setUp(s.ctx, args[0], s.ts.Setenv) }

func (s *applyScenario) setUp(ctx context.Context, version string, setenv func(key, value string)) error {
	if err := s.useShared(ctx, version, setenv); err != nil {
		return err
	}
	setenv("OWNER", fmt.Sprintf("postgres://%s:pw@%s/%[1]s", s.name, s.postgres.Addr))
	return s.makeTwin()
}

// makeTwin gives the source to a role of its name, and makes a twin that belongs to the same.
func (s *applyScenario) makeTwin() (err error) {
	if err := s.exec(s.statements("DROP SCHEMA expected; CREATE ROLE @DB@ LOGIN PASSWORD 'pw'; CREATE ROLE @DB@_app; ALTER DATABASE @DB@ OWNER TO @DB@")); err != nil {
		return err
	}
	if err := s.exec(s.statements("CREATE DATABASE @DB@_twin OWNER @DB@")); err != nil {
		return err
	}
	s.twin, err = s.postgres.Open(s.name + "_twin")
	if err == nil {
		twin := s.twin
		s.cleanup = append(s.cleanup, func() { _ = twin.Close() })
	}
	return err
}

func (s *applyScenario) asOwner(db *sql.DB, statements string) error {
	_, err := db.ExecContext(s.ctx, "SET LOCAL ROLE "+s.name+"; "+statements)
	return err
}

func (s *applyScenario) both(args []string) error {
	if err := s.asOwner(s.db, s.statements(args[0])); err != nil {
		return err
	}
	return s.asOwner(s.twin, s.statements(args[0]))
}

// steerLoad has one writer, so that both databases get the same writes in the same order.
func (s *applyScenario) steerLoad(args []string) error {
	if args[0] == "start" {
		text := s.statements(args[1])
		s.load = testdb.StartLoad(s.ctx, s.db, 1, sampled(80, 200), func(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
			statements := strings.ReplaceAll(text, "@N@", fmt.Sprint(random.IntN(1000)))
			if _, err := conn.ExecContext(ctx, statements); testdb.Retryable(err) {
				return fmt.Errorf("the application was made a victim: %s", err.Error())
			} else if err != nil {
				return err
			}
			_, err := s.twin.ExecContext(ctx, statements)
			return err
		})
	}
	before := s.load.Stats().Commits
	err := eventually("the load", func() (bool, error) { return s.load.Stats().Commits > before+10, s.load.Stats().Err })
	if err != nil || args[0] != "stop" {
		return err
	}
	return s.stopLoad()
}

func (s *applyScenario) stopLoad() error {
	if s.load == nil {
		return nil
	}
	defer func() { s.load = nil }()
	return s.load.Stop().Err
}

func (s *applyScenario) apply(status, arg string, flags []string) error {
	return s.exits(status, slices.Concat([]string{"apply", s.ts.Getenv("OWNER"), "--json", "-e", s.statements(arg)}, flags)...)
}

func (s *applyScenario) online(args []string) error {
	if err := s.apply("0", args[0], args[2:]); err != nil {
		return err
	}
	if !strings.Contains(s.ts.ReadFile("stdout"), `"method":"`+args[1]+`"`) {
		return fmt.Errorf("the method was not %s", args[1])
	}
	return s.sameAsNative(args)
}

func (s *applyScenario) refused(args []string) error {
	if err := s.apply("1", args[0], args[2:]); err != nil {
		return err
	}
	if !regexp.MustCompile(args[1]).MatchString(s.ts.ReadFile("stderr")) {
		return fmt.Errorf("the error does not match %s", args[1])
	}
	return s.unchanged()
}

func (s *applyScenario) follow(args []string) error {
	advice := regexp.MustCompile(args[0]).FindStringSubmatch(s.ts.ReadFile("stdout") + s.ts.ReadFile("stderr"))
	if advice == nil {
		return fmt.Errorf("the output does not match %s", args[0])
	}
	if len(args) > 1 {
		return s.query(s.db, advice[1])
	}
	return s.apply("0", advice[1], nil)
}

func (s *applyScenario) sameAsNative(args []string) error {
	if err := s.stopLoad(); err != nil {
		return err
	}
	if err := s.asOwner(s.twin, strings.ReplaceAll(s.statements(args[0]), " CONCURRENTLY", "")); err != nil {
		return err
	}
	return s.unchanged()
}

func (s *applyScenario) unchanged() error {
	if err := s.stopLoad(); err != nil {
		return err
	}
	if invalid, err := queryTexts(s.ctx, s.db, "SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid"); err != nil || len(invalid) > 0 {
		return errors.Join(err, fmt.Errorf("these indexes are invalid: %v", invalid))
	}
	source, err := dump(s.ctx, s.postgres, s.name)
	if err != nil {
		return err
	}
	twin, err := dump(s.ctx, s.postgres, s.name+"_twin")
	if err != nil {
		return err
	}
	return sameLines("the source", source, "the twin", twin)
}
