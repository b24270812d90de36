package e2e

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"instep/internal/testdb"
)

// TestScenarios runs testdata/mysql/*.txtar. Beside testscript's own commands they have those
// below, where SQL is a file whose name ends in .sql, or else the statements themselves.
// $SOURCE is the source's URL, and $ADDR the server's host and port.
//
//	server OPTION...            switch to a server of the scenario's own
//	server galera|group         the same, as the one node of Galera or of multi-primary Group Replication
//	server restart              SIGKILL that server and start it again
//	reset                       start again with empty databases
//	both SQL                    run it in the source and in the twin
//	[!] sql SQL                 run it in the source; the result is stdout
//	[!] twin SQL                the same, in the twin
//	twin-at-once SQL            send it to the twin as one query, as golang-migrate does
//	until SQL                   wait until it gives 1 in the source
//	[!] session NAME SQL [meanwhile]  run it in the source, on a connection that stays open
//	disconnect                  end every connection but those sessions and the writers
//	writers start SQL|wait|stop see type writers
//	start ARG...                run instep --json in the background
//	stall-at ID ARG...          the same, but the copy of t into t_shadow cannot pass that id
//	                            until "session gate ROLLBACK"
//	await PATTERN               wait for its output to match
//	signal KILL|TERM|STOP|CONT  send it a signal
//	finish STATUS               wait for it to exit; its output is stdout and stderr
//	exits STATUS ARG...         run instep and expect the status
//	same-as-native SQL          run it in the twin, then as unchanged
//	unchanged                   the source equals the twin, and nothing is left behind
//	online SQL [FLAG...]        apply it, expect a rebuild, then as same-as-native
//	refused SQL PATTERN [FLAG...]  apply exits 1 with the pattern, then as unchanged
//	replica start|sql SQL|same  a replica of the server, at $REPLICA
//	dump FILE [OPTION...]       save what mysqldump prints for the twin
//	get PATH                    the status and the body from $LISTEN, a free address, are stdout
//	example PAGE TEXT [OLD NEW]...  run a block of the docs
//	expand FROM TO              copy a file, filling in $VARIABLES
//
// Each runs under the variants, which are its conditions: [mysql], [mariadb], [binlog], [triggers].
func TestScenarios(t *testing.T) {
	t.Parallel()
	runScenarios(t, "testdata/mysql/*.txtar", scenarioCommands, func(*testscript.Env, *world) error { return nil })
}

// runScenarios runs some files under the variants. Prepare ends the set-up of each.
func runScenarios(t *testing.T, pattern string, commands map[string]func(*scenario, []string) error, prepare func(*testscript.Env, *world) error) {
	shares, err := scenariosByVariant(pattern)
	must(t, err)
	for v, files := range shares {
		wrapper := t.TempDir()
		must(t, v.wrap(wrapper))
		t.Run(v.String(), func(t *testing.T) {
			t.Parallel()
			testscript.Run(t, testscript.Params{
				Files: files, Cmds: scriptCommands(commands), RequireExplicitExec: true,
				Condition: func(word string) (bool, error) { return v.is(word), nil },
				Setup: func(env *testscript.Env) error {
					w, err := newWorld(t.Context(), v)
					if err != nil {
						return err
					}
					s := &scenario{world: w, sessions: map[string]*sql.Conn{}}
					setUpScript(env, s)
					env.Setenv("PATH", wrapper+string(os.PathListSeparator)+env.Getenv("PATH"))
					env.Defer(func() { s.close() })
					s.export(env.Setenv)
					return prepare(env, w)
				},
			})
		})
	}
}

type scenario struct {
	*world
	script
	sessions map[string]*sql.Conn
	replica  *testdb.MySQL
}

var scenarioCommands = map[string]func(*scenario, []string) error{
	"server":         (*scenario).switchServer,
	"reset":          func(s *scenario, _ []string) error { return s.reset() },
	"both":           func(s *scenario, args []string) error { return s.both(s.text(args[0])) },
	"sql":            func(s *scenario, args []string) error { return s.query(source, args[0]) },
	"twin":           func(s *scenario, args []string) error { return s.query(twin, args[0]) },
	"twin-at-once":   (*scenario).twinAtOnce,
	"until":          (*scenario).until,
	"session":        (*scenario).session,
	"disconnect":     (*scenario).disconnect,
	"writers":        (*scenario).steerWriters,
	"start":          (*scenario).startInBackground,
	"stall-at":       (*scenario).stallAt,
	"await":          func(s *scenario, args []string) error { return s.background.await(regexp.MustCompile(args[0])) },
	"signal":         func(s *scenario, args []string) error { return s.background.signal(args[0]) },
	"finish":         func(s *scenario, args []string) error { return s.expect(s.background, args[0]) },
	"exits":          func(s *scenario, args []string) error { return s.exits(args[0], args[1:]...) },
	"same-as-native": func(s *scenario, args []string) error { return s.sameAsNative(s.text(args[0])) },
	"unchanged":      func(s *scenario, _ []string) error { return s.sameAsTwin() },
	"online":         (*scenario).online,
	"refused":        (*scenario).refused,
	"replica":        (*scenario).steerReplica,
	"example":        (*scenario).example,
	"get":            (*scenario).get,
	"dump": func(s *scenario, args []string) error {
		text, err := s.server.Client(s.ctx, "mysqldump", nil, append(args[1:], twin)...)
		if err != nil {
			return err
		}
		return os.WriteFile(s.ts.MkAbs(args[0]), []byte(strings.ReplaceAll(text, twin, source)), 0o600)
	},
	"expand": func(s *scenario, args []string) error {
		return os.WriteFile(s.ts.MkAbs(args[1]), []byte(os.Expand(s.ts.ReadFile(args[0]), s.ts.Getenv)), 0o600)
	},
}

func (s *scenario) export(setenv func(key, value string)) {
	setenv("SOURCE", s.server.URL(source))
	setenv("ADDR", s.server.Addr)
	setenv("SOCKET", s.server.Socket())
}

func (s *scenario) switchServer(args []string) error {
	if args[0] == "restart" {
		s.server.Kill()
		return s.server.Start(s.ctx)
	}
	w, err := newWorld(s.ctx, s.variant, args...)
	if err != nil {
		return err
	}
	s.close()
	s.world = w
	s.export(s.ts.Setenv)
	return nil
}

func (s *scenario) query(database, arg string) error {
	out, err := s.sql(database, s.text(arg))
	fmt.Fprint(s.ts.Stdout(), out)
	return err
}

func (s *scenario) twinAtOnce(args []string) error {
	db, err := s.server.Open(twin)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(s.ctx, s.text(args[0]))
	return err
}

func (s *scenario) until(args []string) error {
	return eventually(args[0], func() (bool, error) {
		out, _ := s.sql(source, s.text(args[0])) // what it asks about may not exist yet
		if out != "1\n" {
			time.Sleep(50 * time.Millisecond)
		}
		return out == "1\n", nil
	})
}

func (s *scenario) session(args []string) error {
	conn := s.sessions[args[0]]
	if conn == nil {
		db, err := s.server.Open(source)
		if err != nil {
			return err
		}
		conn, err = db.Conn(s.ctx)
		if err != nil {
			return err
		}
		s.sessions[args[0]] = conn
		s.cleanup = append(s.cleanup, func() { _, _ = conn.Close(), db.Close() })
		if _, err := conn.ExecContext(s.ctx, sparedSQL); err != nil {
			return err
		}
	}
	if len(args) > 2 {
		go func() { _, _ = conn.ExecContext(s.ctx, args[1]) }() // the scenario looks for its effect
		return nil
	}
	_, err := conn.ExecContext(s.ctx, s.text(args[1]))
	return err
}

// sparedSQL marks a session as one that disconnect leaves alone.
const sparedSQL = "SET @e2e = GET_LOCK(CONCAT('e2e.', CONNECTION_ID()), 0)"

func (s *scenario) disconnect([]string) error {
	ids, err := s.sql("", "SELECT id FROM information_schema.processlist WHERE command <> 'Daemon' AND id <> CONNECTION_ID() AND IS_FREE_LOCK(CONCAT('e2e.', id))")
	for id := range strings.FieldsSeq(ids) {
		_, _ = s.server.DB.ExecContext(s.ctx, "KILL "+id) // it may have gone by itself
	}
	return err
}

func (s *scenario) steerWriters(args []string) error {
	switch args[0] {
	case "start":
		return s.startWriters(sparedSQL + "\n" + s.text(args[1]))
	case "wait":
		return s.writers.awaitMore()
	}
	return s.stopWriters()
}

func (s *scenario) startInBackground(args []string) (err error) {
	s.background, err = s.start(s.ts.MkAbs("."), append(args, "--json")...)
	return err
}

// stallAt throttles the apply until it has made its shadow, and then locks a row there.
func (s *scenario) stallAt(args []string) error {
	if err := s.session([]string{"gate", "PREPARE gate FROM 'DO 0'"}); err != nil {
		return err
	}
	if err := s.startInBackground(append(args[1:], "--suffix=_shadow", "--max-load=Prepared_stmt_count=0")); err != nil {
		return err
	}
	if err := s.background.await(regexp.MustCompile(`"phase":"copying".*"throttled"`)); err != nil {
		return err
	}
	return s.session([]string{"gate", "BEGIN; INSERT INTO t_shadow (id) VALUES (" + args[0] + "); DEALLOCATE PREPARE gate"})
}

func (s *scenario) apply(status, arg string, flags []string) error {
	sql := strings.ReplaceAll(s.text(arg), "@DB@", source)
	return s.exits(status, slices.Concat([]string{"apply", s.server.URL(source), "-e", sql}, flags)...)
}

func (s *scenario) online(args []string) error {
	if err := s.apply("0", args[0], args[1:]); err != nil {
		return err
	}
	if !strings.Contains(s.ts.ReadFile("stderr"), " swapping ") {
		return errors.New("there was no rebuild")
	}
	if s.writers != nil {
		if err := s.stopWriters(); err != nil {
			return err
		}
	}
	return s.sameAsNative(s.text(args[0]))
}

func (s *scenario) refused(args []string) error {
	if err := s.apply("1", args[0], args[2:]); err != nil {
		return err
	}
	if !regexp.MustCompile(args[1]).MatchString(s.ts.ReadFile("stderr")) {
		return fmt.Errorf("the message does not match %s", args[1])
	}
	return s.sameAsTwin()
}

func (s *scenario) steerReplica(args []string) (err error) {
	switch args[0] {
	case "start":
		s.replica, err = testdb.StartMySQL(s.ctx, slices.Concat(args[1:], testdb.Hasty, []string{"--gtid-mode=ON", "--enforce-gtid-consistency"})...)
		if err != nil {
			return err
		}
		s.cleanup = append(s.cleanup, s.replica.Close)
		s.ts.Setenv("REPLICA", s.replica.URL(""))
		return s.replica.Replicate(s.ctx, s.server)
	case "sql":
		_, err := s.replica.DB.ExecContext(s.ctx, args[1])
		return err
	}
	var executed string
	var timedOut bool
	if err := s.server.DB.QueryRowContext(s.ctx, "SELECT @@gtid_executed").Scan(&executed); err != nil {
		return err
	}
	if err := s.replica.DB.QueryRowContext(s.ctx, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 60)", executed).Scan(&timedOut); err != nil || timedOut {
		status, _ := s.replica.Client(s.ctx, "mysql", nil, "--vertical", "-e", "SELECT * FROM performance_schema.replication_applier_status_by_worker")
		return errors.Join(err, errors.New("the replica does not catch up:\n"+status))
	}
	got, err := s.dump(s.replica, source)
	if err != nil {
		return err
	}
	want, err := s.dump(s.server, source)
	if err != nil {
		return err
	}
	return compareDumps("the replica", got, "its source", want)
}
