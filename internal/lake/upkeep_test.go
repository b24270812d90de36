package lake_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/lake/catalog"
	"instep/internal/schema"
)

func TestLastRowOfAKeyCounts(t *testing.T) {
	s := newSubject(t, "add id=int", "add v=text", "key id")
	s.append("1\tfirst", "2\tonly", "1\tsecond", "1\tlast")
	s.expect("1\tlast", "2\tonly")
}

func TestCompactionKeepsThePosition(t *testing.T) {
	s := newSubject(t, "add id=int", "key id")
	s.append("1")
	w := s.writer()
	s.apply(w, change.Insert, "1", "2")
	s.must(w.Stage(t.Context(), "0/20"))
	s.must(s.commit(w))
	s.compact()
	if current := s.table().Current(); current.Cause() != lake.Compacted || current.Position() != "0/20" || current.Files() != 1 {
		t.Fatalf("the last snapshot is %v", current.Summary)
	}
	s.expect("1", "2")
}

func TestOvertakenCompactionBringsNoRowBack(t *testing.T) {
	s := newSubject(t, "add id=int", "key id")
	s.append("1")
	s.append("2")
	w := s.writer()
	s.must(w.Compact(t.Context()))
	s.delete("1")
	if err := s.commit(w); !errors.Is(err, catalog.ErrConflict) {
		t.Fatalf("the compaction gave: %v", err)
	}
	s.expect("2")
}

func TestSweepCannotTakeTheFilesOfALaterCommit(t *testing.T) {
	s := newSubject(t, "add id=int")
	w := s.writer()
	s.apply(w, change.Insert, "1")
	s.must(w.Stage(t.Context(), ""))
	s.sweep()
	if err := s.commit(w); !errors.Is(err, catalog.ErrConflict) {
		t.Fatalf("a commit of swept files gave: %v", err)
	}
	s.expect()
}

func TestSweptFilesAreNoDamage(t *testing.T) {
	s := newSubject(t, "add id=int", "key id")
	s.append("1")
	s.append("2")
	w := s.writer()
	s.apply(w, change.Delete, "1")
	s.compact()
	s.sweep()
	if err := s.commit(w); !errors.Is(err, catalog.ErrConflict) {
		t.Fatalf("a writer whose files are gone got: %v", err)
	}
}

func TestUpkeepBoundsTheFiles(t *testing.T) {
	s := newSubject(t, "add id=int", "add v=int", "key id")
	w := s.writer()
	w.SetRetention(0)
	s.must(s.commit(w))
	want := make([]string, 40)
	for n := range 45 {
		want[n%40] = fmt.Sprint(n%40, "\t", n)
		s.append(want[n%40])
		s.must(s.table().Maintain(t.Context()))
	}
	s.expect(want...)
	for pattern, most := range map[string]int{"*.parquet": 16, "*.avro": 4, "*.json": 33} {
		if n := len(s.files(pattern)); n > most {
			t.Errorf("%d files match %s", n, pattern)
		}
	}
}

func TestDeleteFilesStayFew(t *testing.T) {
	s := newSubject(t, "add id=int", "key id")
	var rows []string
	for id := range 60_000 {
		rows = append(rows, fmt.Sprint(id))
	}
	s.append(rows...)
	w := s.writer()
	for some := range slices.Chunk(rows[1:], 3000) {
		s.apply(w, change.Delete, some...)
		s.must(s.commit(w))
		if files := w.Current().Files(); files > 4 {
			t.Fatalf("the table has %d files", files)
		}
	}
	s.expect("0")
}

func TestRetention(t *testing.T) {
	now := time.Date(2025, 1, 31, 12, 0, 0, 0, time.UTC)
	var all []lake.Snapshot
	for age := 48 * time.Hour; age >= 0; age -= 10 * time.Second {
		all = append(all, lake.Snapshot{Timestamp: now.Add(-age).UnixMilli(), Version: 1})
		if age < 100*time.Minute {
			all[len(all)-1].Version = 2
		}
	}
	kept := lake.Surviving(all, now, 24*time.Hour)
	for age, want := range map[time.Duration]bool{
		0: true, 4*time.Minute + 30*time.Second: true, 30*time.Minute + 30*time.Second: false, 30*time.Minute + 10*time.Second: true,
		100 * time.Minute: true, 101 * time.Minute: false, 23*time.Hour + 10*time.Second: true, 25*time.Hour + 10*time.Second: false,
	} {
		if got := slices.ContainsFunc(kept, func(s lake.Snapshot) bool { return now.Sub(s.Time()) == age }); got != want {
			t.Errorf("the snapshot of %s ago is kept: %v", age, got)
		}
	}
	if len(kept) > 120 {
		t.Errorf("%d snapshots are kept", len(kept))
	}
	// A state counts from when it was replaced, however long before that it began.
	quiet := []lake.Snapshot{all[0], all[1], all[len(all)-1]}
	if kept := lake.Surviving(quiet, now, time.Hour); len(kept) != 2 {
		t.Errorf("of a quiet table %d snapshots are kept", len(kept))
	}
}

// There are more keys, and more changes in one commit, than are held in memory.
func TestKeysBeyondMemory(t *testing.T) {
	const rows = 270_000
	s := newSubject(t, "add id=int", "add v=int", "key id")
	write := func(step, times int) {
		_, _, err := s.lake.Append(t.Context(), name, func(_ *lake.Schema, each func([]schema.Value) error) (err error) {
			row := []schema.Value{make([]byte, 4), make([]byte, 4)}
			for v := range times {
				for id := 0; id < rows && err == nil; id += step {
					binary.LittleEndian.PutUint32(row[0], uint32(id))
					row[1][0] = byte(v)
					err = each(row)
				}
			}
			return err
		})
		s.must(err)
	}
	write(1, 1)
	write(2, 2)
	s.same("ClickHouse", s.query("SELECT count(), uniqExact(id), countIf(v != (id %% 2 = 0)) FROM %s"), []string{fmt.Sprint(rows, "\t", rows, "\t0")})
}

func TestRowNumbersDoNotRunOut(t *testing.T) {
	s := newSubject(t, "add id=int", "key id")
	w := s.writer()
	for range 4 {
		w.SkipNumbers(1 << 38)
		s.apply(w, change.Update, "1", "2", "3")
		s.must(s.commit(w))
	}
	s.expect("1", "2", "3")
}

func TestAppendOutlastsASweep(t *testing.T) {
	s := newSubject(t, "add id=int", "key id")
	s.append("1")
	_, _, err := s.lake.Append(t.Context(), name, func(version *lake.Schema, each func([]schema.Value) error) error {
		s.sweep()
		return errors.Join(each(s.encode(version.Columns, "1")), each(s.encode(version.Columns, "2")))
	})
	s.must(err)
	s.expect("1", "2")
}

func TestLinkedFolderIsNotTakenForAnEmptyOne(t *testing.T) {
	s := newSubject(t, "add id=int")
	s.append("1")
	s.append("2")
	data, elsewhere := strings.TrimPrefix(s.table().Folder(), "file://")+"/data", filepath.Join(t.TempDir(), "data")
	s.must(errors.Join(os.CopyFS(elsewhere, os.DirFS(data)), os.RemoveAll(data), os.Symlink(elsewhere, data)))
	if _, err := s.tryEvolve(1, "add v=int", "default v=1", "key v"); !is[lake.Incompatible](err) { // it removes what it has written
		t.Fatal(err)
	}
	s.same("instep", s.scan(s.table(), s.table().Current()), []string{"1", "2"})
}
