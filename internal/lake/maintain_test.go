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

	"instep/internal/change"
	"instep/internal/lake/catalog"
	"instep/internal/lake/evolution"
	"instep/internal/lake/metadata"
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
	if current := s.table().Current(); current.Cause() != metadata.Compacted || current.Position() != "0/20" || current.Files() != 1 {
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

func TestMaintenanceBoundsTheFiles(t *testing.T) {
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
		if files := w.Table.Current().Files(); files > 4 {
			t.Fatalf("the table has %d files", files)
		}
	}
	s.expect("0")
}

// There are more keys, and more changes in one commit, than are held in memory.
func TestKeysBeyondMemory(t *testing.T) {
	const rows = 270_000
	s := newSubject(t, "add id=int", "add v=int", "key id")
	write := func(step, times int) {
		_, _, err := s.lake.Append(t.Context(), name, func(_ *evolution.Schema, each func([]schema.Value) error) (err error) {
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

func TestAppendOutlastsASweep(t *testing.T) {
	s := newSubject(t, "add id=int", "key id")
	s.append("1")
	_, _, err := s.lake.Append(t.Context(), name, func(version *evolution.Schema, each func([]schema.Value) error) error {
		s.sweep()
		s.must(each(s.encode(version.Columns, "1")))
		return each(s.encode(version.Columns, "2"))
	})
	s.must(err)
	s.expect("1", "2")
}

func TestLinkedFolderIsNotTakenForAnEmptyOne(t *testing.T) {
	s := newSubject(t, "add id=int")
	s.append("1")
	s.append("2")
	data, elsewhere := strings.TrimPrefix(s.table().Folder(), "file://")+"/data", filepath.Join(t.TempDir(), "data")
	s.must(os.CopyFS(elsewhere, os.DirFS(data)))
	s.must(os.RemoveAll(data))
	s.must(os.Symlink(elsewhere, data))
	if _, err := s.tryEvolve(1, "add v=int", "default v=1", "key v"); !is[evolution.Incompatible](err) { // it removes what it has written
		t.Fatal(err)
	}
	s.same("instep", s.scan(s.table(), s.table().Current()), []string{"1", "2"})
}
