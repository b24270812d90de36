package backup_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"instep/internal/clickhouse"

	"instep/internal/blob"
	"instep/internal/blob/blobtest"
	"instep/internal/clickhouse/backup/create"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/restore"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/clickhouse/backup/transfer"
	"instep/internal/testseed"
)

// victimVariable has the test binary run a victim and exit.
const victimVariable = "INSTEP_TEST_VICTIM"

// victim is a create, or with Into a restore, that sends itself SIGKILL just before one of its steps.
type victim struct {
	URL, Store, Into string
	Replace          bool
	Step             int64
}

func runVictim(text string) error {
	var v victim
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		return err
	}
	address, err := clickhouse.ParseAddress(v.URL)
	if err != nil {
		return err
	}
	files := blob.NewFolder(v.Store)
	var steps atomic.Int64
	step := func(counts bool) {
		if counts && steps.Add(1) == v.Step {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // it does not return
			select {}
		}
	}
	at := host.Server{Address: address, Trace: func(sql string) { step(!strings.HasPrefix(sql, "SELECT")) }}
	opts := transfer.Options{Threads: 1, Warn: func(string) {}, Progress: func(int64, int64) { step(v.Into != "") }}
	if v.Into != "" {
		_, err = restore.Run(context.Background(), store.New(files), at, "b", restore.Options{Transfer: opts, Into: v.Into, Replace: v.Replace})
		return err
	}
	gated := blobtest.Gated{Store: files, Exempt: ".beat", Gate: func(name string) error {
		step(!strings.HasPrefix(name, "list"))
		return nil
	}}
	_, err = create.Run(context.Background(), store.New(gated), at, "b", create.Options{Transfer: opts})
	return err
}

// killed reports whether the victim had as many steps.
func (w *world) killed(v victim) bool {
	w.Helper()
	v.URL, v.Store = server.URL(w.db), w.dir
	text, err := json.Marshal(v)
	w.must(err)
	cmd := exec.CommandContext(w.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), victimVariable+"="+string(text))
	out, err := cmd.CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.Exited()) {
		w.Fatalf("step %d: %v\n%s", v.Step, err, out)
	}
	return err != nil
}

// deleteKilled deletes a backup without waiting for a killed create's heartbeat to fall silent.
func (w *world) deleteKilled(name string) {
	w.Helper()
	earlier := time.Now().Add(-time.Minute)
	for _, path := range w.glob("running/*") {
		w.must(os.Chtimes(path, earlier, earlier))
	}
	_, err := w.store.Delete(w.Context(), name)
	w.must(err)
}

// It runs alone, since it looks at all that is frozen.
func TestKilledCreate(t *testing.T) {
	w := newWorld(t)
	w.sixRows("t", compact)
	resumed := false
	for step := int64(1); w.killed(victim{Step: step}); step++ {
		if w.states() == "b complete" {
			_, err := w.tryCreate("b", create.Options{})
			w.fails(err, "already exists")
		} else {
			created := w.create("b")
			resumed = resumed || created.Added > 0 && created.Added < created.Bytes
			w.lists("b complete")
		}
		w.sound()
		w.unfrozen()
		w.deleteKilled("b")
		if left := w.glob("*/*"); len(left) > 0 {
			t.Fatalf("step %d: %q are left", step, left)
		}
	}
	if !resumed {
		t.Fatal("no create went on with the uploads of a killed one")
	}
}

func TestKilledRestore(t *testing.T) {
	t.Parallel()
	for name, replace := range map[string]bool{"new": false, "replace": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.sql("CREATE TABLE $db.t (id UInt8, x UInt8) ENGINE = MergeTree ORDER BY id", "SYSTEM STOP MERGES $db.t",
				"CREATE MATERIALIZED VIEW $db.mv ENGINE = MergeTree ORDER BY id AS SELECT id FROM $db.t", "INSERT INTO $db.t VALUES (1, 10)")
			w.queue("UPDATE x = x + 1 WHERE 1")
			w.create("b")
			w.finishMutations("t")
			// Between them the two cases take every other step, and with INSTEP_TEST_ALL each takes all.
			first, stride := int64(4), int64(4)
			if testseed.All {
				first, stride = 1, 1
			} else if replace {
				first = 6
			}
			if replace {
				w.restore("b")
			}
			for step := first; ; step += stride {
				if replace {
					w.sql("INSERT INTO $to.t VALUES (2, 50)")
				}
				if !w.killed(victim{Into: w.to, Replace: replace, Step: step}) {
					if step < 10 {
						t.Fatalf("it has only %d steps", step)
					}
					return
				}
				if replace { // each is whole, as it was or as it will be
					w.expect("SELECT (SELECT sum(x) FROM $to.t) IN (11, 61), (SELECT sum(id) FROM $to.mv) IN (1, 3)", "1\t1")
				}
				w.must(w.tryRestore("b", restore.Options{Replace: replace}))
				w.same("t", "mv")
				w.expect("SELECT count() FROM system.tables WHERE database = '$to'", "3")
				w.noLeftovers(w.to)
				if !replace {
					w.sql("DROP DATABASE $to")
				}
			}
		})
	}
}

func TestOneRestoreAtATime(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sixRows("t", compact)
	w.create("b")
	var second error
	w.trace = func(sql string) {
		if strings.HasPrefix(sql, "RENAME") {
			_, second = restore.Run(t.Context(), w.store, host.Server{Address: w.at("").Address}, "b", restore.Options{Transfer: w.options(), Into: w.to})
		}
	}
	w.restore("b")
	w.fails(second, "another restore to $to is running")
}
