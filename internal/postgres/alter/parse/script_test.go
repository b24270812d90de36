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
		{"between bare commits", "COMMIT; DROP TABLE a; DROP TABLE b; END; DROP TABLE c; COMMIT; DROP TABLE d; DROP TABLE e", false, []int{2, 1, 2}},
		{"before a commit and one that runs alone", "DROP TABLE a; DROP TABLE b; COMMIT; VACUUM; BEGIN; DROP TABLE c; DROP TABLE d", false, []int{2, 1, 2}},
		{"between a written one and a commit", "BEGIN; DROP TABLE a; COMMIT; DROP TABLE b; DROP TABLE c; COMMIT", false, []int{1, 2}},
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

// The digests are those of the first release, which read these files otherwise.
func TestReleasedDigests(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		{"\\restrict a\nALTER TYPE m ADD VALUE 'ok'; COMMIT; UPDATE p SET m = 'ok'", "e2072617d5d91ecd1703e6aa01a339fe21d887ae3f7c19247b9067510fbc8b89"},
		{`SET standard_conforming_strings = off; SELECT 'a\tb', text'\\', n'\n', E'\\'`, "48e177e84ff47ea4fcb49709cfd100fe1bb9368128b0a63122dea64237fc53f4"},
		{"SET client_encoding = 'LATIN1'; SELECT 'é' AS é", "2c9536cde344bd6a90d75f531f3e30516d8a026cac8e3676904d96998cfb64d4"},
	} {
		s := readFile(t, test.text)
		if got := s.Summaries()[s.Len()-1].Digest; got != test.want {
			t.Errorf("%s: got %s", test.text, got)
		}
	}
}
