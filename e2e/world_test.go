package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/diff"

	"instep/internal/testdb"
)

// The two databases. In a test's SQL, @DB@ stands for whichever it is run in.
const (
	source = "e2e_shop"
	twin   = "e2e_twin"
)

// patience is how long a test waits for something that should take moments, on a machine that may be very busy.
var patience = func() time.Duration {
	if d, err := time.ParseDuration(os.Getenv("INSTEP_TEST_PATIENCE")); err == nil {
		return d
	}
	return 3 * time.Minute
}()

// world is one test's server, and all that the test has started on it.
type world struct {
	latest *process
	variant
	ctx     context.Context
	server  *testdb.MySQL
	own     bool // started for this test, not borrowed
	writers *writers
	raced   bool // writers have run, so counters may differ by the transactions that were retried
	cleanup []func()
}

// newWorld borrows a server, or with options starts one.
func newWorld(ctx context.Context, v variant, options ...string) (w *world, err error) {
	w = &world{variant: v, ctx: ctx, own: len(options) > 0}
	if w.own {
		w.server, err = v.startServer(ctx, options...)
	} else {
		w.server, err = servers.take(ctx, v)
	}
	if err != nil {
		return nil, err
	}
	if err := w.reset(); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *world) close() {
	for i := len(w.cleanup) - 1; i >= 0; i-- {
		w.cleanup[i]()
	}
	if w.writers != nil {
		_ = w.writers.abandon() // the test has failed already
	}
	if w.own {
		w.server.Close()
	} else {
		servers.giveBack(w.server)
	}
}

// reset drops what tests and instep make, and creates the two databases.
func (w *world) reset() error {
	drops, err := w.list(`SELECT CONCAT('DROP DATABASE ', CHAR(96 USING utf8mb4), schema_name, CHAR(96 USING utf8mb4), ';') FROM information_schema.schemata
		WHERE schema_name LIKE 'e2e\_%' OR schema_name LIKE 'instep%'`, `SELECT CONCAT('DROP USER ', QUOTE(user), '@', QUOTE(host), ';') FROM mysql.user WHERE user LIKE 'e2e\_%'`)
	if err != nil {
		return err
	}
	w.raced = false
	_, err = w.server.DB.ExecContext(w.ctx, "SET foreign_key_checks = 0;"+strings.Join(drops, "")+"SET foreign_key_checks = 1; CREATE DATABASE "+source+"; CREATE DATABASE "+twin)
	return err
}

// list returns the first column of some queries. It costs far less than a start of the client.
func (w *world) list(queries ...string) (values []string, err error) {
	for _, query := range queries {
		rows, err := queryTexts(w.ctx, w.server.DB, query)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			values = append(values, row[0])
		}
	}
	return values, nil
}

// sql runs a script through MySQL's own client.
func (w *world) sql(database, script string) (string, error) {
	return w.server.Client(w.ctx, "mysql", strings.NewReader(strings.ReplaceAll(script, "@DB@", database)),
		"--batch", "--skip-column-names", "--raw", "--comments", "--database="+database)
}

func (w *world) both(script string) error {
	if _, err := w.sql(source, script); err != nil {
		return err
	}
	_, err := w.sql(twin, script)
	return err
}

var counter = regexp.MustCompile(` AUTO_INCREMENT=\d+`)

// dump prints a database, and those named after it, with its name taken out.
func (w *world) dump(server *testdb.MySQL, database string) (string, error) {
	names, err := w.list("SELECT schema_name FROM information_schema.schemata WHERE schema_name LIKE '" + database + "%' ORDER BY 1")
	if err != nil {
		return "", err
	}
	if !server.MariaDB {
		names = append(names, "--set-gtid-purged=OFF")
	}
	text, err := server.Client(w.ctx, "mysqldump", nil, append([]string{"--compact", "--hex-blob", "--order-by-primary", "--skip-extended-insert",
		"--routines", "--events", "--no-tablespaces", "--skip-lock-tables", "--ignore-table=" + database + ".instep_migrations", "--databases"}, names...)...)
	if w.raced {
		text = counter.ReplaceAllString(text, "")
	}
	return strings.ReplaceAll(text, database, "@DB@"), err
}

func compareDumps(gotName, got, wantName, want string) error {
	if got == want {
		return nil
	}
	lines := strings.SplitAfter(string(diff.Diff(wantName, []byte(want), gotName, []byte(got))), "\n")
	return fmt.Errorf("%s differs from %s:\n%s", gotName, wantName, strings.Join(lines[:min(len(lines), 60)], ""))
}

// sameAsTwin fails unless the two databases are equal, and instep has left nothing but history.
func (w *world) sameAsTwin() error {
	if w.writers != nil {
		return errors.New("the writers are still running")
	}
	got, err := w.dump(w.server, source)
	if err != nil {
		return err
	}
	want, err := w.dump(w.server, twin)
	if err != nil {
		return err
	}
	if err := compareDumps("the source", got, "the twin", want); err != nil {
		return err
	}
	left, err := w.list(`SELECT schema_name FROM information_schema.schemata WHERE schema_name LIKE 'instep\_%'`,
		`SELECT table_name FROM information_schema.tables WHERE table_schema = 'instep' AND table_name NOT LIKE 'apply\_%' AND table_name <> 'exec_steps'`)
	if err != nil {
		return err
	}
	if running, _ := w.list("SELECT id FROM instep.apply_runs WHERE status = 'running'", "SELECT id FROM instep.apply_progress"); len(left)+len(running) > 0 {
		return fmt.Errorf("left behind: %v %v", left, running)
	}
	return nil
}

// sameAsNative runs the plain statements on the twin, and compares.
func (w *world) sameAsNative(script string) error {
	if _, err := w.sql(twin, script); err != nil {
		return fmt.Errorf("the plain statement fails on the twin: %w", err)
	}
	return w.sameAsTwin()
}

// eventually polls until done reports true or an error.
func eventually(what string, done func() (bool, error)) error {
	// It asks ever less often, or on a busy machine the asking would take the time of what it waits for.
	for began := time.Now(); time.Since(began) < patience; time.Sleep(min(10*time.Millisecond+time.Since(began)/10, 250*time.Millisecond)) {
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return errors.New("timed out waiting for " + what)
}
