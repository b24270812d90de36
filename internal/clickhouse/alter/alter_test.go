package alter_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/alter"
	"instep/internal/migrate"
	"instep/internal/testdb"
)

var server *testdb.ClickHouse

// victimVariable has the test binary apply a script, and send itself SIGKILL before one of its writes.
const victimVariable = "INSTEP_TEST_VICTIM"

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // they mostly wait
	var err error
	if job := os.Getenv(victimVariable); job != "" {
		fields := strings.SplitN(job, " ", 3)
		step, _ := strconv.ParseInt(fields[0], 10, 64)
		var steps atomic.Int64
		_, err = migrate.Apply(context.Background(), opener(fields[1], func(sql string) {
			if !strings.HasPrefix(sql, "SELECT") && !strings.Contains(sql, "instep_rehearsal") && counts(sql) && steps.Add(1) == step {
				_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // it does not return
				select {}
			}
		}), []migrate.Source{{Name: "f", Text: fields[2]}}, migrate.Options{}, &world{})
	} else {
		err = runWithServer(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithServer(m *testing.M) (err error) {
	server, err = testdb.StartClickHouse(context.Background())
	if err != nil {
		return err
	}
	defer server.Close()
	m.Run()
	return nil
}

// counts leaves out the writes of progress alone, whose number depends on timing.
func counts(sql string) bool {
	return !strings.Contains(sql, "'progress'") || strings.Contains(sql, "'run'")
}

func opener(url string, trace func(string)) migrate.Opener {
	return func(ctx context.Context) (migrate.Database, error) {
		address, err := clickhouse.ParseAddress(url)
		if err != nil {
			return nil, err
		}
		db, err := alter.Open(ctx, address, trace)
		if err != nil {
			return nil, err
		}
		return db, nil
	}
}

// world is a database with a table t of six rows. In SQL, $db stands for it.
type world struct {
	*testing.T
	name string

	mu     sync.Mutex
	events []migrate.Event
}

var worlds atomic.Int64

func newWorld(t *testing.T) *world {
	w := &world{T: t, name: fmt.Sprint("db", worlds.Add(1))}
	w.sql("CREATE DATABASE $db", "CREATE TABLE $db.t (p UInt8, id UInt64, x UInt64, s String) ENGINE = MergeTree PARTITION BY p ORDER BY id",
		"INSERT INTO $db.t SELECT 1 + number % 3, number, 10, 'old' FROM numbers(6)")
	return w
}

func (w *world) Confirm(context.Context, *migrate.Plan) error { return nil }

func (w *world) Observe(e migrate.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, e)
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) fails(err error, texts ...string) {
	w.Helper()
	for _, text := range texts {
		text = strings.ReplaceAll(text, "$db", w.name)
		if err == nil || !strings.Contains(err.Error(), text) {
			w.Fatalf("got the error %v, and want one with %q", err, text)
		}
	}
}

func (w *world) sql(statements ...string) (out string) {
	w.Helper()
	for _, statement := range statements {
		var err error
		out, err = server.Query(w.Context(), strings.ReplaceAll(statement, "$db", w.name))
		w.must(err)
	}
	return strings.TrimSpace(out)
}

func (w *world) expect(query, want string) {
	w.Helper()
	if got := w.sql(query); got != want {
		w.Fatalf("%s gives %q, and not %q", query, got, want)
	}
}

func (w *world) until(done func() bool) {
	w.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatal("it never came about")
		}
	}
}

func (w *world) saw(phase migrate.Phase) func() bool {
	return func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return slices.ContainsFunc(w.events, func(e migrate.Event) bool { return e.Phase == phase })
	}
}

func (w *world) open() *alter.Database {
	db, err := opener(server.URL(w.name), nil)(w.Context())
	w.must(err)
	w.Cleanup(db.Close)
	return db.(*alter.Database)
}

func (w *world) applyWith(url, sql string, opts migrate.Options) error {
	_, err := migrate.Apply(w.Context(), opener(url, nil), []migrate.Source{{Name: "f", Text: sql}}, opts, w)
	return err
}

func (w *world) apply(sql string) error {
	return w.applyWith(server.URL(w.name), sql, migrate.Options{})
}

func (w *world) start(sql string, opts migrate.Options) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- w.applyWith(server.URL(w.name), sql, opts) }()
	return ended
}

func (w *world) plan(sql string) (*migrate.Plan, error) {
	return migrate.Preview(w.Context(), w.open(), []migrate.Source{{Name: "f", Text: sql}}, migrate.Options{})
}

func (w *world) abort() error {
	db := w.open()
	defer db.Close()
	_, err := migrate.Abort(w.Context(), db, "", migrate.Options{}, w.Observe)
	return err
}

// Queued together, the first two statements would both fail for ever.
const wedging = "ALTER TABLE t UPDATE x = x + 1 WHERE 1;\nALTER TABLE t MODIFY COLUMN x String;\nALTER TABLE t RENAME COLUMN x TO y"

func TestOneAtATime(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sql("SYSTEM STOP MERGES $db.t", "ALTER TABLE $db.t UPDATE x = x * 2 WHERE 1")
	ended := w.start(wedging, migrate.Options{})
	w.until(w.saw("mutating"))
	w.expect("SELECT count() FROM system.mutations WHERE database = '$db'", "1")
	db := w.open()
	runs, err := migrate.Runs(t.Context(), db)
	w.must(err)
	if len(runs) != 1 || !runs[0].Alive || runs[0].Progress.Phase != "mutating" || runs[0].Progress.Total != 6 {
		t.Fatalf("got the runs %+v", runs)
	}
	mutations, err := db.Mutations(t.Context())
	w.must(err)
	if len(mutations) != 1 || mutations[0].PartsLeft != 3 || mutations[0].Rows != 0 {
		t.Fatalf("got the mutations %+v", mutations)
	}
	w.fails(w.apply("ALTER TABLE t DROP COLUMN s"), "another apply of $db.t is running, as process")
	w.sql("SYSTEM START MERGES $db.t")
	w.must(<-ended)
	w.expect("SELECT DISTINCT y, toTypeName(y) FROM $db.t", "21\tString")
	w.must(w.apply("-- again\n" + strings.ReplaceAll(wedging, " ", "  ") + ";"))
	w.expect("SELECT count(), min(is_done) FROM system.mutations WHERE database = '$db'", "4\t1")
}

func TestPlan(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const script = `ALTER TABLE t ADD COLUMN n UInt8 DEFAULT 1;
		ALTER TABLE t UPDATE n = 2 WHERE id < 2, DELETE WHERE id = 5;
		ALTER TABLE t DROP COLUMN s;
		DELETE FROM t WHERE id = 4;
		ALTER TABLE t DROP PARTITION 3;
		SET allow_suspicious_low_cardinality_types = 1;
		CREATE TABLE u (a LowCardinality(UInt8)) ENGINE = MergeTree ORDER BY a;
		INSERT INTO u VALUES (1), (2);
		ALTER TABLE u ADD COLUMN b String DEFAULT ';';
		SELECT count(), [1], map('a', NULL), (1, 'b') FROM u;
		CREATE DICTIONARY d (a UInt64) PRIMARY KEY a SOURCE(CLICKHOUSE(TABLE 'u' USER 'guarded' PASSWORD 's3cret')) LAYOUT(FLAT()) LIFETIME(0)`
	before := w.sql("SHOW CREATE TABLE $db.t")
	plan, err := w.plan(script)
	w.must(err)
	var got []string
	for _, step := range plan.Steps {
		got = append(got, fmt.Sprint(step.Method, step.Drops))
		if strings.Contains(step.SQL, "s3cret") {
			t.Errorf("the plan shows %s", step.SQL)
		}
	}
	want := "instant[] mutation[the rows that it matches] mutation[column s] mutation[the rows that it matches] as-written[the rows of PARTITION 3] " +
		"as-written[] as-written[] as-written[] undecided[] as-written[] as-written[]"
	if strings.Join(got, " ") != want || plan.Steps[1].Rows != 6 || plan.Steps[1].Origin != "f:2" {
		t.Fatalf("got %q from %+v", got, plan.Steps)
	}
	if w.sql("SHOW CREATE TABLE $db.t") != before {
		t.Fatal("the plan has changed the table")
	}
	w.must(w.apply(script))
	w.expect("SELECT groupArray((id, n)), (SELECT groupArray(b) FROM $db.u) FROM (SELECT * FROM $db.t ORDER BY id) FORMAT TSVRaw", "[(0,2),(1,2),(3,1)]\t[';',';']")
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	before := w.sql("SHOW CREATE TABLE $db.t")
	for sql, want := range map[string]string{
		"ALTER TABLE t DROP COLUMN x;\nALTER TABLE t UPDATE x = 1 WHERE 1": "f:2: ",
		"ALTER TABLE t DROP COLUMN x;\nALTER TABLE t FOLD":                 "Syntax error: failed at position 15",
		"ALTER TABLE t DROP COLUMN x;\n\nSELECT 'a":                        "f:3: the quote",
		"ALTER TABLE t DROP COLUMN x; SET nonsense = 1":                    "nonsense",
		"ALTER TABLE t DROP COLUMN id":                                     "id",
		"ALTER TABLE absent DROP COLUMN x":                                 "there is no table $db.absent",
		"USE other":                                                        "name the database in the URL",
		"ALTER TABLE t MODIFY COLUMN s UInt8":                              "column s of $db.t cannot become UInt8",
		"INSERT INTO t FORMAT CSV\n1,9,9,http://x":                         "rows in the format CSV",
		"-- nothing": "no statement",
	} {
		w.fails(w.apply(sql), want)
	}
	w.expect("SHOW CREATE TABLE $db.t", before)
	w.expect("SELECT count() FROM system.mutations WHERE database = '$db'", "0")
	w.sql("ALTER TABLE $db.t ADD COLUMN n Nullable(String)", "INSERT INTO $db.t VALUES (1, 9, 9, '', '9')")
	w.must(w.apply("ALTER TABLE t MODIFY COLUMN n UInt8 DEFAULT 1"))
	w.expect("SELECT sum(n) FROM $db.t", "15")
}

func TestStuckMutation(t *testing.T) {
	t.Parallel()
	const script = "ALTER TABLE t UPDATE x = x + 1 + throwIf(p = 2, 'no twos') WHERE 1; ALTER TABLE t DROP COLUMN s"
	for name, end := range map[string]func(*world){
		"fixed": func(w *world) {
			w.sql("ALTER TABLE $db.t DROP PARTITION 2")
			w.until(func() bool { return w.sql("SELECT min(is_done) FROM system.mutations WHERE database = '$db'") == "1" })
			w.must(w.apply(script))
			w.expect("SELECT DISTINCT * EXCEPT (p, id) FROM $db.t", "11")
		},
		"killed": func(w *world) {
			w.sql("KILL MUTATION WHERE database = '$db'")
			w.fails(w.apply(script), "as after KILL MUTATION", "stay changed")
		},
		"aborted": func(w *world) {
			err := w.abort()
			w.fails(err, "aborted, but the parts of $db.t")
			w.must(w.apply("ALTER TABLE t DROP COLUMN s"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.fails(w.apply(script), "of $db.t", "is stuck", "no twos", "KILL MUTATION WHERE database = '$db'")
			w.expect("SELECT count() FROM system.mutations WHERE database = '$db'", "1")
			end(w)
		})
	}
	t.Run("another's", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t)
		w.sql("ALTER TABLE $db.t DELETE WHERE throwIf(p = 2, 'no twos')")
		w.until(func() bool {
			mutations, err := w.open().Mutations(t.Context())
			return err == nil && strings.Contains(mutations[0].Failure, "no twos") && mutations[0].Rows == 4
		})
		_, err := w.plan("ALTER TABLE t DROP COLUMN s")
		w.fails(err, "is stuck", "no twos")
	})
}

func TestMutationOfAView(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sql("CREATE MATERIALIZED VIEW $db.v ENGINE = MergeTree ORDER BY id POPULATE AS SELECT * FROM $db.t")
	w.fails(w.apply("ALTER TABLE v DELETE WHERE throwIf(p = 2, 'no twos')"), "is stuck", "no twos")
}

func TestColumnsWithTheirTable(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.must(w.apply("ALTER TABLE t DELETE WHERE t.id > 0"))
	w.expect("SELECT count() FROM $db.t", "1")
}

func TestPasswords(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var traced sync.Map
	const script = "CREATE DICTIONARY d (id UInt64) PRIMARY KEY id SOURCE(CLICKHOUSE(TABLE 't' PASSWORD 'hush')) LAYOUT(FLAT()) LIFETIME(0)"
	_, err := migrate.Apply(t.Context(), opener(server.URL(w.name), func(sql string) { traced.Store(sql, true) }), []migrate.Source{{Name: "f", Text: script}}, migrate.Options{}, w)
	w.must(err)
	for sql := range traced.Range {
		if strings.Contains(sql.(string), "hush") {
			t.Errorf("the trace has %s", sql)
		}
	}
	w.sql("SYSTEM FLUSH LOGS query_log")
	w.expect("SELECT countIf(query LIKE '%hu' || 'sh%'), countIf(query LIKE 'CREATE DICTIONARY%') > 0 FROM system.query_log", "0\t1")
	if err := w.apply("CREATE USER u IDENTIFIED IDENTIFIED BY 'quiet'"); err == nil || strings.Contains(err.Error(), "quiet") {
		t.Fatalf("got %v", err)
	}
}

// Each of these writes its rows one by one.
const (
	rowByRow  = " SETTINGS max_block_size = 1, min_insert_block_size_rows = 1"
	slowTable = "CREATE MATERIALIZED VIEW v ENGINE = MergeTree ORDER BY id POPULATE AS SELECT id FROM t WHERE NOT sleepEachRow(0.5)"
)

func TestHalfWrittenRows(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.fails(w.apply("INSERT INTO t SELECT 1, number, throwIf(number = 3), '' FROM numbers(9)"+rowByRow), "does not take back the rows")

	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := migrate.Apply(ctx, opener(server.URL(w.name), nil), []migrate.Source{{Name: "f", Text: slowTable + rowByRow}}, migrate.Options{}, w)
		ended <- err
	}()
	w.until(func() bool { return w.sql("EXISTS TABLE $db.v") == "1" })
	cancel()
	w.fails(<-ended, "interrupted")
	w.fails(w.apply(slowTable+rowByRow), "cannot tell whether")
}

func TestAbortSparesAnothersMutation(t *testing.T) {
	t.Parallel()
	w, first := newWorld(t), newWorld(t)
	first.must(first.apply("SELECT 1"))
	w.killAt(4, "ALTER TABLE t UPDATE x = x + 1 WHERE 1")
	w.until(func() bool { return w.sql("SELECT min(is_done) FROM system.mutations WHERE database = '$db'") == "1" })
	w.sql("SYSTEM STOP MERGES $db.t", "ALTER TABLE $db.t DELETE WHERE id = 1")
	err := w.abort()
	w.fails(err, "none is killed")
	w.expect("SELECT count() FROM system.mutations WHERE database = '$db'", "2")
}

// killAt applies a script in a process that is killed before one of its writes, and reports whether it had as many.
func (w *world) killAt(step int, script string) bool {
	w.Helper()
	cmd := exec.CommandContext(w.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%d %s %s", victimVariable, step, server.URL(w.name), script))
	if out, err := cmd.CombinedOutput(); err != nil && cmd.ProcessState.Exited() {
		w.Fatalf("%v: %s", err, out)
	}
	return !cmd.ProcessState.Exited()
}

func TestHold(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	ended := w.start("ALTER TABLE t DROP COLUMN s", migrate.Options{Hold: true})
	w.until(w.saw(migrate.Holding))
	w.expect("SELECT DISTINCT s FROM $db.t", "old")
	_, err := migrate.Cutover(t.Context(), w.open(), "t")
	w.must(err)
	w.must(<-ended)
	w.expect("SELECT DISTINCT * EXCEPT (p, id) FROM $db.t", "10")
}

func TestKilledAtEachStep(t *testing.T) {
	t.Parallel()
	const script = "ALTER TABLE t UPDATE x = x + 1 WHERE 1; ALTER TABLE t RENAME COLUMN x TO y; WITH 6 AS id INSERT INTO t SELECT 1, id, 1, ''"
	first := newWorld(t)
	first.must(first.apply("SELECT 1")) // the journal's making is no step of the others
	// A statement has four: the note of it, itself, the note that it ran, and its count. The run has two more.
	for step := 1; step <= 15; step++ {
		if os.Getenv("INSTEP_TEST_ALL") == "" && !slices.Contains([]int{3, 4, 8, 12}, step) { // just before or after a statement
			continue
		}
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			if w.killAt(step, script) == (step == 15) {
				t.Fatal("the script does not have 14 steps")
			}
			w.must(w.apply(script))
			w.expect("SELECT sum(y), count() FROM $db.t", "67\t7")
		})
	}
}

// The journal is as the first release leaves it once a mutation is under way, and is never made again.
func TestJournalFormat1(t *testing.T) {
	t.Parallel()
	w := &world{T: t, name: "format1"}
	rows, err := os.ReadFile("testdata/journal_format_1.tsv")
	w.must(err)
	first := newWorld(t)
	w.must(first.apply("SELECT 1"))
	w.sql("CREATE DATABASE $db", "CREATE TABLE $db.t (x UInt64) ENGINE = MergeTree ORDER BY tuple()", "INSERT INTO $db.t VALUES (10)",
		"ALTER TABLE $db.t ADD COLUMN y UInt8", "ALTER TABLE $db.t UPDATE x = x + 1 WHERE 1", "INSERT INTO instep.apply_journal FORMAT TSV\n"+string(rows))
	const script = "ALTER TABLE t ADD COLUMN y UInt8; ALTER TABLE t UPDATE x = x + 1 WHERE 1; ALTER TABLE t DROP COLUMN y"
	w.must(w.apply(script))
	w.expect("SELECT * FROM $db.t", "11")
	w.sql(`INSERT INTO instep.apply_journal SELECT id, field, replace(value, '"format":1', '"format":2'), version + 1 FROM instep.apply_journal FINAL WHERE value LIKE '%"schema":"$db"%'`)
	w.fails(w.apply(script), "format 2, and this instep knows up to 1")
}

func TestLostConnection(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	w.must(err)
	defer func() { _ = listener.Close() }()
	var mu sync.Mutex
	var open []net.Conn
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if upstream, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Addr); err == nil {
				mu.Lock()
				open = append(open, client, upstream)
				mu.Unlock()
				go func() { _, _ = io.Copy(client, upstream) }()
				go func() { _, _ = io.Copy(upstream, client); upstream.Close() }()
			}
		}
	}()
	w.sql("SYSTEM STOP MERGES $db.t")
	ended := make(chan error)
	go func() {
		ended <- w.applyWith("clickhouse://"+listener.Addr().String()+"/"+w.name, wedging, migrate.Options{})
	}()
	w.until(w.saw("mutating"))
	mu.Lock()
	for _, conn := range open {
		conn.Close()
	}
	mu.Unlock()
	w.sql("SYSTEM START MERGES $db.t")
	w.must(<-ended)
	w.expect("SELECT DISTINCT y FROM $db.t", "11")
}

func TestBatchIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const create = "CREATE TABLE fresh (x Int32) ENGINE = MergeTree ORDER BY x"
	w.fails(w.apply("-- instep: batch\n"+create), "f:2", "not for ClickHouse")
	w.fails(w.applyWith(server.URL(w.name), create, migrate.Options{Batch: true}), "not for ClickHouse")
	w.must(w.apply("-- instep: allow-blocking\n" + create))
}
