package alter

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
	"instep/internal/testdb"
)

// fuzzSetup gives the account that runs the scripts no right to touch a file or the server's settings.
const fuzzSetup = `SET foreign_key_checks = 0; DROP DATABASE IF EXISTS instep; DROP DATABASE IF EXISTS shop; SET foreign_key_checks = 1;
CREATE DATABASE shop; USE shop;
CREATE TABLE a (id INT PRIMARY KEY, v INT, s VARCHAR(9), KEY i (v), CONSTRAINT c CHECK (id > 0));
CREATE TABLE b (id INT PRIMARY KEY, v INT, CONSTRAINT k FOREIGN KEY (v) REFERENCES a (id) ON DELETE CASCADE);
CREATE TABLE r (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (5), PARTITION q VALUES LESS THAN (9));
CREATE TABLE e (id INT PRIMARY KEY);
INSERT INTO a VALUES (1, 1, '1'), (2, NULL, 'x'); INSERT INTO b VALUES (1, 1); INSERT INTO r VALUES (1), (6)`

const fuzzAccount = "CREATE USER fuzz; GRANT PROCESS, REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO fuzz; " +
	"GRANT ALL ON shop.* TO fuzz; GRANT ALL ON `instep%`.* TO fuzz; SET GLOBAL log_bin_trust_function_creators = ON"

func startForFuzzing(f *testing.F, start func(context.Context, ...string) (*testdb.MySQL, error)) *testdb.MySQL {
	f.Helper()
	server, err := start(f.Context(), testdb.Hasty...)
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(server.Close)
	if _, err := server.DB.ExecContext(f.Context(), fuzzAccount); err != nil {
		f.Fatal(err)
	}
	return server
}

// addSeeds adds each script as it is, and with INSTEP_TEST_ALL also 2,000 with random edits.
func addSeeds(f *testing.F, scripts []string) {
	for i, script := range scripts {
		f.Add(script, []byte{}, i%2 == 1)
	}
	if os.Getenv("INSTEP_TEST_ALL") == "" {
		return
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		edits := make([]byte, 3*random.IntN(2)+3)
		for i := range edits {
			edits[i] = byte(random.Uint32())
		}
		f.Add(scripts[random.IntN(len(scripts))], edits, random.IntN(2) == 1)
	}
}

type silent struct{}

func (silent) Observe(migrate.Event) {}

func (silent) Confirm(context.Context, *migrate.Plan) error { return nil }

// mutate replaces, inserts or removes one token for each three bytes. Far more of the results are
// valid SQL than of those that changing bytes gives.
func mutate(script string, edits []byte, words []string) string {
	if len(edits) < 3 {
		return script
	}
	tokens := texts(script)
	for ; len(edits) >= 3 && len(tokens) > 0; edits = edits[3:] {
		at := int(edits[0]) % len(tokens)
		word := words[(int(edits[1])<<6+int(edits[2]>>2))%len(words)]
		switch edits[2] & 3 {
		case 0:
			tokens = slices.Delete(tokens, at, at+1)
		case 1:
			tokens = slices.Insert(tokens, at, word)
		default:
			tokens[at] = word
		}
	}
	return strings.Join(tokens, " ")
}

func texts(script string) (texts []string) {
	for _, t := range syntax.Lex(script, syntax.Mode{}) {
		texts = append(texts, t.Text)
	}
	return texts
}

// FuzzApply plans and applies scripts on a real server. Nothing may panic or hang, a plan may change
// nothing, and an apply may leave nothing of its own in the database.
func FuzzApply(f *testing.F) {
	seeds, err := os.ReadFile("testdata/scripts.sql")
	if err != nil {
		f.Fatal(err)
	}
	addSeeds(f, strings.Split(strings.TrimSpace(string(seeds)), "\n"))
	words := texts(string(seeds))
	servers := map[bool]*testdb.MySQL{false: startForFuzzing(f, testdb.StartMySQL), true: startForFuzzing(f, testdb.StartMariaDB)}
	clean := map[bool]string{} // what each server holds after fuzzSetup, while it does
	f.Fuzz(func(t *testing.T, script string, edits []byte, mariaDB bool) {
		server := servers[mariaDB]
		script = mutate(script, edits, words)
		t.Log(script)
		address, err := mysql.ParseAddress("mysql://fuzz@" + server.Addr + "/shop")
		if err != nil {
			t.Fatal(err)
		}
		if clean[mariaDB] == "" {
			if _, err := server.DB.ExecContext(t.Context(), fuzzSetup); err != nil {
				t.Fatal(err)
			}
			clean[mariaDB] = describeShop(t, server)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		open := func(ctx context.Context) (migrate.Database, error) { return Open(ctx, address, nil) }
		sources := []migrate.Source{{Name: "fuzz", Text: script}}
		opts := migrate.Options{Threads: 1, LockTimeout: time.Second, DeferIndexes: true, Capture: migrate.ByEither}

		db, err := open(ctx)
		if err != nil {
			t.Fatal(err)
		}
		_, refusal := migrate.Preview(ctx, db, sources, opts)
		db.Close()
		before := clean[mariaDB]
		clean[mariaDB] = ""
		if after := describeShop(t, server); after != before {
			t.Fatalf("the plan has changed\n%s\nto\n%s", before, after)
		}
		if refusal != nil {
			clean[mariaDB] = before
			return
		}
		_, err = migrate.Apply(ctx, open, sources, opts, silent{})
		if ctx.Err() != nil {
			t.Fatalf("it hangs: %v", err)
		}
		if after := describeShop(t, server); strings.Contains(after, "instep_") && !strings.Contains(script, "instep_") {
			t.Fatalf("after %v there is left\n%s", err, after)
		}
	})
}

// describeShop lists the database's columns, constraints and triggers, and a checksum of the rows.
func describeShop(t *testing.T, server *testdb.MySQL) string {
	t.Helper()
	var lines []string
	for _, query := range []string{
		"SELECT table_name, CONCAT(column_name, ' ', column_type) FROM information_schema.columns WHERE table_schema = 'shop'",
		"SELECT table_name, constraint_name FROM information_schema.table_constraints WHERE table_schema = 'shop'",
		"SELECT event_object_table, trigger_name FROM information_schema.triggers WHERE trigger_schema = 'shop'",
		"CHECKSUM TABLE shop.a, shop.b, shop.r, shop.e",
	} {
		lines = append(lines, queryPairs(t, server, query)...)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func queryPairs(t *testing.T, server *testdb.MySQL, query string) (pairs []string) {
	t.Helper()
	rows, err := server.DB.QueryContext(t.Context(), query)
	if err != nil {
		t.Fatal(err)
	}
	defer rows.Close()
	for rows.Next() {
		var first, second []byte
		if err := rows.Scan(&first, &second); err != nil {
			t.Fatal(err)
		}
		pairs = append(pairs, string(first)+" "+string(second))
	}
	if err := rows.Err(); err != nil {
		t.Fatal(err)
	}
	return pairs
}
