package lake_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"instep/internal/blob"
	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/lake/catalog"
	"instep/internal/lake/evolution"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

// fuse is a store that loses its power at some step, and with it all that has not been synced.
type fuse struct {
	blob.Store
	left     int
	unsynced []string
}

var errPower = errors.New("the power is off")

func (f *fuse) step(keys ...string) error {
	f.left--
	if f.left < 0 {
		return errPower
	}
	f.unsynced = append(f.unsynced, keys...)
	return nil
}

func (f *fuse) Create(ctx context.Context, key string) (blob.Upload, error) {
	if err := f.step(key); err != nil {
		return nil, err
	}
	return f.Store.Create(ctx, key)
}

func (f *fuse) Write(ctx context.Context, key string, data []byte) error {
	if err := f.step(key); err != nil {
		return err
	}
	return f.Store.Write(ctx, key, data)
}

func (f *fuse) Delete(ctx context.Context, keys []string) error {
	if err := f.step(); err != nil {
		return err
	}
	return f.Store.Delete(ctx, keys)
}

func (f *fuse) Sync() error {
	if err := f.step(); err != nil {
		return err
	}
	f.unsynced = nil
	return f.Store.Sync()
}

func TestPowerLossAtEveryStep(t *testing.T) {
	s := newSubject(t, "add id=int", "add v=int", "key id")
	s.append("1\t1", "2\t2")
	rows := []string{"1\t1", "2\t2"}
	for _, step := range []struct {
		do   func(*subject) error
		rows []string
	}{
		{func(s *subject) error { return s.tryAppend("1\t3") }, []string{"1\t3", "2\t2"}},
		{func(s *subject) error { _, err := s.tryEvolve(1, "type v=decimal(9,1)"); return err }, []string{"1\t3.0", "2\t2.0"}},
	} {
		for steps := 0; ; steps++ {
			f, doomed := &fuse{left: steps}, &subject{t, s.dir, s.open(lake.Open)}
			doomed.lake.WrapStore(func(store blob.Store) blob.Store { f.Store = store; return f })
			err := step.do(doomed)
			s.must(f.Store.Delete(t.Context(), f.unsynced))
			if err == nil && steps > 3 {
				break
			} else if !errors.Is(err, errPower) {
				t.Fatalf("with %d steps: %v", steps, err)
			}
			s.same("instep", s.scan(s.table(), s.table().Current()), rows)
		}
		rows = step.rows
		s.expect(rows...)
	}
}

func TestReadOnlyRefusesEveryWrite(t *testing.T) {
	s := newSubject(t, "add id=int", "key id")
	s.append("1")
	s.append("1", "2")
	before := s.files("*")
	s.lake = s.open(lake.OpenReadOnly)
	_, evolved := s.tryEvolve(1, "add v=int")
	_, swept := s.writer().Sweep(t.Context(), 0, lake.Fence{}, nil)
	for what, err := range map[string]error{
		"append": s.tryAppend("3"), "evolve": evolved, "sweep": swept, "compact": s.writer().Compact(t.Context()),
		"the catalog": s.lake.Catalog.Commit(t.Context(), func(tx *catalog.Tx) error { return tx.Swap(name, s.table().Location, "") }),
	} {
		if !errors.Is(err, blob.ErrReadOnly) {
			t.Errorf("%s: %v", what, err)
		}
	}
	s.expect("1", "2")
	s.same("the lake", s.files("*"), before)
}

func (s *subject) catalog() *sql.DB {
	db, err := sql.Open("sqlite", filepath.Join(s.dir, "instep-catalog.db"))
	s.must(err)
	s.Cleanup(func() { db.Close() })
	return db
}

// A copy of the folder within a commit is what a kill there leaves.
func TestReadingAfterAKillWithinACommit(t *testing.T) {
	s := newSubject(t, "add id=int")
	s.append("1")
	tx, err := s.catalog().BeginTx(t.Context(), nil)
	s.must(err)
	_, err = tx.ExecContext(t.Context(), `DELETE FROM iceberg_tables; PRAGMA cache_size = 1;
		INSERT INTO instep_records WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 200) SELECT 'o', i, 'record', hex(zeroblob(2000)) FROM s`)
	s.must(err)
	left := &subject{T: t, dir: t.TempDir()}
	s.must(os.CopyFS(left.dir, os.DirFS(s.dir)))
	s.must(tx.Rollback())
	before := left.files("*")
	if len(left.files("*-journal")) != 1 {
		t.Fatal("the commit had not begun")
	}
	left.lake = left.open(lake.OpenReadOnly)
	s.same("instep", left.scan(left.table(), left.table().Current()), []string{"1"})
	s.same("the lake", left.files("*"), before)
}

func TestNewerFormatsAreRefused(t *testing.T) {
	s := newSubject(t, "add id=int")
	path := strings.TrimPrefix(s.table().Location, "file://")
	text, err := os.ReadFile(path)
	s.must(err)
	w := s.writer()
	s.apply(w, change.Insert, "1")
	s.must(os.WriteFile(path, []byte(strings.Replace(string(text), `"instep.format":"1"`, `"instep.format":"99"`, 1)), 0o600))
	appended := s.tryAppend("1")
	_, err = s.catalog().ExecContext(t.Context(), "UPDATE instep_lake SET format = 99")
	s.must(err)
	before := s.files("*.db")
	_, opened := lake.Open(t.Context(), s.lake.At)
	for what, err := range map[string]error{"a table": appended, "a catalog": opened, "a catalog that is open": s.commit(w)} {
		if !is[catalog.Refusal](err) || !strings.Contains(err.Error(), "has format 99") {
			t.Errorf("%s: %v", what, err)
		}
	}
	s.same("the catalog", s.files("*.db"), before)
}

func TestDamageIsNamed(t *testing.T) {
	s := newSubject(t, "add id=int", "key id")
	s.append("1", "2")
	s.append("1")
	table := s.table()
	for _, entry := range s.files("*.parquet") {
		path := entry[:strings.LastIndexByte(entry, ' ')]
		s.must(os.Truncate(path, 40))
		if err := errors.Join(table.Faults(t.Context())...); !is[warehouse.Damage](err) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s is not among the faults: %v", path, err)
		}
		if err := table.Scan(t.Context(), table.Current(), func([]schema.Value, uint64) error { return nil }); !is[warehouse.Damage](err) {
			t.Errorf("a scan gave: %v", err)
		}
	}
	if faults := table.Faults(t.Context()); len(faults) != 3 {
		t.Errorf("three files are damaged, and the faults are: %v", faults)
	}
}

// hangUp is a store whose connection ends within each read of a data file.
type hangUp struct {
	blob.Store
	blob.File
}

func (h hangUp) Open(ctx context.Context, key string) (_ blob.File, err error) {
	h.File, err = h.Store.Open(ctx, key)
	return h, err
}

func (hangUp) ReadAt([]byte, int64) (int, error) { return 0, &fs.PathError{Op: "read", Err: io.EOF} }

func TestLostConnectionIsNoDamage(t *testing.T) {
	s := newSubject(t, "add id=int")
	s.append("1")
	s.lake.WrapStore(func(store blob.Store) blob.Store { return hangUp{Store: store} })
	table := s.table()
	if err := table.Scan(t.Context(), table.Current(), func([]schema.Value, uint64) error { return nil }); err == nil || is[warehouse.Damage](err) {
		t.Fatalf("a scan gave: %v", err)
	}
}

func TestHugeValue(t *testing.T) {
	s := newSubject(t, "add v=binary")
	huge := make(schema.Value, 65<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(huge) // it cannot fail
	_, table, err := s.lake.Append(t.Context(), name, func(_ *evolution.Schema, each func([]schema.Value) error) error { return each([]schema.Value{huge}) })
	s.must(err)
	found := false
	s.must(table.Scan(t.Context(), table.Current(), func(row []schema.Value, _ uint64) error {
		found = bytes.Equal(row[0], huge)
		return nil
	}))
	if !found {
		t.Fatal("the value has changed")
	}
}
