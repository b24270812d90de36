package e2e

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"instep/internal/testdb"
)

// TestPipelines runs testdata/pipelines/*.txtar. Beside testscript's own commands they have those
// below, where SQL is a file whose name ends in .sql, or else the statements themselves.
// p.yaml is a pipeline with a mirror in the ClickHouse database $MIRROR and a log in $LOG. In SQL,
// @MIRROR@, @LOG@ and @DB@ stand for those and for the source's name. $SOURCE, $PG and $CH are the
// source's URL and the servers' addresses, and $LISTEN is a free one.
//
//	version N                   use that version of Postgres, and not either
//	own [copies] SETTING...     switch to a source's server of the scenario's own, and copies' too
//	postgres kill|stop|start|save|restore, clickhouse kill|start
//	postgres standby SETTING...|switchover  start a standby of the source, or put that in its place
//	standby SQL, standby-until SQL  as sql and until, on that standby
//	clickhouse balance|rebalance  put a proxy before it in p.yaml, or have that lead to a new server
//	takeover ARG..., holder SIGNAL  start a second process in the background; signal the first
//	pipeline [top|copy|source=TEXT]...  write p.yaml with further lines, or another source
//	[!] sql SQL, [!] ch SQL     run it in the source, or in ClickHouse; the result is stdout
//	ch-storage TABLE SQL        the same, with @TABLE@ for what stores the table in the mirror
//	ch-lines SQL                the same, line by line
//	until SQL, ch-until SQL     wait until it gives true, or 1
//	session NAME SQL            run it in the source, on a connection that stays open
//	writers start SQL|wait|stop run it over and over in transactions, none of which may fail
//	catch-up [FLAG...]          run p.yaml until it has caught up, then as same
//	[!] same [DATABASE]         both copies, or that one, equal the source
//	becomes-same                they soon do
//	[!] lacks TEXT              no table of either copy holds it
//	start ARG...                run instep --json in the background
//	await, signal, finish, exits, example  as in TestScenarios
//	get PATH                    the status and the body from $LISTEN are stdout
func TestPipelines(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/pipelines", Cmds: scriptCommands(pipelineCommands), RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			return setUpPipeline(t.Context(), env, toClickHouse(versionFor(env, "testdata/pipelines")))
		},
	})
}

func toClickHouse(version string) itinerary {
	return itinerary{from: "postgres" + version, to: []string{"clickhouse"}}
}

func setUpPipeline(ctx context.Context, env *testscript.Env, plan itinerary) error {
	s := &pipelineScenario{sessions: map[string]*sql.Conn{}, dir: env.WorkDir}
	setUpScript(env, s)
	env.Defer(s.close)
	return s.use(ctx, plan, env.Setenv)
}

// versionFor gives a folder's scenarios the versions of Postgres by turns, unless one is asked for.
func versionFor(env *testscript.Env, dir string) string {
	files, _ := filepath.Glob(filepath.Join(dir, "*.txtar")) // the pattern is well formed
	name := strings.TrimPrefix(filepath.Base(env.WorkDir), "script-")
	turn := slices.Index(files, filepath.Join(dir, name+".txtar"))
	version := cmp.Or(os.Getenv("INSTEP_TEST_POSTGRES_VERSION"), byTurns([]string{"15", "18"}, turn)[0])
	env.T().Log("Postgres", version)
	return version
}

type pipelineScenario struct {
	*route
	script
	dir      string
	sessions map[string]*sql.Conn
	writers  *testdb.Load
	replica  *testdb.MySQL
	failover failover
}

var pipelineCommands = map[string]func(*pipelineScenario, []string) error{
	"version":       func(s *pipelineScenario, args []string) error { return s.useShared(s.ctx, args[0], s.ts.Setenv) },
	"own":           (*pipelineScenario).useOwn,
	"postgres":      (*pipelineScenario).steerPostgres,
	"clickhouse":    (*pipelineScenario).steerClickHouse,
	"pipeline":      (*pipelineScenario).writePipeline,
	"sql":           func(s *pipelineScenario, args []string) error { return s.query(s.db, args[0]) },
	"ch":            (*pipelineScenario).queryClickHouse,
	"until":         (*pipelineScenario).until,
	"ch-storage":    (*pipelineScenario).queryStorage,
	"ch-lines":      (*pipelineScenario).eachInClickHouse,
	"ch-until":      (*pipelineScenario).untilInClickHouse,
	"session":       (*pipelineScenario).session,
	"writers":       (*pipelineScenario).steerWriters,
	"catch-up":      (*pipelineScenario).catchUp,
	"same":          (*pipelineScenario).checkSame,
	"becomes-same":  func(s *pipelineScenario, _ []string) error { return s.withOutput(s.becomesSame(s.name + "_p")) },
	"start":         (*pipelineScenario).startInBackground,
	"await":         func(s *pipelineScenario, args []string) error { return s.background.await(regexp.MustCompile(args[0])) },
	"signal":        func(s *pipelineScenario, args []string) error { return s.background.signal(args[0]) },
	"finish":        func(s *pipelineScenario, args []string) error { return s.expect(s.background, args[0]) },
	"exits":         func(s *pipelineScenario, args []string) error { return s.exits(args[0], args[1:]...) },
	"lacks":         func(s *pipelineScenario, args []string) error { return s.lacks(s.name+"_p", args[0]) },
	"example":       (*pipelineScenario).example,
	"standby":       func(s *pipelineScenario, args []string) error { return s.query(s.failover.standby.DB, args[0]) },
	"standby-until": (*pipelineScenario).untilOnStandby,
	"takeover":      (*pipelineScenario).startSecond,
	"holder":        func(s *pipelineScenario, args []string) error { return s.failover.holder.signal(args[0]) },
	"get":           (*pipelineScenario).get,
}

func (s *pipelineScenario) useShared(ctx context.Context, version string, setenv func(key, value string)) error {
	return s.use(ctx, toClickHouse(version), setenv)
}

func (s *pipelineScenario) useOwn(settings []string) error {
	plan := s.itinerary
	plan.ownSource, plan.settings = true, settings
	if len(settings) > 0 && settings[0] == "copies" {
		plan.ownCopies, plan.settings = true, settings[1:]
	}
	if plan.meets("postgres") {
		plan.from = "postgres18"
	}
	return s.use(s.ctx, plan, s.ts.Setenv)
}

func (s *pipelineScenario) use(ctx context.Context, plan itinerary, setenv func(key, value string)) (err error) {
	s.close()
	s.route, err = newRoute(ctx, plan)
	if err != nil {
		return err
	}
	for key, value := range map[string]string{"DB": s.name, "MIRROR": s.name + "_p_mirror", "LOG": s.name + "_p_log", "SOURCE": s.origin.url()} {
		setenv(key, value)
	}
	if s.clickhouse != nil {
		setenv("CH", s.clickhouse.Addr)
	}
	if s.postgres != nil {
		setenv("PG", s.postgres.Addr)
	} else {
		setenv("MYSQL", s.mysql.Addr)
	}
	return s.writePipeline(nil)
}

func (s *pipelineScenario) close() {
	if s.route == nil {
		return
	}
	if s.writers != nil {
		s.writers.Stop()
	}
	for _, conn := range s.sessions {
		_, _ = conn.ExecContext(context.Background(), "ROLLBACK") // the server may be gone
		conn.Close()
	}
	s.route.close()
}

func (s *pipelineScenario) steerPostgres(args []string) error {
	s.db.SetMaxIdleConns(0)
	switch args[0] {
	case "kill":
		s.postgres.Kill()
	case "stop":
		s.postgres.Stop()
	case "standby":
		return s.startStandby(args[1:])
	case "switchover":
		return s.postgres.SwitchOver(s.ctx, s.failover.standby)
	case "save":
		return s.postgres.Save()
	case "restore":
		return s.postgres.Restore()
	default:
		return s.postgres.Start(s.ctx)
	}
	return nil
}

func (s *pipelineScenario) steerClickHouse(args []string) error {
	switch args[0] {
	case "kill":
		s.clickhouse.Kill()
		return nil
	case "balance":
		return s.balance()
	case "rebalance":
		return s.rebalance()
	}
	return s.clickhouse.Start(s.ctx)
}

func (s *pipelineScenario) writePipeline(args []string) error {
	p := pipelineFile{name: "p"}
	for _, arg := range args {
		switch key, text, _ := strings.Cut(arg, "="); key {
		case "top":
			p.top = append(p.top, text)
		case "copy":
			p.copy = append(p.copy, text)
		default:
			p.source = text
		}
	}
	return s.writePipelineFile(s.dir, p)
}

func (s *pipelineScenario) statements(arg string) string {
	return strings.NewReplacer("@MIRROR@", s.name+"_p_mirror", "@LOG@", s.name+"_p_log", "@DB@", s.name).Replace(s.origin.spell(s.text(arg)))
}

func (s *pipelineScenario) query(db queryer, arg string) error {
	text := s.statements(arg)
	if !strings.HasPrefix(text, "SELECT") || strings.Contains(text, ";") {
		_, err := db.ExecContext(s.ctx, text)
		return err
	}
	rows, err := queryTexts(s.ctx, db, text)
	for _, row := range rows {
		fmt.Fprintln(s.ts.Stdout(), strings.Join(row, "\t"))
	}
	return err
}

func (s *pipelineScenario) queryClickHouse(args []string) error {
	result, err := s.clickhouse.Query(s.ctx, s.statements(args[0]))
	fmt.Fprint(s.ts.Stdout(), result)
	return err
}

func (s *pipelineScenario) eachInClickHouse(args []string) error {
	for line := range strings.Lines(s.text(args[0])) {
		if err := s.queryClickHouse([]string{line}); err != nil {
			return err
		}
	}
	return nil
}

func (s *pipelineScenario) queryStorage(args []string) error {
	name, err := s.clickhouse.Query(s.ctx, s.statements("SELECT database || '.' || name FROM system.tables WHERE database = '@MIRROR@' AND match(name, '^"+args[0]+"_instep_[0-9]')"))
	if err != nil {
		return err
	}
	return s.queryClickHouse([]string{strings.ReplaceAll(args[1], "@TABLE@", strings.TrimSpace(name))})
}

func (s *pipelineScenario) withOutput(err error) error {
	if err != nil && s.background != nil {
		return fmt.Errorf("%w\n%s", err, s.background)
	}
	return err
}

func (s *pipelineScenario) until(args []string) error {
	return s.withOutput(eventually(args[0], func() (done bool, err error) {
		err = s.db.QueryRowContext(s.ctx, s.statements(args[0])).Scan(&done)
		return done, err
	}))
}

func (s *pipelineScenario) untilInClickHouse(args []string) error {
	return s.withOutput(eventually(args[0], func() (bool, error) {
		time.Sleep(40 * time.Millisecond)
		result, _ := s.clickhouse.Query(s.ctx, s.statements(args[0])) // what it reads may not exist yet
		return result == "1\n", nil
	}))
}

func (s *pipelineScenario) session(args []string) (err error) {
	if s.sessions[args[0]] == nil {
		s.sessions[args[0]], err = s.db.Conn(s.ctx)
		if err != nil {
			return err
		}
	}
	return s.query(s.sessions[args[0]], args[1])
}

func (s *pipelineScenario) steerWriters(args []string) error {
	if args[0] == "start" {
		text := s.statements(args[1])
		s.writers = testdb.StartLoad(s.ctx, s.db, 2, sampled(60, 150), func(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
			_, err := conn.ExecContext(ctx, strings.ReplaceAll(text, "@N@", fmt.Sprint(random.IntN(1000))))
			return err
		})
	}
	before := s.writers.Stats().Commits
	err := eventually("the writers", func() (bool, error) { return s.writers.Stats().Commits > before+20, s.writers.Stats().Err })
	if args[0] == "stop" {
		err, s.writers = errors.Join(err, s.writers.Stop().Err), nil
	}
	return err
}

func (s *pipelineScenario) catchUp(flags []string) error {
	if err := s.exits("0", append([]string{"run", "p.yaml", "--until-caught-up"}, flags...)...); err != nil {
		return err
	}
	return s.checkSame(nil)
}

func (s *pipelineScenario) checkSame(args []string) error {
	if len(args) > 0 {
		return s.sameIn(args[0])
	}
	return s.same(s.name + "_p")
}

func (s *pipelineScenario) startInBackground(args []string) (err error) {
	s.background, err = s.start(s.dir, append(args, "--json")...)
	return err
}
