package backup_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"instep/internal/blob"
	"instep/internal/testdb"

	"instep/internal/blob/blobtest"
	"instep/internal/clickhouse/backup/create"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/piece"
	"instep/internal/clickhouse/backup/restore"
	"instep/internal/clickhouse/backup/store"
)

func (w *world) states() string {
	w.Helper()
	list, err := w.store.List(w.Context())
	w.must(err)
	var states []string
	for _, s := range list {
		states = append(states, s.Name+" "+string(s.State))
	}
	return strings.Join(states, ", ")
}

func (w *world) lists(want string) {
	w.Helper()
	if got := w.states(); got != want {
		w.Fatalf("the store has %q, and not %q", got, want)
	}
}

// faultsOf verifies a backup, or all.
func (w *world) faultsOf(name string) (faults string) {
	w.Helper()
	verdicts, err := w.store.Verify(w.Context(), name, w.options())
	w.must(err)
	for _, v := range verdicts {
		faults += strings.Join(v.Faults, "\n")
	}
	return faults
}

func (w *world) sound() {
	w.Helper()
	if faults := w.faultsOf(""); faults != "" {
		w.Fatal(faults)
	}
}

func (w *world) stored(folder string) int {
	w.Helper()
	entries, err := w.files.List(w.Context(), folder)
	w.must(err)
	return len(entries)
}

func (w *world) lifeOfBackups() {
	w.sixRows("t", wide)
	first := w.create("one")
	w.sql("INSERT INTO $db.t VALUES (1, 6, 10, 'new')")
	second := w.create("two")
	if first.Added != first.Bytes || second.Added != second.Bytes-first.Bytes || w.stored(partsFolder) != 4 {
		w.Fatalf("got %+v and then %+v", first, second)
	}
	w.sql("ALTER TABLE $db.t DROP PARTITION 2")
	if third := w.create("three"); third.Added != 0 {
		w.Fatalf("got %+v", third)
	}
	w.lists("one complete, two complete, three complete")
	removal, err := w.store.Delete(w.Context(), "one")
	w.must(err)
	if removal.Freed != 0 {
		w.Fatalf("got %+v", removal)
	}
	removal, err = w.store.Prune(w.Context(), store.PruneOptions{Keep: 1})
	w.must(err)
	if fmt.Sprint(removal.Backups) != "[two]" || w.stored(partsFolder) != 3 {
		w.Fatalf("got %+v", removal)
	}
	w.sound()
	w.restore("three")
	w.same("t")
	_, err = w.store.Delete(w.Context(), "one")
	w.fails(err, "has no backup one")
	entries, err := w.files.List(w.Context(), partsFolder)
	w.must(err)
	w.must(w.files.Delete(w.Context(), []string{entries[0].Key}))
	w.fails(w.tryRestore("three", restore.Options{Replace: true}), entries[0].Key+" is missing")
	_, err = w.store.Delete(w.Context(), "three")
	w.must(err)
	if w.stored(partsFolder)+w.stored(backupsFolder)+w.stored(runningFolder)+w.stored(sweepsFolder) != 0 {
		w.Fatal("the store is not empty")
	}
}

func TestFolder(t *testing.T) {
	t.Parallel()
	newWorld(t).lifeOfBackups()
}

func TestS3(t *testing.T) {
	w := newWorld(t)
	bucket, err := testdb.StartS3(t.Context())
	w.must(err)
	defer bucket.Close()
	for _, variable := range bucket.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	at, err := blob.Parse(bucket.URL("some/prefix"), blob.ParseOptions{Noun: "store"})
	w.must(err)
	w.useStore(at.Store())
	w.lifeOfBackups()
}

func TestPartOfSeveralPieces(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sql("CREATE TABLE $db.t (id UInt64, s String CODEC(NONE)) ENGINE = MergeTree ORDER BY id", "INSERT INTO $db.t SELECT number, repeat(toString(number % 10), 100000) FROM numbers(700)")
	w.create("b")
	if w.stored(partsFolder) != 2 {
		t.Fatalf("the part is in %d pieces", w.stored(partsFolder))
	}
	w.restore("b")
	w.expect("CHECK TABLE $to.t SETTINGS check_query_single_value_result = 1", "1")
	w.expect("SELECT sum(cityHash64(*)) FROM $to.t", w.sql("SELECT sum(cityHash64(*)) FROM $db.t"))
}

func TestDamage(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("a", compact)
	// The last table can be staged only once the others are in place.
	w.sql("CREATE DICTIONARY $db.d (id UInt64, s String) PRIMARY KEY id SOURCE(CLICKHOUSE(DB '$db' TABLE 'a')) LAYOUT(DIRECT())",
		"CREATE TABLE $db.z (id UInt64, s String DEFAULT dictGet('@db.d', 's', id)) ENGINE = MergeTree ORDER BY id", "INSERT INTO $db.z VALUES (1, '')")
	w.create("b")
	w.restore("b")
	w.sql("TRUNCATE TABLE $to.a")
	_, m, err := w.store.Find(t.Context(), "b")
	w.must(err)
	for _, o := range []*manifest.Object{m.Objects[0], m.Objects[2]} {
		path := filepath.Join(w.dir, o.Parts[0].Pieces[0].Key)
		whole, err := os.ReadFile(path)
		w.must(err)
		other, err := os.ReadFile(filepath.Join(w.dir, m.Objects[0].Parts[1].Pieces[0].Key))
		w.must(err)
		flip := func(at int) []byte { return append(append(bytes.Clone(whole[:at]), whole[at]^1), whole[at+1:]...) }
		for _, damaged := range [][]byte{flip(0), flip(12), flip(len(whole) - 30), flip(len(whole) - 1), whole[:len(whole)-20], append(bytes.Clone(whole), 0), {}, other, nil} {
			want := " is corrupt"
			w.must(os.WriteFile(path, damaged, 0o600))
			if damaged == nil {
				want = " is missing"
				w.must(os.Remove(path))
			}
			if faults := w.faultsOf("b"); !strings.Contains(faults, "part "+o.Parts[0].Name+" of "+o.FullName().String()) || !strings.Contains(faults, want) {
				t.Fatalf("verify says %q", faults)
			}
			if len(damaged) == 0 || bytes.Equal(damaged, flip(len(whole)-30)) {
				w.fails(w.tryRestore("b", restore.Options{Replace: true}), path+want, "no table was made or replaced")
				w.expect("SELECT count() FROM $to.a", "0")
			}
		}
		// A later backup does not share a piece that has been cut short.
		w.must(os.WriteFile(path, whole[:100], 0o600))
		w.create(o.Name)
		if w.faultsOf(o.Name) != "" {
			t.Fatal(w.faultsOf(o.Name))
		}
		w.must(os.WriteFile(path, whole, 0o600))
	}
	w.noLeftovers(w.to)

	path := w.glob("backups/b~*")[0]
	text, err := os.ReadFile(path)
	w.must(err)
	w.must(os.WriteFile(path, bytes.Replace(text, []byte("UInt64"), []byte("UInt32"), 1), 0o600))
	w.fails(w.tryRestore("b", restore.Options{Replace: true}), "is corrupt: its checksum is wrong")
	_, err = w.store.Delete(t.Context(), "a")
	w.fails(err, "unknown which parts backup b needs", "nothing was removed")
	w.lists("a complete, z complete, b unreadable")
	_, err = w.store.Delete(t.Context(), "b")
	w.must(err)
	w.sound()
}

// flaky breaks off the first reading of each file.
type flaky struct {
	blob.Store
	seen *sync.Map
}

func (f flaky) Stream(ctx context.Context, key string) (io.ReadCloser, error) {
	stream, err := f.Store.Stream(ctx, key)
	if _, again := f.seen.LoadOrStore(key, true); again || err != nil {
		return stream, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(io.LimitReader(stream, 900), iotest.ErrReader(io.ErrUnexpectedEOF)), stream}, nil
}

func TestBrokenDownload(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", wide)
	w.create("b")
	w.useStore(flaky{w.files, &sync.Map{}})
	w.restore("b")
	w.same("t")
}

func TestPartThatTheServerRefuses(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", compact)
	w.must(os.Truncate(w.sql("SELECT min(path) FROM system.parts WHERE database = '$db'")+"data.bin", 5))
	w.create("b")
	w.fails(w.tryRestore("b", restore.Options{}), "has refused its part", "1_1_1_0")
	w.expect("SHOW DATABASES LIKE '$to'", "")
}

func TestPathsStayInside(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", compact)
	for i, c := range []struct {
		change func(*manifest.Part)
		want   string
	}{
		{func(p *manifest.Part) { p.Name = "../../x_1_1_0" }, "is not the name of a part"},
		{func(p *manifest.Part) { p.Name = "/tmp/x_1_1_0" }, "is not the name of a part"},
		{func(p *manifest.Part) { p.Pieces[0].Key = "parts/../../" + p.Pieces[0].Key }, "is not the name of a file in the store"},
		{func(p *manifest.Part) {
			at, _ := piece.ParseKey(p.Pieces[0].Key)
			w.must(os.WriteFile(filepath.Join(w.dir, "outside"), []byte("x"), 0o600))
			var packed bytes.Buffer
			w.must(piece.Pack(&packed, at, filepath.Join(w.dir, partsFolder), []piece.Segment{{Path: "../outside", Size: 1}}))
			p.Pieces[0] = manifest.Piece{Key: at.NewKey(), Size: int64(packed.Len())}
			w.must(w.files.Put(t.Context(), p.Pieces[0].Key, func(to io.Writer) error { _, err := packed.WriteTo(to); return err }))
		}, "its list of files is wrong"},
	} {
		name := fmt.Sprint("b", i)
		w.create(name)
		w.edit(name, func(m *manifest.Manifest) { c.change(m.Objects[0].Parts[0]) })
		w.fails(w.tryRestore(name, restore.Options{}), c.want)
	}
}

// The fixture was written by the first release, and is never made again.
func TestFormat1(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.must(os.CopyFS(w.dir, os.DirFS("testdata/format1")))
	w.lists("first complete, killed incomplete")
	w.sound()
	w.restore("first")
	w.expect("SELECT groupArray(y), (SELECT sum(n) FROM $to.counts) FROM (SELECT y FROM $to.t ORDER BY id)", "[11,11,10]\t3")
	removal, err := w.store.Delete(t.Context(), "killed")
	w.must(err)
	if removal.Freed == 0 || w.stored(sweepsFolder) != 0 {
		t.Fatalf("got %+v", removal)
	}
	w.sound()

	path := w.glob("backups/*")[0]
	text, err := os.ReadFile(path)
	w.must(err)
	w.must(os.WriteFile(path, bytes.Replace(text, []byte(`"format":1`), []byte(`"format":3`), 1), 0o600))
	const refusal = "has format 3, and this instep knows up to 2"
	w.fails(w.tryRestore("first", restore.Options{}), refusal)
	_, err = w.tryCreate("next", create.Options{})
	w.fails(err, refusal)
	_, err = w.store.Delete(t.Context(), "first")
	w.fails(err, refusal)
	w.lists("first unreadable")
}

// The journal and the names are as format 1 leaves them when it is killed with one table in place.
// They are never made again.
func TestRestoreJournalFormat1(t *testing.T) {
	t.Parallel()
	w := newWorldIn(t, "resumed")
	w.must(os.CopyFS(w.dir, os.DirFS("testdata/format1")))
	const scratch = "instep_restore_44486f6ebfefa7cb"

	w.sql("CREATE DATABASE " + scratch + ` ENGINE = Atomic COMMENT '{"format":99,"mark":7}'`)
	w.fails(w.tryRestore("first", restore.Options{}), "the unfinished restore in "+scratch+" has format 99, and this instep knows up to 1")
	w.expect("SELECT name FROM system.databases WHERE name IN ('$to', '"+scratch+"')", scratch)

	w.sql("DROP DATABASE "+scratch,
		"CREATE DATABASE "+scratch+` ENGINE = Atomic COMMENT '{"format":1,"backup":"20261226T050459.616188Zwqqvcadj","mark":"5c1e07a9b3d2"}'`,
		"CREATE DATABASE $to",
		"CREATE TABLE $to.t UUID '7d0f3b52-6a41-4c8e-9b17-5c1e07a9b3d2' (id UInt8, y UInt64) ENGINE = MergeTree ORDER BY id",
		"INSERT INTO $to.t VALUES (9, 99)") // not the backup's rows, to show that the table is kept
	w.restore("first")
	w.expect("SELECT groupArray(y), (SELECT sum(n) FROM $to.counts) FROM $to.t", "[99]\t3")
	w.expect("SELECT DISTINCT right(toString(uuid), 12) FROM system.tables WHERE database = '$to'", "5c1e07a9b3d2")
	w.noLeftovers(w.to)
	w.sql("DROP DATABASE $to SYNC") // frees the UUID
}

func TestRoomOnTheDisk(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("a", compact)
	w.sixRows("z", compact)
	w.create("b")
	w.edit("b", func(m *manifest.Manifest) { m.Objects[1].Parts[0].Pieces[0].Size = 1 << 60 })
	w.fails(w.tryRestore("b", restore.Options{}), "cannot restore $to.z: it needs", "on the disk default", "no table was made")
	// The server keeps the files of a dropped table for minutes, unless it is told otherwise.
	w.expect("SELECT count() FROM system.dropped_tables WHERE database = '"+scratchOf(w.to)+"'", "0")
}

func TestUnfinishedBackups(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", compact)
	uploads := 0
	opts := create.Options{Transfer: w.options()}
	opts.Transfer.Threads = 1
	gate := func(step string) error {
		uploads += strings.Count(step, "put parts/")
		if uploads != 3 || !strings.HasPrefix(step, "put parts/") {
			return nil
		}
		w.lists("b running")
		_, err := w.store.Delete(t.Context(), "b")
		w.fails(err, "backup b is being made")
		_, err = w.store.Prune(t.Context(), store.PruneOptions{Keep: 1})
		return errors.Join(err, errors.New("the disk is full"))
	}
	gated := store.New(blobtest.Gated{Store: w.files, Gate: gate})
	_, err := create.Run(t.Context(), gated, w.at(w.db), "b", opts)
	w.fails(err, "the disk is full", "the same command carries on")
	w.lists("b incomplete")
	w.fails(w.tryRestore("b", restore.Options{}), "backup b in", "is incomplete")

	foreign := []string{"parts/notes.txt", "backups/README", "running/x~y.json"}
	for _, name := range foreign {
		w.must(os.MkdirAll(filepath.Dir(filepath.Join(w.dir, name)), 0o700))
		w.must(os.WriteFile(filepath.Join(w.dir, name), nil, 0o600))
	}
	_, err = w.store.Prune(t.Context(), store.PruneOptions{Keep: 1})
	if err != nil || w.stored(partsFolder) != 3 {
		t.Fatalf("%d files are left of two uploads and another's file: %v", w.stored(partsFolder), err)
	}
	long := time.Now().Add(-25 * time.Hour)
	w.must(os.Chtimes(w.glob("running/b~*")[0], long, long))
	_, err = w.store.Prune(t.Context(), store.PruneOptions{Keep: 1})
	if err != nil || len(w.glob("*/*")) != len(foreign) {
		t.Fatalf("%q are left: %v", w.glob("*/*"), err)
	}
}
