package backup

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func (w *world) prunes(keep int, want string) {
	w.Helper()
	before := w.glob("*/*")
	foreseen, err := w.store.Prune(w.Context(), PruneOptions{Keep: keep, DryRun: true})
	w.must(err)
	if !slices.Equal(w.glob("*/*"), before) {
		w.Fatal("the dry run has changed the store")
	}
	removal, err := w.store.Prune(w.Context(), PruneOptions{Keep: keep})
	w.must(err)
	if got := strings.Join(slices.Sorted(slices.Values(removal.Backups)), " "); got != want {
		w.Fatalf("removed %q, and not %q", got, want)
	}
	foreseen.DryRun = false
	if fmt.Sprint(foreseen) != fmt.Sprint(removal) {
		w.Fatalf("the dry run said %+v, and the prune %+v", foreseen, removal)
	}
	w.sound()
}

func TestPruneKeepsEachDatabase(t *testing.T) {
	t.Parallel()
	w, other := newWorld(t), newWorld(t)
	other.store = w.store
	w.sixRows("t", compact)
	other.sql("CREATE TABLE $db.t ENGINE = MergeTree ORDER BY x AS SELECT 1 AS x")
	other.create("other")
	for _, name := range []string{"shard", "one", "two", "three"} {
		w.create(name)
		w.edit(name, func(m *manifest) { m.ServerID = fmt.Sprint(name == "shard") })
	}
	w.prunes(2, "one")
	w.prunes(1, "two")
	other.restore("other")
	other.same("t")
}

func TestPruneKeepsTheLastWholeBackup(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", compact)
	w.sixRows("u", compact)
	create := func(name string, opts CreateOptions) {
		_, err := w.tryCreate(name, opts)
		w.must(err)
	}
	create("whole", CreateOptions{})
	for _, n := range []string{"1", "2"} {
		create("only_t"+n, CreateOptions{Tables: []string{"t"}})
		create("only_u"+n, CreateOptions{Tables: []string{"!t"}})
		create("partition"+n, CreateOptions{Partitions: []string{n}})
		create("schema"+n, CreateOptions{SchemaOnly: true})
	}
	w.prunes(1, "only_t1 only_u1 schema1")

	// The first release did not record what it left out, so a table that is missing may not have been dropped.
	w.edit("only_t2", func(m *manifest) { m.Databases[0].Omitted = nil })
	w.sql("TRUNCATE TABLE $db.t", "TRUNCATE TABLE $db.u")
	create("emptied", CreateOptions{})
	w.prunes(1, "schema2")

	w.sql("DROP TABLE $db.u", "INSERT INTO $db.t VALUES (1, 1, 1, '')")
	create("later", CreateOptions{})
	w.prunes(1, "emptied only_t2 only_u2 partition1 partition2 whole")

	create("last", CreateOptions{})
	w.must(os.WriteFile(w.glob("backups/last~*")[0], nil, 0o600))
	_, err := w.store.Prune(t.Context(), PruneOptions{Keep: 1})
	w.fails(err, "unknown what backup last holds", "nothing was removed")
	_, err = w.store.Delete(t.Context(), "last")
	w.must(err)
	w.prunes(1, "")
}
