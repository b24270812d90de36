package e2e

import (
	"database/sql"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"instep/internal/testdb"
)

// TestTools runs testdata/tools/*.txtar, in which instep takes turns with other migration tools, while the tool
// alone migrates the twin. They run on Postgres with commands of TestPostgresApply, and on MySQL or MariaDB
// with those of TestScenarios. The conditions are [postgres], [mysql] for both of the others, and [all] for INSTEP_TEST_ALL.
//
//	needs PROGRAM   put another tool on the PATH
//	meanwhile SQL   on Postgres, run it in the source without waiting for it
//
// $URL is the source's address, $DSN the same for Go's drivers, and $MIGRATE for golang-migrate. Each has a
// $TWIN_ too, and $DRIVER is postgres or mysql.
func TestTools(t *testing.T) {
	t.Parallel()
	const dir = "testdata/tools"
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		commands := map[string]func(*applyScenario, []string) error{
			"both":          (*applyScenario).both,
			"twin":          func(s *applyScenario, args []string) error { return s.asOwner(s.twin, s.statements(args[0])) },
			"unchanged":     func(s *applyScenario, _ []string) error { return s.unchanged() },
			"meanwhile":     (*applyScenario).meanwhile,
			"killed-folder": func(s *applyScenario, args []string) error { return s.applyKilled(2, args...) },
		}
		for _, name := range []string{"sql", "until", "session", "start", "await", "signal", "finish", "exits"} {
			commands[name] = func(s *applyScenario, args []string) error { return pipelineCommands[name](s.pipelineScenario, args) }
		}
		params := toolParams("postgres", scriptCommands(commands))
		params.Dir = dir
		params.Setup = func(env *testscript.Env) error {
			s := &applyScenario{pipelineScenario: &pipelineScenario{sessions: map[string]*sql.Conn{}, dir: env.WorkDir}}
			setUpScript(env, s)
			env.Defer(s.close)
			if err := s.setUp(t.Context(), versionFor(env, dir), env.Setenv); err != nil {
				return err
			}
			for prefix, suffix := range map[string]string{"": "", "TWIN_": "_twin"} {
				for _, name := range []string{"URL", "DSN", "MIGRATE"} {
					env.Setenv(prefix+name, env.Getenv("OWNER")+suffix+"?sslmode=disable")
				}
			}
			env.Setenv("DRIVER", "postgres")
			return nil
		}
		testscript.Run(t, params)
	})

	files, err := filepath.Glob(dir + "/*.txtar")
	must(t, err)
	for turn, v := range variants[:2] {
		params := toolParams("mysql", scriptCommands(scenarioCommands))
		for i, file := range files {
			if everything || byTurns([]int{0, 1}, i)[0] == turn {
				params.Files = append(params.Files, file)
			}
		}
		params.Setup = func(env *testscript.Env) error {
			w, err := newWorld(t.Context(), v)
			if err != nil {
				return err
			}
			s := &scenario{world: w, sessions: map[string]*sql.Conn{}}
			setUpScript(env, s)
			env.Defer(s.close)
			return exportMySQLAddresses(w, env.Setenv)
		}
		t.Run(v.server, func(t *testing.T) {
			t.Parallel()
			testscript.Run(t, params)
		})
	}
}

func (s *applyScenario) meanwhile(args []string) error {
	statements := s.statements(args[0])
	go func() { _ = s.asOwner(s.db, statements) }() // the scenario looks at its effect
	return s.ctx.Err()
}

func exportMySQLAddresses(w *world, setenv func(key, value string)) error {
	setenv("DRIVER", "mysql")
	for prefix, database := range map[string]string{"": source, "TWIN_": twin} {
		address, err := url.Parse(w.server.URL(database))
		if err != nil {
			return err
		}
		dsn := fmt.Sprintf("%s@tcp(%s)/%s?parseTime=true&charset=utf8mb4", address.User, address.Host, database)
		setenv(prefix+"URL", address.String())
		setenv(prefix+"DSN", dsn)
		setenv(prefix+"MIGRATE", "mysql://"+dsn)
	}
	return nil
}

func toolParams(engine string, commands map[string]func(*testscript.TestScript, bool, []string)) testscript.Params {
	commands = maps.Clone(commands)
	commands["needs"] = func(ts *testscript.TestScript, _ bool, args []string) {
		dirs, err := testdb.MigratorDirs(args[0])
		ts.Check(err)
		ts.Setenv("NODE_PATH", filepath.Dir(dirs[1]))
		ts.Setenv("PATH", strings.Join(append(dirs, ts.Getenv("PATH")), string(os.PathListSeparator)))
	}
	return testscript.Params{
		Cmds: commands, RequireExplicitExec: true,
		Condition: func(word string) (bool, error) {
			if !slices.Contains([]string{"postgres", "mysql", "all"}, word) {
				return false, fmt.Errorf("unknown condition %s", word)
			}
			return word == engine || word == "all" && everything, nil
		},
	}
}
