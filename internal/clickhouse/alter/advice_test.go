package alter_test

import (
	"regexp"
	"testing"

	"instep/internal/migrate"
)

// TestAdvice does what each message says, and then expects the right rows.
func TestAdvice(t *testing.T) {
	t.Parallel()
	// killedHalfway leaves a new definition over parts that have the old one.
	killedHalfway := func(w *world, change string) error {
		w.sql("SYSTEM STOP MERGES $db.t")
		ended := w.start(change, migrate.Options{})
		w.until(w.saw("mutating"))
		w.sql("KILL MUTATION WHERE database = '$db'", "SYSTEM START MERGES $db.t")
		return <-ended
	}
	const retype, rename = "ALTER TABLE t MODIFY COLUMN x String", "ALTER TABLE t RENAME COLUMN x TO y"
	for name, follow := range map[string]func(*world){
		"end a rival": func(w *world) {
			ended := w.start("ALTER TABLE t DROP COLUMN x", migrate.Options{Hold: true})
			w.until(w.saw(migrate.Holding))
			w.fails(w.apply(retype), "end it with instep abort")
			w.must(w.abort())
			w.fails(<-ended, "abort")
			w.must(w.apply(retype))
			w.expect("SELECT DISTINCT x FROM $db.t", "10")
		},
		"apply the deleted mask": func(w *world) {
			const change = "ALTER TABLE t MODIFY COLUMN s UInt8"
			w.sql("INSERT INTO $db.t VALUES (1, 7, 0, '7'), (1, 8, 0, 'old')", "DELETE FROM $db.t WHERE s = 'old'")
			w.fails(w.apply(change), "APPLY DELETED MASK")
			w.must(w.apply("ALTER TABLE t APPLY DELETED MASK"))
			w.must(w.apply(change))
			w.expect("SELECT s + 1 FROM $db.t", "8")
		},
		"kill another's mutation": func(w *world) {
			w.sql("ALTER TABLE $db.t DELETE WHERE throwIf(p = 2)")
			err := w.apply(retype)
			w.fails(err, "end it with: KILL")
			w.sql(regexp.MustCompile(`KILL MUTATION.*`).FindString(err.Error()))
			w.must(w.apply(retype))
			w.expect("SELECT DISTINCT x FROM $db.t", "10")
		},
		"run a killed statement again": func(w *world) {
			const change = "ALTER TABLE t UPDATE x = 11 WHERE 1"
			w.fails(killedHalfway(w, change), "running the statement again changes all")
			w.must(w.apply(change))
			w.expect("SELECT DISTINCT x FROM $db.t", "11")
		},
		"alter a type back": func(w *world) {
			w.fails(killedHalfway(w, retype), "alter it back")
			w.must(w.apply("ALTER TABLE t MODIFY COLUMN x UInt64"))
			w.expect("SELECT sum(x) FROM $db.t", "60")
		},
		"rewrite the parts of another type": func(w *world) {
			w.fails(killedHalfway(w, retype), "OPTIMIZE TABLE")
			w.must(w.apply("OPTIMIZE TABLE t FINAL"))
			w.expect("SELECT DISTINCT type FROM system.parts_columns WHERE database = '$db' AND active AND column = 'x'", "String")
			w.expect("SELECT DISTINCT x FROM $db.t", "10")
		},
		"recover a renamed column": func(w *world) {
			w.fails(killedHalfway(w, rename), "ADD COLUMN with its old name and type")
			w.must(w.apply("ALTER TABLE t ADD COLUMN x UInt64"))
			w.sql("INSERT INTO $db.t (p, y) VALUES (1, 6)", "OPTIMIZE TABLE $db.t FINAL")
			w.must(w.apply("ALTER TABLE t UPDATE y = x WHERE y = 0; ALTER TABLE t DROP COLUMN x"))
			w.expect("SELECT sum(y) FROM $db.t", "66")
		},
		"write rows as JSON": func(w *world) {
			w.fails(w.apply("INSERT INTO t FORMAT CSV\n1,9,6,a"), "as JSONEachRow")
			w.must(w.apply(`INSERT INTO t FORMAT JSONEachRow {"p": 1, "id": 9, "x": 6, "s": "a;'--\""}` + "\n" + `{"p": 1, "id": 10, "x": 1}`))
			w.expect("SELECT sum(x), min(nullIf(s, '')) FROM $db.t FORMAT TSVRaw", "67\ta;'--\"")
		},
		"name the database": func(w *world) {
			w.fails(w.applyWith(server.URL(""), "USE "+w.name+"; "+retype, migrate.Options{}), "or before each table")
			w.must(w.applyWith(server.URL(""), "ALTER TABLE "+w.name+".t MODIFY COLUMN x String", migrate.Options{}))
			w.expect("SELECT DISTINCT x || '' FROM $db.t", "10")
		},
		"remove half-written rows": func(w *world) {
			const insert = "INSERT INTO t SELECT 9, number, 1 + throwIf(number = 3 AND (SELECT count() FROM t WHERE p = 2) > 0), '' FROM numbers(5)" + rowByRow
			w.fails(w.apply(insert), "remove any before you run it again")
			w.sql("ALTER TABLE $db.t DROP PARTITION 9", "ALTER TABLE $db.t DROP PARTITION 2")
			w.must(w.apply(insert))
			w.expect("SELECT sum(x) FROM $db.t", "45")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			follow(newWorld(t))
		})
	}
}
