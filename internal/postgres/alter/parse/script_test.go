package parse

import (
	"slices"
	"strings"
	"testing"

	"instep/internal/migrate"
)

func readFile(t *testing.T, text string) *Script {
	t.Helper()
	s, err := read([]migrate.Source{{Name: "f", Text: text}})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestTransactions(t *testing.T) {
	for _, test := range []struct {
		name, text string
		split      bool
		want       []int // the statements of each transaction
	}{
		{"a file is one", "DROP TABLE a; DROP TABLE b; DROP TABLE c", false, []int{3}},
		{"split", "DROP TABLE a; DROP TABLE b", true, []int{1, 1}},
		{"a written one is never split", "BEGIN; DROP TABLE a; DROP TABLE b; COMMIT", true, []int{2}},
		{"beside a written one", "DROP TABLE a; DROP TABLE b; BEGIN; DROP TABLE c; DROP TABLE d; COMMIT", false, []int{1, 1, 2}},
		{"beside one that runs alone", "DROP TABLE a; DROP TABLE b; VACUUM", false, []int{1, 1, 1}},
	} {
		s := readFile(t, test.text)
		var got []int
		for from := 0; from < s.Len(); {
			next := s.Transaction(from, test.split)
			got = append(got, len(next.Statements))
			if next.EndsFile != (next.To == s.Len()) {
				t.Errorf("%s: the transaction up to %d has EndsFile %t", test.name, next.To, next.EndsFile)
			}
			from = next.To
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", test.name, got, test.want)
		}
	}
}

func TestLocalSettingEndsWithItsFile(t *testing.T) {
	s, err := read([]migrate.Source{
		{Name: "f", Text: "SET a.b = 1; SET LOCAL a.c = 2; DROP TABLE a"},
		{Name: "g", Text: "DROP TABLE b"},
	})
	if err != nil {
		t.Fatal(err)
	}
	if got := s.Settings(2); !slices.Equal(got, []string{"SET a.b = 1", "SET a.c = 2"}) {
		t.Errorf("within the file: %q", got)
	}
	if got := s.Settings(3); !slices.Equal(got, []string{"SET a.b = 1"}) {
		t.Errorf("after the file: %q", got)
	}
}

func TestTemporaryTableEndsWithItsTransaction(t *testing.T) {
	s := readFile(t, "CREATE TEMP TABLE x (a int);\nINSERT INTO x VALUES (1)")
	if err := s.CheckTemporaries(false); err != nil {
		t.Errorf("in one transaction: %v", err)
	}
	if err := s.CheckTemporaries(true); err == nil || !strings.Contains(err.Error(), "f:2: the temporary table x from f:1") {
		t.Errorf("split: %v", err)
	}
}

func TestTransactionHasItsFilesDirectives(t *testing.T) {
	s, err := read([]migrate.Source{
		{Name: "f", Text: "DROP TABLE a", Directives: migrate.Directives{AllowBlocking: true}},
		{Name: "g", Text: "DROP TABLE b", Directives: migrate.Directives{Batch: true}},
	})
	if err != nil {
		t.Fatal(err)
	}
	f, g := s.Transaction(0, false), s.Transaction(1, false)
	if !f.AllowBlocking || f.Batch || g.AllowBlocking || !g.Batch {
		t.Errorf("got %+v and %+v", f, g)
	}
}
