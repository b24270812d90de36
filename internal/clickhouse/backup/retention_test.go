package backup_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"instep/internal/clickhouse/backup/create"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/store"
)

func (w *world) prunes(keep int, want string) {
	w.Helper()
	before := w.glob("*/*")
	predicted, err := w.store.Prune(w.Context(), store.PruneOptions{Keep: keep, DryRun: true})
	w.must(err)
	if !slices.Equal(w.glob("*/*"), before) {
		w.Fatal("the dry run has changed the store")
	}
	removal, err := w.store.Prune(w.Context(), store.PruneOptions{Keep: keep})
	w.must(err)
	if got := strings.Join(slices.Sorted(slices.Values(removal.Backups)), " "); got != want {
		w.Fatalf("removed %q, and not %q", got, want)
	}
	predicted.DryRun = false
	if fmt.Sprint(predicted) != fmt.Sprint(removal) {
		w.Fatalf("the dry run said %+v, and the prune %+v", predicted, removal)
	}
	w.sound()
}

func TestPruneKeepsEachDatabase(t *testing.T) {
	t.Parallel()
	w, other := newWorld(t), newWorld(t)
	other.useStore(w.files)
	w.sixRows("t", compact)
	other.sql("CREATE TABLE $db.t ENGINE = MergeTree ORDER BY x AS SELECT 1 AS x")
	other.create("other")
	for _, name := range []string{"shard", "one", "two", "three"} {
		w.create(name)
		w.edit(name, func(m *manifest.Manifest) { m.ServerID = fmt.Sprint(name == "shard") })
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
	save := func(name string, opts create.Options) {
		_, err := w.tryCreate(name, opts)
		w.must(err)
	}
	save("whole", create.Options{})
	for _, n := range []string{"1", "2"} {
		save("only_t"+n, create.Options{Tables: []string{"t"}})
		save("only_u"+n, create.Options{Tables: []string{"!t"}})
		save("partition"+n, create.Options{Partitions: []string{n}})
		save("schema"+n, create.Options{SchemaOnly: true})
	}
	w.prunes(1, "only_t1 only_u1 schema1")

	// The first release did not record what it left out, so a table that is missing may not have been dropped.
	w.edit("only_t2", func(m *manifest.Manifest) { m.Databases[0].Omitted = nil })
	w.sql("TRUNCATE TABLE $db.t", "TRUNCATE TABLE $db.u")
	save("emptied", create.Options{})
	w.prunes(1, "schema2")

	w.sql("DROP TABLE $db.u", "INSERT INTO $db.t VALUES (1, 1, 1, '')")
	save("later", create.Options{})
	w.prunes(1, "emptied only_t2 only_u2 partition1 partition2 whole")

	save("last", create.Options{})
	w.must(os.WriteFile(w.glob("backups/last~*")[0], nil, 0o600))
	_, err := w.store.Prune(t.Context(), store.PruneOptions{Keep: 1})
	w.fails(err, "unknown what backup last holds", "nothing was removed")
	_, err = w.store.Delete(t.Context(), "last")
	w.must(err)
	w.prunes(1, "")
}
