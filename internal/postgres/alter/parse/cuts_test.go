package parse

import (
	"slices"
	"strings"
	"testing"
)

func TestIsolateCutsOnlyAroundItsUnit(t *testing.T) {
	s := readFile(t, "DROP TABLE a; DROP TABLE b; UPDATE t SET n = 1; INSERT INTO history VALUES (1); DROP TABLE c")
	sizes := func() (sizes []int) {
		for from := 0; from < s.Len(); from += sizes[len(sizes)-1] {
			sizes = append(sizes, len(s.Transaction(from, false).Statements))
		}
		return sizes
	}
	s.Isolate(2)
	if got := sizes(); !slices.Equal(got, []int{2, 1, 2}) {
		t.Errorf("got %v", got)
	}
	s.ClearCuts()
	if got := sizes(); !slices.Equal(got, []int{5}) {
		t.Errorf("without cuts: %v", got)
	}
}

// harmful are files that --split must refuse, with what it names.
var harmful = map[string]string{
	"ALTER TABLE c DROP CONSTRAINT fk; ALTER TABLE c ADD CONSTRAINT fk FOREIGN KEY (p) REFERENCES p":       "the constraint fk of c lapse",
	"alter table S.C drop constraint if exists k; alter table c add check (n > 0)":                         "the constraint k of c lapse",
	"ALTER TABLE c DROP CONSTRAINT u; ALTER TABLE c RENAME TO d; CREATE UNIQUE INDEX ON d (a, b)":          "the constraint u of d lapse",
	"ALTER TABLE p DROP CONSTRAINT pk CASCADE; ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p":             "the constraint pk of p lapse",
	"DROP INDEX u; CREATE UNIQUE INDEX v ON t (a)":                                                         "the index u lapse",
	"DROP INDEX u; ALTER TABLE t ADD UNIQUE (a)":                                                           "the index u lapse",
	"ALTER TABLE t ALTER a DROP NOT NULL; ALTER TABLE t RENAME a TO b; ALTER TABLE t ALTER b SET NOT NULL": "NOT NULL of column b of t lapse",
	"DROP TRIGGER x ON s.t; CREATE TRIGGER y AFTER INSERT ON t EXECUTE FUNCTION f()":                       "the trigger x of t lapse",
	"DROP FUNCTION f CASCADE; CREATE TRIGGER y AFTER INSERT ON t EXECUTE FUNCTION f()":                     "the triggers of function f lapse",
	"ALTER TABLE t DISABLE TRIGGER ALL; ALTER TABLE t ENABLE TRIGGER ALL":                                  "trigger of t lapse",
	"DROP POLICY x ON t; CREATE POLICY x ON t USING (true)":                                                "the policy x of t lapse",
	"ALTER TABLE t DISABLE ROW LEVEL SECURITY; ALTER TABLE t ENABLE ROW LEVEL SECURITY":                    "the row security of t lapse",
	"ALTER DOMAIN d DROP CONSTRAINT k; ALTER DOMAIN d ADD CHECK (VALUE > 0)":                               "the constraint k of d lapse",
	"ALTER TABLE t ALTER a DROP NOT NULL; ALTER TABLE t ADD CHECK (a IS NOT NULL OR b)":                    "NOT NULL of column a of t lapse",
	"LOCK TABLE t; DELETE FROM t": "release this lock",

	"UPDATE t SET b = lower(a); ALTER TABLE t DROP a":                                         "writes to column a of t",
	"UPDATE t SET b = 1 WHERE a; ALTER TABLE t RENAME TO u; ALTER TABLE u DROP a":             "writes to column a of u",
	"UPDATE t SET b = a; ALTER TABLE t RENAME a TO old; ALTER TABLE t RENAME b TO a":          "writes to column a of t",
	"UPDATE t SET b = a; ALTER TABLE t RENAME a TO old; ALTER TABLE t DROP old":               "writes to column old of t",
	"UPDATE t SET b = to_jsonb(t); ALTER TABLE t DROP a":                                      "writes to column a of t",
	"UPDATE t SET a = u.a FROM u WHERE u.id = t.id; ALTER TABLE u DROP a":                     "writes to column a of u",
	"INSERT INTO n SELECT * FROM t; DROP TABLE t":                                             "writes to table t",
	"INSERT INTO n (a) SELECT a FROM t; ALTER TABLE t DROP a":                                 "writes to column a of t",
	"CREATE TABLE n AS TABLE t; TRUNCATE t":                                                   "writes to table t",
	"CREATE TABLE n AS TABLE t; ALTER TABLE t RENAME TO old; ALTER TABLE n RENAME TO t":       "writes to table t",
	"MERGE INTO n USING t ON true WHEN NOT MATCHED THEN INSERT VALUES (t.a); DROP TABLE x, t": "writes to table t",
}

func TestSplitRefusesHarm(t *testing.T) {
	for text, want := range harmful {
		s := readFile(t, text)
		err := s.CheckCuts(0, true)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "without --split") {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
		if err := s.CheckCuts(0, false); err != nil {
			t.Errorf("%s: without a cut: %v", text, err)
		}
		if err := s.CheckCuts(1, true); err != nil {
			t.Errorf("%s: too late to refuse: %v", text, err)
		}
		if err := readFile(t, "SELECT 1; BEGIN; "+text+"; COMMIT").CheckCuts(0, true); err != nil {
			t.Errorf("%s: in a written transaction: %v", text, err)
		}
	}
}

func TestSplitAllowsWhatIsSafe(t *testing.T) {
	for _, text := range []string{
		"ALTER TABLE t ADD CONSTRAINT new CHECK (n > 0); ALTER TABLE t DROP CONSTRAINT old",
		"ALTER TABLE t DROP CONSTRAINT k, ADD CONSTRAINT k CHECK (n > 0); ALTER TABLE t ADD UNIQUE (n)",
		"ALTER TABLE t DROP CONSTRAINT k; ALTER TABLE u ADD CHECK (n > 0); ALTER TABLE t ADD c int NOT NULL DEFAULT 0",
		"ALTER TABLE a.t DROP CONSTRAINT k; ALTER TABLE b.t ADD CHECK (n > 0)",
		"DROP INDEX i; CREATE INDEX i ON t (a, b)",
		"DROP INDEX i; CREATE TABLE n (a int); CREATE UNIQUE INDEX ON n (a)",
		"ALTER TABLE t ALTER a DROP NOT NULL; ALTER TABLE t ALTER b SET NOT NULL, ADD CHECK (b > 0)",
		"ALTER TABLE t ADD b int; UPDATE t SET b = a; ALTER TABLE t ALTER b SET NOT NULL; ALTER TABLE t DROP c",
		"UPDATE t SET b = a; ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME c TO a",
		"UPDATE t SET a = a + 1; ALTER TABLE t DROP a; DROP TABLE t",
		"DELETE FROM t WHERE a; ALTER TABLE t DROP a",
		"INSERT INTO t SELECT 1; DROP TABLE t",
		"CREATE TABLE n AS SELECT id, a FROM t; UPDATE t SET b = n.a FROM n WHERE n.id = t.id; DROP TABLE n",
		"DROP INDEX u; VACUUM; CREATE UNIQUE INDEX u ON t (a)", // the server would not run it in one commit either
	} {
		for from := range 3 {
			if err := readFile(t, text).CheckCuts(from, true); err != nil {
				t.Errorf("%s, from %d: %v", text, from, err)
			}
		}
	}
}

func TestBatchCutsAreChecked(t *testing.T) {
	const drop, add, update = "ALTER TABLE t DROP CONSTRAINT k;\n", "ALTER TABLE t ADD CHECK (n > 0);\n", "UPDATE t SET n = a;\n"
	for _, test := range []struct {
		text    string
		batched int
		want    string
	}{
		{drop + update + add, 1, "f:3: --batch would let the constraint k of t lapse from f:1"},
		{update + "ALTER TABLE t DROP a", 0, "f:2: --batch would lose what the application writes to column a of t between the backfill at f:1"},
		{update + drop + add, 0, ""},
		{drop + add + update, 2, ""},
	} {
		s := readFile(t, test.text)
		s.Isolate(test.batched)
		err := s.CheckCuts(0, false)
		if (err == nil) != (test.want == "") || err != nil && !strings.HasPrefix(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", test.text, err, test.want)
		}
	}
}

func TestCutEndsATemporaryTable(t *testing.T) {
	s := readFile(t, "CREATE TEMP TABLE x ON COMMIT DROP AS SELECT 1 AS id;\nDELETE FROM t USING x WHERE x.id = t.id")
	s.Isolate(1)
	if err := s.CheckTemporaries(false); err == nil || !strings.Contains(err.Error(), "the temporary table x") {
		t.Errorf("got %v", err)
	}
}
