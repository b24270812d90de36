package shape

import (
	"encoding/json"
	"testing"

	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

const fuzzedTable = "CREATE TABLE `t` (\n`id` int NOT NULL,\n`a` varchar(9) CHARACTER SET latin1 DEFAULT 'x',\n`e` enum('x','y'),\n`d` decimal(6,2) unsigned,\n" +
	"PRIMARY KEY (`id`),\nCONSTRAINT `f` FOREIGN KEY (`d`) REFERENCES `p` (`id`) ON DELETE CASCADE\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"

// FuzzAlter follows what a log might hold. Unless it is unsure, the outcome is a table that a copy can store.
func FuzzAlter(f *testing.F) {
	for _, seed := range []string{"ADD b int DEFAULT 5 AFTER id, DROP a", "CHANGE a e text FIRST, CHANGE e a set('x')", "CONVERT TO CHARACTER SET binary",
		"DROP PRIMARY KEY, ADD UNIQUE (a(3), d)", "ADD (b datetime(3), c bit(4)), RENAME COLUMN id TO i", "ADD FOREIGN KEY (a) REFERENCES p (a) ON UPDATE SET NULL"} {
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, clauses string, mariaDB bool) {
		d := Dialect{Mode: syntax.Mode{MariaDB: mariaDB}}
		statement := syntax.ParseAlter(syntax.Lex("ALTER TABLE t "+clauses, d.Mode), "db", d.Mode)
		if statement == nil {
			return
		}
		before := Parse(fuzzedTable, "db", mariaDB)
		outcome := before.Alter(statement, d)
		if !before.Equal(Parse(fuzzedTable, "db", mariaDB)) {
			t.Fatal("the earlier table has been modified")
		}
		if outcome.Unsure != "" {
			return
		}
		outcome.Table.Logical("1", schema.Name{})
		seen := map[schema.ColumnID]bool{}
		for _, c := range outcome.Table.Columns {
			if seen[c.ID] || c.ID > outcome.Table.LastID {
				t.Fatalf("the id %d is used twice, or will be", c.ID)
			}
			seen[c.ID] = true
		}
		if _, err := json.Marshal(outcome.Table); err != nil {
			t.Fatal(err)
		}
	})
}

// FuzzSwap reads an announcement, which anyone who can rename a table can write.
func FuzzSwap(f *testing.F) {
	f.Add(fuzzedTable, `["id","a","e","d"]`)
	f.Add(fuzzedTable, `["a",""]`)
	f.Fuzz(func(t *testing.T, definition, sources string) {
		sent := Swap{Definition: []byte(definition)}
		_ = json.Unmarshal([]byte(sources), &sent.Sources) // then there are none
		swaps := Announced("RENAME TABLE " + Swap{}.Comment() + " " + sent.Comment() + " t TO old")
		if len(swaps) != 2 || string(swaps[1].Definition) != definition {
			t.Fatalf("it reads as %+v", swaps)
		}
		if outcome := Parse(fuzzedTable, "db", false).Rebuilt(Parse(definition, "db", false), swaps[1].Sources, false); outcome.Unsure == "" {
			outcome.Table.Logical("1", schema.Name{})
		}
	})
}
