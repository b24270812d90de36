package sink_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"instep/internal/replicate/contract"
)

// restore fills a database from a dump in testdata. Never regenerate those: every release must open them.
func (d *database) restore(name string) {
	d.t.Helper()
	dump, err := os.ReadFile(filepath.Join("testdata", name))
	must(d.t, err)
	d.sql(string(dump))
}

func TestCopyOfFormat1Opens(t *testing.T) {
	p := newPipeline(t, `CREATE TABLE t (id int PRIMARY KEY, name text NOT NULL, hidden text, n int); INSERT INTO t VALUES (1, 'uno', 'x', 6), (3, 'three', 'z', 7);
		CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL; INSERT INTO bag VALUES (1), (2)`)
	p.mask.Exclude = []string{"public.t.secret"} // which has been renamed to hidden
	p.copy.restore("copy_format_1.sql")

	// It followed another server, so it goes on after a resync. The exclusion and the users' column are kept.
	p.fails("schema rewind")
	p.copy.expect("TABLE t ORDER BY id", "1 one 5 mine; 2 two 5 new")
	p.resync("*")
	p.copy.expect("TABLE t ORDER BY id", "1 uno 6 mine; 3 three 7 new")
	p.same("TABLE bag ORDER BY n")
}

func TestLoadOfFormat1IsFinished(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.restore("load_format_1.sql")
	w := newWriter(d)
	w.live = generationOf("1_1", idColumn, textColumn)
	w.commit()
	w.db.expect("TABLE t ORDER BY id", "1 loaded; 3 changed; 4 changed")
}

func TestNewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	d := newDatabase(t)
	d.restore("load_format_1.sql")
	writer := d.sql("SELECT oid::regclass FROM pg_class WHERE relname = 'writer'")
	d.sql("UPDATE " + writer + " SET format = 2")
	s, err := d.Open(t.Context())
	must(t, err)
	defer s.Close()
	_, _, err = s.Claim(t.Context())
	if _, fatal := errors.AsType[contract.Fatal](err); !fatal || !strings.Contains(err.Error(), "has format 2, and this instep knows up to 1") {
		t.Fatalf("Claim gives %v", err)
	}
	d.expect("TABLE "+writer, "2 1")
}
