package backup_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"instep/internal/clickhouse/backup/create"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/restore"
	"instep/internal/clickhouse/backup/store"
)

const leavingOut = `--tables '([^']*)'`

// TestAdvice does what each message says. Each case begins with the table t, and must end with it restored.
func TestAdvice(t *testing.T) {
	t.Parallel()
	createWithout := func(w *world, cause string) {
		_, err := w.tryCreate("b", create.Options{})
		w.fails(err, cause)
		_, err = w.tryCreate("b", create.Options{Tables: []string{w.advised(err, leavingOut)}})
		w.must(err)
		w.restore("b")
	}
	for name, follow := range map[string]func(*world){
		"rewrite parts of another type": func(w *world) {
			w.sql("ALTER TABLE $db.t DETACH PARTITION 2", "ALTER TABLE $db.t MODIFY COLUMN x String", "ALTER TABLE $db.t ATTACH PARTITION 2")
			_, err := w.tryCreate("b", create.Options{})
			w.fails(err, "OPTIMIZE TABLE ... FINAL")
			w.sql("OPTIMIZE TABLE $db.t FINAL")
			w.create("b")
			w.restore("b")
		},
		"write the checksums": func(w *world) {
			w.must(os.Remove(w.sql("SELECT min(path) FROM system.parts WHERE database = '$db'") + "checksums.txt"))
			_, err := w.tryCreate("b", create.Options{})
			w.fails(err, "CHECK TABLE")
			w.sql("CHECK TABLE $db.t")
			w.create("b")
			w.restore("b")
		},
		"leave out a name that is not UTF-8": func(w *world) {
			w.sql("CREATE TABLE $db.`a\\xff\\xfez` (x UInt8) ENGINE = MergeTree ORDER BY x")
			createWithout(w, "is not UTF-8")
		},
		"leave out a table that keeps changing": func(w *world) {
			w.sixRows("busy", compact)
			w.trace = func(sql string) {
				if strings.Contains(sql, "`busy` FREEZE") {
					w.queue("ALTER TABLE $db.busy UPDATE x = 1 WHERE 1")
				}
			}
			createWithout(w, "has changed during each")
		},
		"delete the backup of that name": func(w *world) {
			w.create("b")
			w.sql("INSERT INTO $db.t VALUES (1, 9, 9, '')")
			_, err := w.tryCreate("b", create.Options{})
			w.fails(err, "delete that one first")
			_, err = w.store.Delete(w.Context(), "b")
			w.must(err)
			w.create("b")
			w.restore("b")
		},
		"remove a corrupt file": func(w *world) {
			w.create("first")
			path := w.glob("parts/*")[0]
			data, err := os.ReadFile(path)
			w.must(err)
			data[len(data)-1]++
			w.must(os.WriteFile(path, data, 0o600))
			if !strings.Contains(w.faultsOf("first"), path) {
				w.Fatal("verify does not name the file")
			}
			w.must(os.Remove(path))
			w.create("b")
			w.restore("b")
		},
		"remove a damaged list": func(w *world) {
			w.create("b")
			w.must(os.MkdirAll(filepath.Join(w.dir, sweepsFolder), 0o700))
			w.must(os.WriteFile(filepath.Join(w.dir, sweepsFolder, "a.json"), nil, 0o600))
			_, err := w.store.Prune(w.Context(), store.PruneOptions{Keep: 1})
			w.must(os.Remove(w.advised(err, `file://(.*) is corrupt.*\n  remove that file`)))
			w.prunes(1, "")
			w.restore("b")
		},
		"give the data path": func(w *world) {
			at, opts := w.at(w.db), create.Options{Transfer: w.options()}
			at.DataPaths = []string{w.TempDir()}
			_, err := create.Run(w.Context(), w.store, at, "b", opts)
			at.DataPaths = []string{w.advised(err, `--data-path (\S+=)FOLDER`) + filepath.Join(server.Dir(), "data")}
			_, err = create.Run(w.Context(), w.store, at, "b", opts)
			w.must(err)
			w.restore("b")
		},
		"pass --into for the URL's database": func(w *world) {
			w.create("b")
			opts := restore.Options{Transfer: w.options()}
			_, err := restore.Run(w.Context(), w.store, w.at(w.to), "b", opts)
			opts.Into = w.advised(err, `pass --into (\S+)`)
			_, err = restore.Run(w.Context(), w.store, w.at(w.to), "b", opts)
			w.must(err)
		},
		"name the database to restore": func(w *world) {
			w.create("b")
			w.edit("b", func(m *manifest.Manifest) {
				m.Databases = append(m.Databases, manifest.Database{Name: "second", Engine: "Atomic"})
			})
			w.fails(w.tryRestore("b", restore.Options{}), "name the one to restore in the URL")
			_, err := restore.Run(w.Context(), w.store, w.at(w.db), "b", restore.Options{Transfer: w.options(), Into: w.to})
			w.must(err)
		},
		"restore to a new database": func(w *world) {
			w.create("b")
			w.sql("CREATE DATABASE @db_memory ENGINE = Memory")
			w.fails(w.tryRestore("b", restore.Options{Into: w.db + "_memory"}), "pass --into")
			w.sql("DROP DATABASE @db_memory")
			w.restore("b")
		},
		"drop the database that is in the way": func(w *world) {
			w.create("b")
			w.sql("CREATE DATABASE " + scratchOf(w.to))
			w.sql("DROP DATABASE " + w.advised(w.tryRestore("b", restore.Options{}), `database (\S+) is in the way`))
			w.restore("b")
		},
		"move the partitions of a partial backup": func(w *world) {
			w.create("whole")
			w.restore("whole")
			_, err := w.tryCreate("b", create.Options{Partitions: []string{"2"}})
			w.must(err)
			w.sql("ALTER TABLE $to.t DROP PARTITION 2")
			w.fails(w.tryRestore("b", restore.Options{Replace: true}), "REPLACE PARTITION")
			w.must(w.tryRestore("b", restore.Options{Into: w.db + "_other"}))
			w.sql("ALTER TABLE $to.t REPLACE PARTITION 2 FROM @db_other.t", "DROP DATABASE @db_other")
		},
		"move the rows of a table that has a key": func(w *world) {
			w.sql("ALTER TABLE $db.t ADD COLUMN sealed String DEFAULT encrypt('aes-128-ecb', s, 'a key of 16 long')", "ALTER TABLE $db.t MATERIALIZE COLUMN sealed SETTINGS mutations_sync = 1")
			w.sql("CREATE VIEW $db.opened AS SELECT decrypt('aes-128-ecb', sealed, 'a key of 16 long') AS s, hex(HMAC('sha256', s, 'k')) AS h FROM $db.t")
			w.create("b")
			w.sql("CREATE DATABASE $to", "CREATE TABLE $to.t AS $db.t")
			w.fails(w.tryRestore("b", restore.Options{Replace: true}), "REPLACE PARTITION")
			w.must(w.tryRestore("b", restore.Options{Into: w.db + "_other"}))
			for _, use := range []string{"INSERT INTO %s.t (p) VALUES (1)", "SELECT h FROM %s.opened"} {
				_, err := server.Query(w.Context(), fmt.Sprintf(use, w.db+"_other"))
				w.fails(err, "was a key, which no backup holds")
			}
			w.sql("ALTER TABLE $to.t REPLACE PARTITION 1 FROM @db_other.t", "ALTER TABLE $to.t REPLACE PARTITION 2 FROM @db_other.t",
				"ALTER TABLE $to.t REPLACE PARTITION 3 FROM @db_other.t", "DROP DATABASE @db_other")
		},
		"drop the table that a partial backup would empty": func(w *world) {
			_, err := w.tryCreate("b", create.Options{Partitions: []string{"1", "2", "3"}})
			w.must(err)
			w.sql("CREATE DATABASE $to", "CREATE TABLE $to.t ENGINE = Log AS SELECT 1 AS x")
			w.fails(w.tryRestore("b", restore.Options{Replace: true}), "drop the table first")
			w.sql("DROP TABLE $to.t")
			w.must(w.tryRestore("b", restore.Options{Replace: true}))
		},
		"leave out what cannot be put in place": func(w *world) {
			w.sql("CREATE TABLE $db.broken (x UInt8) ENGINE = Null")
			w.create("b")
			w.edit("b", func(m *manifest.Manifest) { m.Objects[0].Definition += "AndVoid" })
			w.must(w.tryRestore("b", restore.Options{Tables: []string{w.advised(w.tryRestore("b", restore.Options{}), leavingOut)}}))
		},
		"restore fewer tables": func(w *world) {
			w.sixRows("z", compact)
			w.create("b")
			w.edit("b", func(m *manifest.Manifest) { m.Objects[1].Parts[0].Pieces[0].Size = 1 << 60 })
			w.fails(w.tryRestore("b", restore.Options{}), "restore fewer tables with --tables")
			w.must(w.tryRestore("b", restore.Options{Tables: []string{"t"}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.sixRows("t", wide)
			w.sql("SYSTEM START MERGES $db.t")
			follow(w)
			w.same("t")
		})
	}
}
