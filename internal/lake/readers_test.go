package lake_test

import (
	"strings"
	"testing"

	"instep/internal/lake"
	"instep/internal/schema"
	"instep/internal/testdb"
)

// Readers pass over files and row groups by their bounds, so a wrong bound hides rows from a filter.
func TestFiltersFindTheirRows(t *testing.T) {
	const low, high = "00000000-0000-0000-ff00-000000000000", "ffffffff-0000-0000-0000-000000000000"
	s := newSubject(t, "add id=int", "add a=int", "add b=int unsigned", "add day=date", "add u=uuid", "add gone=text")
	s.append("1\t-10\t4000000000\t1969-12-31\t"+low+"\tx", "2\t-9\t4000000001\t1970-01-01\t"+high+"\ty")
	s.evolve("rename a=x", "rename b=a", "rename x=b", "drop gone", "add gone=text")
	for _, filter := range []string{"a = 4000000000", "b = -10", "day < '1970-01-01'", "id = 1 AND gone IS NULL"} {
		s.same("ClickHouse's "+filter, s.query("SELECT id FROM %s WHERE "+filter), []string{"1"})
		if got := s.python(testdb.IcebergScan{Filter: filter}); len(got) != 1 || !strings.HasPrefix(got[0], "1\t") {
			t.Errorf("PyIceberg's %s has %q", filter, got)
		}
	}
	s.same("ClickHouse", s.query("SELECT id FROM %s WHERE u = '"+low+"'"), []string{"1"})
}

// ClickHouse reads a file by the schema of the snapshot that added it, and fails on a field that is not in that.
func TestOldFilesUnderANewSnapshot(t *testing.T) {
	s := newSubject(t, "add id=int", "add gone=int", "key id")
	s.append("1\t1", "2\t2")
	s.evolve("drop gone", "add secret=text")
	s.append("2\thunter2")
	s.evolve("drop secret")

	purged := s.writer()
	purged.Exclude("", []schema.ColumnID{3})
	s.must(purged.Purge(t.Context(), lake.Fence{}, nil))
	s.expect("1", "2")

	old := s.writer()
	clone, err := old.Clone(t.Context(), name)
	s.must(err)
	s.must(clone.Stage(t.Context(), ""))
	s.must(s.lake.Commit(t.Context(), lake.Commit{Dropped: map[string]*lake.Writer{"old": old}, Tables: map[schema.Name]*lake.Writer{name: clone}}))
	s.expect("1", "2")
}
