package alter_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/clickhouse"
	"instep/internal/migrate"
)

// seeds also give all the words that a fuzzed script can have. None of them can name another
// database, a file or a host.
var seeds = []string{
	"ALTER TABLE t ADD COLUMN IF NOT EXISTS y Nullable ( UInt8 ) DEFAULT 1 AFTER x ; ALTER TABLE t UPDATE y = x + 1 WHERE id IN ( 1 , 2 )",
	"ALTER TABLE t MODIFY COLUMN x String COMMENT 'a' , DROP COLUMN IF EXISTS s ; ALTER TABLE t RENAME COLUMN x TO y",
	"ALTER TABLE t MODIFY COLUMN s TYPE UInt8 NULL ; ALTER TABLE t CLEAR COLUMN x IN PARTITION 1",
	"SET max_threads = 1 ; DELETE FROM t WHERE t . id = 2 ; INSERT INTO t ( id , s ) VALUES ( 1 , '1' )",
	"CREATE OR REPLACE TABLE u ENGINE = MergeTree ORDER BY id AS SELECT * FROM t ; EXCHANGE TABLES t AND u ; TRUNCATE u ; DROP TABLE u",
	"CREATE INDEX y ON t ( x ) TYPE minmax ; ALTER TABLE t MATERIALIZE INDEX y ; DROP INDEX y ON t",
	"ALTER TABLE t DETACH PARTITION 2 ; ALTER TABLE t ( ATTACH PARTITION 2 ) ; OPTIMIZE TABLE t FINAL",
	"WITH 1 AS y INSERT INTO TABLE t SELECT y , y , y , 'a' ; ALTER TABLE t DELETE WHERE NOT x SETTINGS mutations_sync = 1",
}

// FuzzApply spells a script with a word for each byte. If apply succeeds, it must leave what the plain statements do.
func FuzzApply(f *testing.F) {
	words := slices.Compact(slices.Sorted(strings.FieldsSeq(strings.Join(seeds, " "))))
	for _, seed := range seeds {
		var spelling []byte
		for word := range strings.FieldsSeq(seed) {
			spelling = append(spelling, byte(slices.Index(words, word)))
		}
		f.Add(spelling)
	}
	reader := &world{name: "default"}
	f.Fuzz(func(t *testing.T, spelling []byte) {
		var script string
		for _, b := range spelling[:min(len(spelling), 100)] {
			script += words[int(b)%len(words)] + " "
		}
		sources := []migrate.Source{{Name: "f", Text: script}}
		reader.T = t
		if _, err := reader.open().Load(t.Context(), sources); err != nil {
			return
		}
		w, plain := newWorld(t), newWorld(t)
		t.Cleanup(func() {
			for _, name := range []string{w.name, plain.name} {
				_, _ = server.Query(context.Background(), "DROP DATABASE "+name+" SYNC") // it only saves room
			}
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := migrate.Apply(ctx, opener(server.URL(w.name), nil), sources, migrate.Options{}, w)
		if ctx.Err() != nil {
			t.Fatalf("%s: it hangs", script)
		}
		if err != nil {
			return
		}
		plain.plainly(script)
		if got, want := w.dump(), plain.dump(); got != want {
			t.Fatalf("%s leaves\n%s\nand not\n%s", script, got, want)
		}
	})
}

// plainly runs each statement to its end.
func (w *world) plainly(script string) {
	address, err := clickhouse.ParseAddress(server.URL(w.name))
	w.must(err)
	db, err := clickhouse.Open(w.Context(), address.Within(), map[string]string{"mutations_sync": "1"}, nil)
	w.must(err)
	defer db.Close()
	for statement := range strings.SplitSeq(script, ";") {
		if first, _, _ := strings.Cut(strings.TrimSpace(statement), " "); first == "" || first == "SELECT" || first == "WITH" && !strings.Contains(statement, "INSERT") {
			continue
		}
		if err := db.Exec(w.Context(), statement); err != nil {
			w.Fatalf("%s is applied, though the server refuses it: %v", script, err)
		}
	}
}

func (w *world) dump() string {
	text := w.sql("SELECT create_table_query FROM system.tables WHERE database = '$db' ORDER BY name")
	for table := range strings.Lines(w.sql("SHOW TABLES FROM $db")) {
		rows, err := server.Query(w.Context(), "SELECT toString(tuple(*)) AS row FROM "+w.name+".`"+strings.TrimSpace(table)+"` ORDER BY row")
		text += fmt.Sprintln(rows, err != nil)
	}
	return strings.ReplaceAll(text, w.name, "db")
}
