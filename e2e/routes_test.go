package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

var scenarioHeader = regexp.MustCompile(`(?m)^# From (one of |the first of )?(.+) to (.+)\.$`)

// TestRoutes runs testdata/routes/*.txtar. Each has a line such as one of these, and p.yaml has the
// copies of those sinks. Unless all are asked for, "one of" takes the sources by turns, and "the first of" only that.
//
//	# From mysql, mariadb to clickhouse, postgres.
//	# From one of postgres15, postgres18 to every sink.
//
// They have the conditions of itinerary.meets, $MYSQL for that server's address, the commands of
// TestPipelines, and these:
//
//	mysql kill|start|purge|replace  steer a server of the scenario's own, or make an empty one the source
//	replica start|stop|promote  stop waits until it has caught up; promote makes it the source of p.yaml
//	percona TABLE SQL [FLAG...] alter it with pt-online-schema-change
//	following                   wait until the run in the background follows with every copy
//	status-shows REGEXP         wait until the JSON of instep status matches
//	set NAME REGEXP             as in TestLake
//	[!] pg SQL                  run it in the Postgres copy; the result is stdout
//	pg-until SQL                wait until it gives true there
//	encoding SOURCE [COPY]      start again, with those encodings for the source and the Postgres copy
//	lake TABLE SQL              run it in ClickHouse, with @TABLE@ for that table of the lake
//	pg-holds SQL                it gives true there each time, until the writers have committed more
func TestRoutes(t *testing.T) {
	t.Parallel()
	commands := map[string]func(*pipelineScenario, []string) error{
		"mysql":        (*pipelineScenario).steerMySQL,
		"replica":      (*pipelineScenario).steerReplica,
		"percona":      func(s *pipelineScenario, args []string) error { return s.percona(args[0], args[1], args[2:]...) },
		"following":    func(s *pipelineScenario, _ []string) error { return s.awaitFollowing(s.background) },
		"pg":           func(s *pipelineScenario, args []string) error { return s.query(s.postgresCopy(), args[0]) },
		"status-shows": (*pipelineScenario).awaitStatus,
		"set":          (*pipelineScenario).setFromStdout,
		"pg-holds":     (*pipelineScenario).holdsInPostgres,
		"pg-until":     (*pipelineScenario).untilInPostgres,
		"encoding":     (*pipelineScenario).useEncoding,
		"lake":         (*pipelineScenario).queryLake,
	}
	maps.Copy(commands, pipelineCommands)
	files, err := filepath.Glob("testdata/routes/*.txtar")
	must(t, err)
	for n, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txtar"), func(t *testing.T) {
			t.Parallel()
			for _, plan := range scenarioRoutes(t, file, n) {
				t.Run(plan.from, func(t *testing.T) {
					t.Parallel()
					testscript.Run(t, testscript.Params{
						Files: []string{file}, Cmds: scriptCommands(commands), RequireExplicitExec: true,
						Condition: func(condition string) (bool, error) { return plan.meets(condition), nil },
						Setup:     func(env *testscript.Env) error { return setUpPipeline(t.Context(), env, plan) },
					})
				})
			}
		})
	}
}

func scenarioRoutes(t *testing.T, file string, n int) (plans []itinerary) {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	header := scenarioHeader.FindStringSubmatch(string(text))
	if header == nil {
		t.Fatalf("%s does not name its routes", file)
	}
	sources, to := strings.Split(header[2], ", "), strings.Split(header[3], ", ")
	if header[3] == "every sink" {
		to = slices.Sorted(maps.Keys(sinks))
	}
	switch {
	case everything:
	case header[1] == "the first of ":
		sources = sources[:1]
	case header[1] != "":
		sources = byTurns(sources, n)
	}
	for _, from := range sources {
		plans = append(plans, itinerary{from: from, to: to})
	}
	return plans
}

func (s *pipelineScenario) awaitStatus(args []string) error {
	return s.withOutput(eventually(args[0], func() (bool, error) {
		status, err := s.start(s.dir, "status", "p.yaml", "--json")
		if err != nil {
			return false, err
		}
		_, err = status.wait()
		return regexp.MustCompile(args[0]).MatchString(status.stdout.String()), err
	}))
}

func (s *pipelineScenario) useEncoding(names []string) error {
	plan := s.itinerary
	plan.encoding = names[0]
	plan.copyEncoding = strings.Join(names[1:], "")
	return s.use(s.ctx, plan, s.ts.Setenv)
}

func (s *pipelineScenario) untilInPostgres(args []string) error {
	return s.withOutput(eventually(args[0], func() (done bool, err error) {
		err = s.postgresCopy().QueryRowContext(s.ctx, args[0]).Scan(&done)
		return done, err
	}))
}
