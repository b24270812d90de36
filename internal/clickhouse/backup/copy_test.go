package backup_test

import (
	"strings"
	"testing"

	"instep/internal/clickhouse/sink"
	"instep/internal/replicate/contract"

	"instep/internal/clickhouse/backup/create"
	"instep/internal/clickhouse/backup/restore"
)

func (w *world) openCopy() *sink.Sink {
	s, err := sink.Open(w.Context(), sink.Config{Address: w.at(w.db).Address, Owner: "shop/mirror"})
	w.must(err)
	w.Cleanup(s.Close)
	return s
}

// newCopy makes a copy's state with a checkpoint, and tables whose names lie on both sides of the state's.
func newCopy(t *testing.T) (*world, *sink.Sink) {
	w := newWorld(t)
	writer := w.openCopy()
	_, _, err := writer.Claim(t.Context())
	w.must(err)
	w.must(writer.Commit(t.Context(), contract.Records{"checkpoint": "1", "table:1": `{"live": {"id": "1_1"}}`}))
	for _, name := range []string{"a", "z"} {
		w.sql("CREATE TABLE $db."+name+` (x UInt8) ENGINE = MergeTree ORDER BY x COMMENT '{"instep": "shop/mirror"}'`, "INSERT INTO $db."+name+" VALUES (1)")
	}
	return w, writer
}

func (w *world) checkpointIs(want string) {
	w.Helper()
	_, records, err := w.openCopy().Claim(w.Context())
	w.must(err)
	if records["checkpoint"] != want {
		w.Fatalf("the state is %q, and its checkpoint is not %q", records, want)
	}
}

func TestCheckpointComesBeforeRows(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ generation, checkpoint, fed string }{"changes": {"1_1", "1", "0"}, "a new load": {"1_2", "2", "2"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, writer := newCopy(t)
			w.sql("CREATE TABLE $db.A_fed (x UInt8) ENGINE = MergeTree ORDER BY x", "CREATE MATERIALIZED VIEW $db.feed TO $db.A_fed AS SELECT * FROM $db.a")
			freezes := 0
			w.trace = func(sql string) {
				w.mu.Lock()
				defer w.mu.Unlock()
				freezes += strings.Count(sql, " FREEZE ")
				if freezes == 3 && strings.Contains(sql, " FREEZE ") { // after the state and A_fed
					w.sql("INSERT INTO $db.a VALUES (2)", "INSERT INTO $db.z VALUES (2)")
					w.must(writer.Commit(t.Context(), contract.Records{"checkpoint": "2", "table:1": `{"live": {"id": "` + c.generation + `"}}`}))
				}
			}
			opts := create.Options{Transfer: w.options()}
			opts.Transfer.Threads = 1
			_, err := create.Run(t.Context(), w.store, w.at(w.db), "b", opts)
			w.must(err)
			w.must(w.tryRestore("b", restore.Options{Into: w.db, Replace: true}))
			w.checkpointIs(c.checkpoint)
			w.expect("SELECT (SELECT max(x) FROM $db.A_fed), (SELECT max(x) FROM $db.a), (SELECT max(x) FROM $db.z)", c.fed+"\t2\t2")
		})
	}
}

func TestRestoreKeepsWritersAway(t *testing.T) {
	t.Parallel()
	w, writer := newCopy(t)
	w.create("b")
	w.must(writer.Commit(t.Context(), contract.Records{"checkpoint": "2"}))
	late := w.openCopy()
	var during []error
	w.trace = func(sql string) {
		if strings.HasPrefix(sql, "EXCHANGE") && !strings.Contains(sql, sink.StateTable) {
			_, _, err := late.Claim(t.Context())
			during = append(during, err)
		}
	}
	w.must(w.tryRestore("b", restore.Options{Into: w.db, Replace: true}))
	if len(during) != 2 {
		t.Fatalf("%d tables were exchanged", len(during))
	}
	w.fails(during[0], "a restore of $db is unfinished")
	w.fails(during[1], "a restore of $db is unfinished")
	_, err := writer.Requests(t.Context())
	w.fails(err, "another process has taken the copy over")
	w.must(writer.Commit(t.Context(), contract.Records{"checkpoint": "3"}))
	w.checkpointIs("1")
}

func TestPartOfACopy(t *testing.T) {
	t.Parallel()
	w, _ := newCopy(t)
	w.create("b")
	w.fails(w.tryRestore("b", restore.Options{Into: w.db, Replace: true, Tables: []string{"a"}}), "$db.a is a part of a copy")
	w.must(w.tryRestore("b", restore.Options{Tables: []string{"!z"}}))
	w.warned("the rows of $db.instep_state are not in the backup")
	w.expect("SELECT count() FROM $to.instep_state", "0")
	_, err := w.tryCreate("partitions", create.Options{Partitions: []string{"all"}})
	w.must(err)
	w.warned("the rows of $db.instep_state are not in the backup")
}

// The writer goes on while the tables are staged, and a load of its makes one table and drops another.
func TestCopyChangesUntilItsStateIsRestored(t *testing.T) {
	t.Parallel()
	w, _ := newCopy(t)
	w.create("b")
	w.sql("DROP TABLE $db.z")
	w.trace = func(sql string) {
		if strings.HasPrefix(sql, "EXCHANGE") && strings.Contains(sql, sink.StateTable) {
			w.sql("DROP TABLE $db.a", `CREATE TABLE $db.z (x UInt8) ENGINE = MergeTree ORDER BY x COMMENT '{"instep": "shop/mirror"}'`)
		}
	}
	w.must(w.tryRestore("b", restore.Options{Into: w.db, Replace: true}))
	w.expect("SELECT (SELECT sum(x) FROM $db.a), (SELECT sum(x) FROM $db.z)", "1\t1")
}
