package e2e

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/rogpeppe/go-internal/testscript"

	"instep/internal/testdb"
)

// TestSubscribers runs testdata/subscribers/*.txtar. A scenario has four databases: a source, its
// twin, and the subscribers near and far, of which near feeds far. Writers rewrite rows of every table
// that has an id and an n, and some of their transactions hold near up: for a moment, or for as long as
// its rig.beat has a row 0. p.yaml lists the subscribers.
//
//	servers VERSION SQL     make the databases, with that schema; the SQL's INSERTs go only to the source and the twin
//	subscribe FOR [WITH]    publish on the source and on near, subscribe, and start the writers
//	slony TABLE...          or have Slony-I feed near, and nothing far
//	pipeline NAME...        list only these subscribers
//	[!] on NAME SQL         run it there; the result is stdout
//	spread ARG...           apply to p.yaml, run the same SQL on the twin, then as agree
//	spread-exec FILE        the same, with psql sending the file through exec
//	killed ARG...           the same with SIGKILL at each step, after which replication must still work
//	refused PATTERN ARG...  apply exits 1 with the pattern
//	[!] agree               once the apply workers have been restarted, every subscriber has the
//	                        source's rows and definitions, no worker has failed, and the source has the twin's
//	start, await, signal, finish, exits  as in TestScenarios
//
// The commands run as a role that is no superuser on Postgres 18, where that can own a subscription.
func TestSubscribers(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/subscribers", RequireExplicitExec: true,
		Cmds: scriptCommands(map[string]func(*topologyScenario, []string) error{
			"servers": (*topologyScenario).makeServers, "subscribe": (*topologyScenario).subscribe, "slony": (*topologyScenario).startSlony, "pipeline": (*topologyScenario).list, "on": (*topologyScenario).on,
			"spread": (*topologyScenario).spread, "killed": (*topologyScenario).killed, "refused": (*topologyScenario).refused,
			"spread-exec": (*topologyScenario).spreadThroughExec,
			"agree":       func(f *topologyScenario, _ []string) error { return f.agree() },
			"await":       func(f *topologyScenario, args []string) error { return f.background.await(regexp.MustCompile(args[0])) },
			"signal":      func(f *topologyScenario, args []string) error { return f.background.signal(args[0]) },
			"finish":      func(f *topologyScenario, args []string) error { return f.expect(f.background, args[0]) },
			"exits":       func(f *topologyScenario, args []string) error { return f.exits(args[0], args[1:]...) },
			"start": func(f *topologyScenario, args []string) (err error) {
				f.background, err = f.start(f.dir, append(args, "--json")...)
				return err
			},
		}),
		Setup: func(env *testscript.Env) error {
			f := &topologyScenario{route: &route{ctx: t.Context(), name: fmt.Sprintf("e2e%d", routes.Add(1))}, dir: env.WorkDir, members: map[string]*member{}}
			setUpScript(env, f)
			env.Defer(f.close)
			return nil
		},
	})
}

type topologyScenario struct {
	*route
	script
	dir     string
	members map[string]*member
	chain   []string // the subscribers, upstream first
	role    string
	slony   bool
	load    *testdb.Load
	beats   int
}

type member struct {
	server   *testdb.Postgres
	database string
	// db is the role's, and admin a superuser's.
	db, admin *sql.DB
}

var fleetSettings = []string{"max_logical_replication_workers=40", "max_worker_processes=48", "wal_retrieve_retry_interval=50ms", "wal_writer_delay=20ms"}

func (f *topologyScenario) url(addr string, m *member) string {
	return fmt.Sprintf("postgres://%s:pw@%s/%s?sslmode=disable", f.role, addr, m.database)
}

func (f *topologyScenario) makeServers(args []string) error {
	settings := slices.Concat(testdb.HastyPostgres, fleetSettings)
	f.role = f.name
	if args[0] == "18" {
		settings = append(settings, "max_active_replication_origins=40")
	}
	server, err := serverFor(f.route, "topology"+args[0], false, func(ctx context.Context) (*testdb.Postgres, error) {
		return testdb.StartPostgres(ctx, args[0], settings...)
	})
	if err != nil {
		return err
	}
	rights := "REPLICATION IN ROLE pg_create_subscription"
	if args[0] != "18" {
		rights = "SUPERUSER"
	}
	if _, err := server.DB.ExecContext(f.ctx, "CREATE ROLE "+f.role+" LOGIN PASSWORD 'pw' "+rights); err != nil {
		return err
	}
	for _, name := range []string{"source", "twin", "near", "far"} {
		m := &member{server: server, database: f.name + "_" + name}
		if err := f.makeMember(name, m, f.text(args[1])); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	f.ts.Setenv("SOURCE", f.url(server.Addr, f.members["source"]))
	f.ts.Setenv("NEAR", f.url(server.Addr, f.members["near"]))
	f.ts.Setenv("DB", f.name)
	return nil
}

func (f *topologyScenario) makeMember(name string, m *member, schema string) (err error) {
	if _, err := m.server.DB.ExecContext(f.ctx, "CREATE DATABASE "+m.database+" OWNER "+f.role); err != nil {
		return err
	}
	config, err := pgx.ParseConfig(f.url(m.server.Addr, m) + "&default_query_exec_mode=simple_protocol")
	if err != nil {
		return err
	}
	m.admin, err = m.server.Open(m.database)
	if err != nil {
		return err
	}
	m.db, f.members[name] = stdlib.OpenDB(*config), m
	f.cleanup = append(f.cleanup, func() {
		for _, sql := range []string{"ALTER SUBSCRIPTION feed DISABLE", "ALTER SUBSCRIPTION feed SET (slot_name = NONE)", "DROP SUBSCRIPTION feed"} {
			_, _ = m.admin.Exec(sql) // it may have none
		}
		_, _ = m.db.Close(), m.admin.Close()
	})
	if name == "near" || name == "far" {
		schema = regexp.MustCompile(`(?m)^INSERT .*$`).ReplaceAllString(schema, "")
	}
	_, err = m.db.ExecContext(f.ctx, rigSQL+schema)
	return err
}

// rigSQL makes what the writers use. They cannot know the tables' names, which change under them.
const rigSQL = `CREATE SCHEMA rig; CREATE TABLE rig.beat (id int PRIMARY KEY);
	CREATE FUNCTION rig.brake() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
	  PERFORM pg_sleep(0.15) WHERE NEW.id < 0;
	  WHILE NEW.id < 0 AND EXISTS (SELECT FROM rig.beat WHERE id = 0) LOOP PERFORM pg_sleep(0.05); END LOOP;
	  RETURN NEW; END';
	CREATE FUNCTION rig.churn(k int) RETURNS void LANGUAGE plpgsql AS $$
	DECLARE t text; stored text; r jsonb;
	BEGIN
	  SELECT (array_agg(oid::regclass::text))[1 + k % nullif(count(*), 0)] INTO t FROM pg_class c WHERE relkind IN ('r', 'p') AND NOT relispartition AND relnamespace::regnamespace::text !~ '^(pg_|instep|_shop)'
	    AND (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attname IN ('id', 'n')) = 2;
	  EXECUTE format('UPDATE %s SET n = n + 1 WHERE id::text = $1::text AND id = $1', t) USING k;
	  IF k % 3 = 0 AND NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = t::regclass) THEN
	    SELECT string_agg(quote_ident(attname), ', ') INTO stored FROM pg_attribute WHERE attrelid = t::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = '';
	    EXECUTE format('WITH gone AS (DELETE FROM %s WHERE id = $1 RETURNING *) INSERT INTO %1$s (%s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM gone', t, stored) USING k + 1;
	  END IF;
	EXCEPTION WHEN undefined_table OR undefined_column OR invalid_schema_name OR null_value_not_allowed THEN NULL;
	END $$;
`

func (f *topologyScenario) exec(name string, statements ...string) error {
	for _, sql := range statements {
		if _, err := f.members[name].db.ExecContext(f.ctx, sql); err != nil {
			return fmt.Errorf("%s: %w in: %s", name, err, sql)
		}
	}
	return nil
}

func (f *topologyScenario) subscribe(args []string) error {
	publication := "CREATE PUBLICATION feed FOR " + args[0]
	for _, name := range []string{"source", "twin", "near"} {
		if err := f.exec(name, publication); err != nil {
			return err
		}
	}
	from := "source"
	for _, to := range []string{"near", "far"} {
		host, port, _ := net.SplitHostPort(f.members[from].server.Addr)
		slot := f.name + "_" + to
		if err := f.exec(from, "SELECT pg_create_logical_replication_slot('"+slot+"', 'pgoutput')"); err != nil {
			return err
		}
		err := f.exec(to, fmt.Sprintf("CREATE SUBSCRIPTION feed CONNECTION 'host=%s port=%s dbname=%s user=%s password=pw' PUBLICATION feed WITH (%s)",
			host, port, f.members[from].database, f.role, strings.Join(append([]string{"create_slot = false", "slot_name = " + slot}, args[1:]...), ", ")))
		if err != nil {
			return err
		}
		if err := f.until(to, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"); err != nil {
			return err
		}
		from = to
	}
	return f.begin("near", "far")
}

func (f *topologyScenario) startSlony(tables []string) error {
	cluster, err := f.members["source"].server.StartSlony(f.ctx, f.members["source"].database, f.members["near"].database, append(tables, "rig.beat"))
	if err != nil {
		return err
	}
	f.slony, f.cleanup = true, append(f.cleanup, cluster.Close)
	return f.begin("near")
}

func (f *topologyScenario) begin(chain ...string) error {
	f.chain = chain
	f.cleanup = append(f.cleanup, func() { _ = f.stopWriters() }) // the scenario has its verdict
	f.startWriters()
	if err := f.list(chain); err != nil {
		return err
	}
	return f.exec("near", "CREATE TRIGGER brake BEFORE INSERT ON rig.beat FOR EACH ROW EXECUTE FUNCTION rig.brake(); ALTER TABLE rig.beat ENABLE ALWAYS TRIGGER brake")
}

func (f *topologyScenario) startWriters() {
	f.load = testdb.StartLoad(f.ctx, f.members["source"].db, 1, sampled(40, 100), func(ctx context.Context, conn *sql.Conn, random *rand.Rand) error {
		statement := fmt.Sprintf("SELECT rig.churn(%d)", random.IntN(1000))
		if random.IntN(40) == 0 {
			statement = "INSERT INTO rig.beat SELECT least(min(id), 0) - 1 FROM rig.beat"
		}
		_, err := conn.ExecContext(ctx, statement)
		if testdb.Retryable(err) {
			return fmt.Errorf("the application was made a victim: %s", err.Error())
		}
		return err
	})
}

func (f *topologyScenario) stopWriters() error {
	if f.load == nil {
		return nil
	}
	defer func() { f.load = nil }()
	return f.load.Stop().Err
}

func (f *topologyScenario) list(names []string) error {
	return f.writePipeline(names, f.members["source"].server.Addr)
}

// writePipeline takes a name that is no member's for a server that is down.
func (f *topologyScenario) writePipeline(names []string, addr string) error {
	text := "name: p\nsource: " + f.url(addr, f.members["source"]) + "\nsubscribers:\n"
	for _, name := range slices.Backward(names) {
		if m := f.members[name]; m != nil {
			text += "  - " + f.url(addr, m) + "\n"
		} else if down, err := testdb.FreeAddress(f.ctx); err != nil {
			return err
		} else {
			text += "  - " + f.url(down, &member{database: name}) + "\n"
		}
	}
	return os.WriteFile(filepath.Join(f.dir, "p.yaml"), []byte(text), 0o600)
}

func (f *topologyScenario) on(args []string) error {
	text := strings.ReplaceAll(f.text(args[1]), "@DB@", f.name)
	if !strings.HasPrefix(text, "SELECT") {
		return f.exec(args[0], text)
	}
	rows, err := queryTexts(f.ctx, f.members[args[0]].db, text)
	for _, row := range rows {
		fmt.Fprintln(f.ts.Stdout(), strings.Join(row, "\t"))
	}
	return err
}

func (f *topologyScenario) until(name, condition string) error {
	return eventually(condition+" on "+name, func() (done bool, err error) {
		err = f.members[name].admin.QueryRowContext(f.ctx, "SELECT coalesce(("+condition+"), false)").Scan(&done)
		if err == nil && !f.slony {
			err = f.checkWorkers()
		}
		return done, err
	})
}

func (f *topologyScenario) checkWorkers() error {
	for _, name := range f.chain {
		failed, err := queryTexts(f.ctx, f.members[name].admin, `SELECT FROM pg_stat_subscription_stats JOIN pg_subscription s ON s.oid = subid
			JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database() AND apply_error_count + sync_error_count > 0`)
		if err != nil || len(failed) > 0 {
			return errors.Join(err, fmt.Errorf("replication to %s has stopped at an error:\n%s", name, f.members[name].server.Errors()))
		}
	}
	return nil
}

// flows waits until a new row of the source has reached the last subscriber.
func (f *topologyScenario) flows() error {
	f.beats++
	if err := f.exec("source", fmt.Sprintf("INSERT INTO rig.beat VALUES (%d)", f.beats)); err != nil {
		return err
	}
	return f.until(f.chain[len(f.chain)-1], fmt.Sprintf("SELECT true FROM rig.beat WHERE id = %d", f.beats))
}

func (f *topologyScenario) spread(args []string) error {
	if err := f.exits("0", append([]string{"apply", "p.yaml", "--json", "--retry-for", "30s"}, args...)...); err != nil {
		stopped := f.checkWorkers()
		return errors.Join(err, stopped)
	}
	return f.repeatOnTwin(args)
}

func (f *topologyScenario) spreadThroughExec(args []string) error {
	psql, err := f.members["source"].server.Command(f.ctx, "psql")
	if err != nil {
		return err
	}
	if err := f.exits("0", "exec", "p.yaml", "--json", "--retry-for", "30s", "--", psql.Path, "--no-psqlrc", stopOnError, "--file="+args[0]); err != nil {
		return err
	}
	return f.repeatOnTwin(args)
}

func (f *topologyScenario) repeatOnTwin(args []string) error {
	for i, arg := range args {
		if strings.HasSuffix(arg, ".sql") || i > 0 && args[i-1] == "-e" {
			if err := f.exec("twin", strings.ReplaceAll(f.text(arg), " CONCURRENTLY", "")); err != nil {
				return err
			}
		}
	}
	return f.agree()
}

func (f *topologyScenario) killed(args []string) error {
	k, err := startKiller(f.route, f.members["source"].server.Addr, sampled(9, 1))
	if err == nil {
		err = f.writePipeline(f.chain, k.addr)
	}
	if err == nil {
		err = k.killEach(f.dir, append([]string{"apply", "p.yaml"}, args...), f.flows)
	}
	if err != nil {
		return err
	}
	if err := f.list(f.chain); err != nil {
		return err
	}
	return f.repeatOnTwin(args)
}

func (f *topologyScenario) refused(args []string) error {
	if err := f.exits("1", append([]string{"apply", "p.yaml"}, args[1:]...)...); err != nil {
		return err
	}
	if !regexp.MustCompile(args[0]).MatchString(f.ts.ReadFile("stderr")) {
		return fmt.Errorf("the error does not match %s", args[0])
	}
	return nil
}

// restartWorkers makes each forget what it has cached, and has the writers go on for a while.
func (f *topologyScenario) restartWorkers() error {
	for _, name := range f.chain {
		const workers = "FROM pg_stat_activity WHERE datname = current_database() AND backend_type LIKE 'logical replication%'"
		if f.slony {
			break
		}
		if err := f.exec(name, "ALTER SUBSCRIPTION feed DISABLE"); err != nil {
			return err
		}
		if err := f.until(name, "SELECT count(*) = 0 "+workers); err != nil {
			return err
		}
		if err := f.exec(name, "ALTER SUBSCRIPTION feed ENABLE"); err != nil {
			return err
		}
	}
	before := f.load.Stats().Commits
	return eventually("the writers", func() (bool, error) { return f.load.Stats().Commits > before+30, f.load.Stats().Err })
}

func (f *topologyScenario) agree() error {
	defer f.startWriters()
	if err := f.flows(); err != nil {
		return err
	}
	if err := f.restartWorkers(); err != nil {
		return err
	}
	if err := f.stopWriters(); err != nil {
		return err
	}
	if err := f.flows(); err != nil {
		return err
	}
	dumps := map[string][]string{}
	for _, name := range append([]string{"source", "twin"}, f.chain...) {
		lines, err := dump(f.ctx, f.members[name].server, "--no-publications", "--no-subscriptions", "--exclude-schema=rig", "--exclude-schema=_shop", f.members[name].database)
		// A sequence's value is not replicated, and Slony's triggers differ from node to node.
		dumps[name] = slices.DeleteFunc(lines, func(line string) bool {
			return strings.Contains(line, "setval(") || strings.Contains(line, "_shop") || line == "\n" || strings.HasPrefix(line, "--")
		})
		if err != nil {
			return err
		}
	}
	errs := []error{sameLines("the source", withoutRows(dumps["source"]), "the twin", withoutRows(dumps["twin"]))}
	for _, name := range slices.Sorted(maps.Keys(dumps)) {
		if slices.Contains(f.chain, name) {
			errs = append(errs, sameLines("the source", dumps["source"], name, dumps[name]))
		}
	}
	return errors.Join(errs...)
}

func withoutRows(lines []string) []string {
	copying := false
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		copying = strings.HasPrefix(line, "COPY ") || copying && line != "\\.\n"
		return copying
	})
}
