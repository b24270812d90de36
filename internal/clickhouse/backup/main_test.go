package backup_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/testdb"

	"instep/internal/blob"
	"instep/internal/clickhouse/backup/create"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/restore"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/clickhouse/backup/transfer"
)

var server *testdb.ClickHouse

// These are on servers and in stores, so they cannot change.
const (
	partsFolder   = "parts"
	backupsFolder = "backups"
	runningFolder = "running"
	sweepsFolder  = "sweeps"
	freezerPrefix = "instep_backup_"
)

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// scratchOf is the database in which a restore to another stages its tables.
func scratchOf(database string) string { return "instep_restore_" + digest([]byte(database))[:16] }

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if job := os.Getenv(victimVariable); job != "" {
		return runVictim(job)
	}
	_ = flag.Set("test.parallel", "6") // they mostly wait for the server's background tasks
	server, err = testdb.StartClickHouse(context.Background())
	if err != nil {
		return err
	}
	defer server.Close()
	m.Run()
	return nil
}

// world is a database and a store. In SQL, $db stands for the database and $to for a second one.
type world struct {
	*testing.T
	db, to, dir string
	files       blob.Store
	store       *store.Store
	trace       func(string)

	mu       sync.Mutex
	warnings []string
}

var worlds atomic.Int64

func newWorld(t *testing.T) *world {
	return newWorldIn(t, fmt.Sprint("db", worlds.Add(1)))
}

func newWorldIn(t *testing.T, db string) *world {
	w := &world{T: t, db: db, to: db + "_to", dir: t.TempDir()}
	w.useStore(blob.NewFolder(w.dir))
	w.sql("CREATE DATABASE $db")
	t.Cleanup(func() {
		for _, name := range []string{w.to, w.db} {
			_, _ = server.Query(context.Background(), "DROP DATABASE IF EXISTS "+clickhouse.Ident(name)+" SETTINGS check_table_dependencies = 0")
		}
	})
	return w
}

func (w *world) useStore(files blob.Store) {
	w.files = files
	w.store = store.New(files)
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// fails wants an error that has each of some texts.
func (w *world) fails(err error, texts ...string) {
	w.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), w.plain(text)) {
			w.Fatalf("got the error %v, and want one with %q", err, w.plain(text))
		}
	}
}

// advised returns the part of an error's advice that a pattern's group matches.
func (w *world) advised(err error, pattern string) string {
	w.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(fmt.Sprint(err))
	if match == nil {
		w.Fatalf("got the error %v, and want advice like %s", err, pattern)
	}
	return match[1]
}

func (w *world) plain(text string) string {
	return strings.NewReplacer("$db", w.db, "$to", w.to).Replace(text)
}

// sql runs statements, and returns what the last one prints.
func (w *world) sql(statements ...string) (out string) {
	w.Helper()
	names := strings.NewReplacer("'$db'", clickhouse.Literal(w.db), "'$to'", clickhouse.Literal(w.to), "$db", clickhouse.Ident(w.db), "$to", clickhouse.Ident(w.to), "@db", w.db)
	for _, statement := range statements {
		var err error
		out, err = server.Query(w.Context(), names.Replace(statement))
		if err != nil {
			w.Fatalf("%s: %v", statement, err)
		}
	}
	return strings.TrimSpace(out)
}

func (w *world) expect(query, want string) {
	w.Helper()
	if got := w.sql(query); got != want {
		w.Fatalf("%s gives\n%s\nand not\n%s", query, got, want)
	}
}

// until waits for a query to give 1.
func (w *world) until(query string) {
	w.Helper()
	for deadline := time.Now().Add(2 * time.Minute); w.sql(query) != "1"; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("%s stays false\n%s", query, w.sql("SELECT * FROM system.mutations WHERE database = '$db' FORMAT Vertical"))
		}
	}
}

// finishMutations lets the original's mutations finish.
func (w *world) finishMutations(table string) {
	w.Helper()
	w.sql("SYSTEM START MERGES $db." + table)
	w.until("SELECT count() = 0 FROM system.mutations WHERE database = '$db' AND NOT is_done")
}

// same compares the rows and the columns of tables in the two databases.
func (w *world) same(tables ...string) {
	w.Helper()
	for _, table := range tables {
		w.expect("SELECT * FROM $to."+table+" ORDER BY ALL FORMAT TSVWithNamesAndTypes", w.sql("SELECT * FROM $db."+table+" ORDER BY ALL FORMAT TSVWithNamesAndTypes"))
	}
}

func (w *world) at(database string) host.Server {
	address, err := clickhouse.ParseAddress(server.URL(database))
	w.must(err)
	return host.Server{Address: address, Trace: w.trace}
}

func (w *world) options() transfer.Options {
	return transfer.Options{Threads: 4, Progress: func(int64, int64) {}, Warn: func(message string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.warnings = append(w.warnings, message)
	}}
}

// warned wants a warning with each text and no others, since the last call.
func (w *world) warned(texts ...string) {
	w.Helper()
	for _, text := range texts {
		if !slices.ContainsFunc(w.warnings, func(warning string) bool { return strings.Contains(warning, w.plain(text)) }) {
			w.Fatalf("no warning has %q: %q", w.plain(text), w.warnings)
		}
	}
	if len(w.warnings) != len(texts) {
		w.Fatalf("got the warnings %q, and want %q", w.warnings, texts)
	}
	w.warnings = nil
}

func (w *world) tryCreate(name string, opts create.Options) (create.Result, error) {
	opts.Transfer = w.options()
	return create.Run(w.Context(), w.store, w.at(w.db), name, opts)
}

func (w *world) create(name string) create.Result {
	w.Helper()
	created, err := w.tryCreate(name, create.Options{})
	w.must(err)
	return created
}

// tryRestore restores to the second database, unless the options name one.
func (w *world) tryRestore(name string, opts restore.Options) error {
	opts.Transfer = w.options()
	if opts.Into == "" {
		opts.Into = w.to
	}
	_, err := restore.Run(w.Context(), w.store, w.at(""), name, opts)
	return err
}

func (w *world) restore(name string) {
	w.Helper()
	w.must(w.tryRestore(name, restore.Options{}))
}

// edit changes a stored manifest, and gives it a right checksum.
func (w *world) edit(name string, change func(*manifest.Manifest)) {
	w.Helper()
	id, m, err := w.store.Find(w.Context(), name)
	w.must(err)
	change(m)
	body, err := json.Marshal(m)
	w.must(err)
	w.must(w.files.Put(w.Context(), backupsFolder+"/"+name+"~"+id+".json", func(to io.Writer) error {
		_, err := fmt.Fprintf(to, `{"format":%d,"sha256":%q,"body":%s}`, m.Format(), digest(body), body)
		return err
	}))
}

func (w *world) glob(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(w.dir, pattern))
	w.must(err)
	return paths
}

// noLeftovers fails if a restore has left anything of its own.
func (w *world) noLeftovers(database string) {
	w.Helper()
	scratch := clickhouse.Literal(scratchOf(database))
	w.expect("SELECT name FROM system.databases WHERE name = "+scratch, "")
	w.expect("SELECT name FROM system.tables WHERE startsWith(name, "+scratch+")", "")
}

// unfrozen fails if the server has any frozen part. It is for tests that run alone.
func (w *world) unfrozen() {
	w.Helper()
	if left, _ := filepath.Glob(filepath.Join(server.Dir(), "*", "shadow", "instep*")); len(left) > 0 {
		w.Fatalf("still frozen: %q", left)
	}
}

const (
	compact = "min_bytes_for_wide_part = 1000000000"
	wide    = "min_bytes_for_wide_part = 0"
)

// sixRows makes a table with three parts, whose merges and mutations are stopped.
func (w *world) sixRows(table, settings string) {
	w.Helper()
	w.sql("CREATE TABLE $db."+table+" (p UInt8, id UInt64, x UInt64, s String) ENGINE = MergeTree PARTITION BY p ORDER BY id SETTINGS "+settings,
		"SYSTEM STOP MERGES $db."+table, "INSERT INTO $db."+table+" SELECT 1 + number % 3, number, 10, 'old' FROM numbers(6)")
}
