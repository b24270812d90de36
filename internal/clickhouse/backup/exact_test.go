package backup_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"instep/internal/clickhouse/backup/create"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/restore"
	"instep/internal/testseed"
)

const patchable = ", enable_block_number_column = 1, enable_block_offset_column = 1"

// halfApply lets a stopped table's mutations reach all parts but one. Its failpoint holds for the whole server.
func (w *world) halfApply(table string) {
	w.Helper()
	const failpoint = " FAILPOINT mt_mutate_task_pause_in_prepare"
	w.sql("SYSTEM ENABLE"+failpoint, "SYSTEM START MERGES $db."+table)
	defer w.sql("SYSTEM STOP MERGES $db."+table, "SYSTEM DISABLE"+failpoint)
	w.until("SELECT max(parts_to_do) = 1 FROM system.mutations WHERE database = '$db'")
}

func (w *world) queue(statements ...string) {
	w.Helper()
	for _, statement := range statements {
		if !strings.Contains(statement, "$db.") {
			statement = "ALTER TABLE $db.t " + statement
		}
		w.sql(statement + " SETTINGS alter_sync = 0, lightweight_deletes_sync = 0")
	}
}

func TestHalfAppliedMutations(t *testing.T) {
	for _, c := range []struct {
		name    string
		changes []string
		late    string // rows that are inserted afterwards
		column  string
		want    string // its values, by id
	}{
		{"update", []string{"UPDATE x = x + 1 WHERE 1"}, "(1, 6, 10, 'new')", "x", "11 11 11 11 11 11 10"},
		{"delete", []string{"DELETE WHERE id >= 3"}, "(1, 6, 10, 'new')", "id", "0 1 2 6"},
		{"lightweight delete", []string{"DELETE FROM $db.t WHERE id >= 3"}, "(1, 6, 10, 'new')", "id", "0 1 2 6"},
		{"modify", []string{"MODIFY COLUMN x String"}, "(1, 6, 'ten', 'new')", "x", "10 10 10 10 10 10 ten"},
		{"rename", []string{"RENAME COLUMN x TO y"}, "(1, 6, 7, 'new')", "y", "10 10 10 10 10 10 7"},
		{"drop", []string{"DROP COLUMN x"}, "(1, 6, 'new')", "s", "old old old old old old new"},
		{"drop and add", []string{"DROP COLUMN x", "ADD COLUMN x UInt64 DEFAULT 5"}, "(1, 6, 'new', 7)", "x", "5 5 5 5 5 5 7"},
		{"chain", []string{"UPDATE x = x + 1 WHERE 1", "UPDATE x = x * 2 WHERE 1", "DELETE WHERE id >= 3"}, "(1, 6, 10, 'new')", "x", "22 22 22 10"},
		{"rename update delete", []string{"RENAME COLUMN x TO y", "UPDATE y = y + 1 WHERE 1", "DELETE WHERE id >= 3"}, "(1, 6, 10, 'new')", "y", "11 11 11 10"},
		{"lightweight update", []string{"UPDATE $db.t SET x = x + 1 WHERE id < 4"}, "(1, 6, 10, 'new')", "x", "11 11 11 11 10 10 10"},
		{"patch and update", []string{"UPDATE $db.t SET x = x + 1 WHERE id < 4", "UPDATE x = x * 2 WHERE 1"}, "(1, 6, 10, 'new')", "x", "22 22 22 22 20 20 10"},
		{"escapes", []string{`UPDATE s = hex('\'\\\n\t\0\xff` + "`\"" + `') WHERE 1, DELETE IN PARTITION 2 WHERE 1`}, "(2, 6, 10, 'new')", "s", strings.Repeat("275C0A0900FF6022 ", 4) + "new"},
	} {
		for kind, settings := range map[string]string{"compact": compact, "wide": wide} {
			// Only the set-up runs alone.
			w := newWorld(t)
			w.sixRows("t", settings+patchable)
			w.queue(c.changes...)
			if c.name != "lightweight update" {
				w.halfApply("t")
			}
			w.sql("INSERT INTO $db.t VALUES " + c.late)
			t.Run(c.name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				w.T = t
				if created := w.create("b"); created.Mutations == 0 && c.name != "lightweight update" {
					t.Fatal("no mutation was saved")
				}
				w.restore("b")
				w.warned()
				w.expect("SELECT arrayStringConcat(groupArray(toString("+c.column+")), ' ') FROM (SELECT * FROM $to.t ORDER BY id)", c.want)
				w.finishMutations("t")
				w.same("t")
				w.sql("ALTER TABLE $to.t UPDATE s = 'later' WHERE 1 SETTINGS mutations_sync = 1")
				w.expect("SELECT DISTINCT s FROM $to.t", "later")
			})
		}
	}
}

// The server's own RESTORE leaves such a part with a version above the table's counter.
func TestMutationAfterFinishedOnes(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sql("CREATE TABLE $db.t (id UInt8, x UInt64) ENGINE = MergeTree ORDER BY id", "INSERT INTO $db.t VALUES (1, 10)")
	w.queue(slices.Repeat([]string{"UPDATE x = x + 1 WHERE 1"}, 5)...)
	w.finishMutations("t")
	if created := w.create("b"); created.Mutations != 0 {
		t.Fatalf("%d finished mutations were saved", created.Mutations)
	}
	w.restore("b")
	w.sql("ALTER TABLE $to.t RENAME COLUMN x TO y", "ALTER TABLE $to.t UPDATE y = y + 100 WHERE 1 SETTINGS mutations_sync = 1")
	w.expect("SELECT y FROM $to.t", "115")
}

func TestRunningMutations(t *testing.T) {
	t.Parallel()
	seeds := 2
	if testseed.All {
		seeds = 200
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w, random := newWorld(t), rand.New(rand.NewPCG(uint64(seed), 7))
			w.sql("CREATE TABLE $db.t (p UInt8, id UInt64, x UInt64, y UInt32, s String, PROJECTION by_x (SELECT x, count() GROUP BY x)) ENGINE = MergeTree PARTITION BY p ORDER BY id " +
				"SETTINGS lightweight_mutation_projection_mode = 'rebuild', " + []string{compact, wide}[seed%2])
			rows := 0
			insert := func() {
				w.sql(fmt.Sprintf("INSERT INTO $db.t (p, id, x) SELECT number %% %d, number, number %% 7 FROM numbers(%d, 200)", 2+random.IntN(3), rows))
				rows += 200
			}
			insert()
			// A change of the definition goes first, since the server can wedge itself on one that is queued later.
			w.queue([]string{"RENAME COLUMN y TO z", "MODIFY COLUMN y UInt64", "DROP COLUMN y", "UPDATE y = id WHERE 1"}[random.IntN(4)])
			for range 2 + random.IntN(3) {
				insert()
				slow := fmt.Sprintf(" AND sleep(%.2f) = 0", random.Float64()/20)
				w.queue([]string{
					fmt.Sprintf("UPDATE x = x * 2 + 1 WHERE id %% %d = 0%s", 1+random.IntN(3), slow),
					fmt.Sprintf("UPDATE s = concat(s, 'a') WHERE p != %d%s", random.IntN(3), slow),
					fmt.Sprintf("DELETE WHERE id %% 11 = %d%s", random.IntN(11), slow),
					fmt.Sprintf("DELETE FROM $db.t WHERE id %% 13 = %d%s", random.IntN(13), slow),
				}[random.IntN(4)])
			}
			insert()
			// The last mutation begins as the table is read, so that one is under way however slow the machine is.
			last := sync.OnceFunc(func() { w.queue("UPDATE x = x + 5 WHERE sleep(0.2) = 0") })
			w.trace = func(sql string) {
				if strings.Contains(sql, "system.mutations") {
					last()
				}
			}
			t.Logf("%d mutations were pending", w.create("b").Mutations)
			w.restore("b")
			w.finishMutations("t")
			w.same("t")
			for _, db := range []string{"$db", "$to"} {
				w.sql("ALTER TABLE " + db + ".t UPDATE x = x + 3 WHERE 1 SETTINGS mutations_sync = 1")
			}
			w.same("t")
			w.expect("SELECT x, count() FROM $to.t GROUP BY x ORDER BY x SETTINGS force_optimize_projection = 1", w.sql("SELECT x, count() FROM $db.t GROUP BY x ORDER BY x"))
		})
	}
}

// meddle runs statements just before one of a backup's queries, and counts the freezes.
func (w *world) meddle(afterFreeze bool, times int, statements ...string) *int {
	freezes, frozen := 0, false
	w.trace = func(sql string) {
		freeze := strings.Contains(sql, " FREEZE ")
		if (freeze && !afterFreeze || frozen && afterFreeze) && times > 0 {
			times--
			w.queue(statements...)
		}
		frozen = freeze
		if freeze {
			freezes++
		}
	}
	return &freezes
}

func TestChangeDuringFreeze(t *testing.T) {
	t.Parallel()
	for name, statements := range map[string][]string{
		"update":    {"UPDATE x = x + 1 WHERE 1"},
		"rename":    {"RENAME COLUMN x TO y"},
		"patch":     {"UPDATE $db.t SET x = 1 WHERE id < 2"},
		"recreated": {"CREATE OR REPLACE TABLE $db.t ENGINE = MergeTree ORDER BY x AS SELECT 1 AS x"},
	} {
		for _, after := range []bool{false, true} {
			if !testseed.All && name != "update" && after != (name == "rename") {
				continue
			}
			t.Run(fmt.Sprint(name, " after=", after), func(t *testing.T) {
				t.Parallel()
				w := newWorld(t)
				w.sixRows("t", wide+patchable)
				freezes := w.meddle(after, 1, statements...)
				w.create("b")
				if *freezes != 2 {
					t.Fatalf("the table was frozen %d times, and not twice", *freezes)
				}
				w.restore("b")
				w.finishMutations("t")
				w.same("t")
			})
		}
	}
	t.Run("renamed table", func(t *testing.T) {
		t.Parallel()
		w := newWorld(t)
		w.sixRows("t", compact)
		w.meddle(false, 1, "RENAME TABLE $db.t TO $db.u")
		w.create("b")
		w.restore("b")
		w.expect("SHOW TABLES FROM $to", "u")
		w.same("u")
	})
}

func TestTableThatKeepsChangingIsUnfrozen(t *testing.T) {
	w := newWorld(t)
	w.sixRows("t", compact)
	w.meddle(true, 30, "UPDATE x = x + 1 WHERE 1")
	_, err := w.tryCreate("b", create.Options{})
	w.fails(err, "$db.t has changed during each of 30 attempts")
	w.unfrozen()
	w.expect("SELECT count() FROM system.parts WHERE database = '$db' AND active AND data_version <= 3", "3")
}

func TestFailingMutation(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", compact)
	w.queue("UPDATE x = x + throwIf(p = 2, 'no twos') WHERE 1")
	w.sql("SYSTEM START MERGES $db.t", "CREATE DATABASE $to", "CREATE TABLE $to.t ENGINE = Log AS SELECT 'kept' AS s")
	w.until("SELECT latest_fail_reason != '' AND parts_to_do = 1 FROM system.mutations WHERE database = '$db'")
	w.create("b")
	w.warned("a mutation of $db.t is failing")
	w.fails(w.tryRestore("b", restore.Options{Replace: true}), "cannot restore $to.t", "no twos", "no table was made or replaced")
	w.expect("SELECT * FROM $to.t", "kept")
	w.noLeftovers(w.to)
	w.must(w.tryRestore("b", restore.Options{Replace: true, KeepFailing: true}))
	w.warned("$to.t is restored with its mutation")
	w.same("t")
	w.expect("SELECT count() FROM system.mutations WHERE database = '$to' AND NOT is_done", "1")
}

func TestUnrepeatableMutations(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("a", compact)
	w.sixRows("z", compact)
	w.queue("ALTER TABLE $db.a DELETE WHERE id IN (SELECT id FROM $db.z WHERE p = 1)", "ALTER TABLE $db.a UPDATE x = rand() % 1 WHERE now() > 0",
		"ALTER TABLE $db.a UPDATE s = 'now()' WHERE id IN (1.5, 2)", "ALTER TABLE $db.a UPDATE s = hex(aes_encrypt_mysql('aes-128-ecb', s, 'a key of 16 long')) WHERE 1")
	_, err := w.tryCreate("b", create.Options{})
	w.fails(err, "$db.a: a pending mutation reads a table", "--save-inexact-mutations")
	_, err = w.tryCreate("b", create.Options{SaveInexact: true})
	w.must(err)
	w.warned("$db.a reads a table", "$db.a calls rand()", "$db.a may hold a key")

	waiting := create.Options{Transfer: w.options(), MutationWait: time.Minute}
	waiting.Transfer.Warn = func(string) { w.sql("SYSTEM START MERGES $db.a") }
	created, err := create.Run(t.Context(), w.store, w.at(w.db), "waited", waiting)
	w.must(err)
	if created.Mutations != 0 {
		t.Fatalf("%d mutations were saved", created.Mutations)
	}
	if text, err := os.ReadFile(w.glob("backups/waited~*")[0]); err != nil || strings.Contains(string(text), "a key of") {
		t.Fatalf("the manifest has the key, or %v", err)
	}
	w.finishMutations("a")
	w.sql("DROP TABLE $db.z")
	w.restore("b")
	w.same("a")
}

func TestStagingOfReplicatedTables(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", wide+patchable)
	w.queue("RENAME COLUMN s TO text", "UPDATE x = x + 1 WHERE p < 3")
	w.sql("INSERT INTO $db.t VALUES (1, 6, 10, 'new'), (4, 7, 10, 'new')")
	w.sixRows("patched", wide+patchable)
	w.sql("UPDATE $db.patched SET x = 1 WHERE id < 2")
	w.create("b")
	// This server cannot run a Replicated table, so the backup gets what one would give: numbers for each partition.
	w.edit("b", func(m *manifest.Manifest) {
		for _, o := range m.Objects {
			all := o.Mutations
			o.Replicated, o.Mutations = true, nil
			for _, partition := range []string{"1", "2", "3"} {
				for _, m := range all {
					o.Mutations = append(o.Mutations, manifest.Mutation{Number: m.Number, Partition: partition, Commands: m.Commands})
				}
			}
		}
	})
	w.finishMutations("t")
	var attached int
	w.trace = func(sql string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		attached += strings.Count(sql, "ATTACH PARTITION")
	}
	w.restore("b")
	if attached != 7 {
		t.Fatalf("%d partitions were attached, and not 7", attached)
	}
	w.same("t", "patched")

	// The old table takes the rows itself, since it has other replicas.
	identity := "SELECT uuid FROM system.tables WHERE database = '$to' AND name = 't'"
	before := w.sql("INSERT INTO $to.t VALUES (1, 8, 0, ''), (9, 9, 0, '')", identity)
	w.must(w.tryRestore("b", restore.Options{Replace: true}))
	w.same("t", "patched")
	w.expect(identity, before)
	w.sql("ALTER TABLE $to.t UPDATE x = 0 WHERE 1 SETTINGS mutations_sync = 1", "ALTER TABLE $to.t ADD COLUMN more UInt8")
	w.expect("SELECT max(x) FROM $to.t", "0")
	w.fails(w.tryRestore("b", restore.Options{Replace: true}), "its definition is not the backup's")
	w.noLeftovers(w.to)
}
