package syntax

import (
	"strings"
	"testing"
)

func TestCopiedRows(t *testing.T) {
	for script, want := range map[string]int{
		"COPY t FROM stdin;\n\\.":                                    0,
		"COPY t FROM stdin;\r\n\"\r\n\r\n\\\\.\r\n\\.\r\n":           3,
		"COPY t FROM stdin CSV HEADER;\na\n\"b\n\"\"\n\"\nc\n\\.\n":  2,
		"COPY t FROM stdin CSV QUOTE '|' ESCAPE '!';\n|!|\n|\n\\.\n": 1,
		"COPY t FROM stdin (HEADER false);\na\n\\.\n":                1,
		"COPY t FROM '/file'":                                        0,
	} {
		statements, err := Parse(script)
		if err != nil || len(statements) != 1 {
			t.Fatalf("%q: %d statements, %v", script, len(statements), err)
		}
		if got := statements[0].CopiedRows(); got != want {
			t.Errorf("%q: got %d rows, want %d", script, got, want)
		}
	}
}

func TestErrorsNameTheirLine(t *testing.T) {
	for script, want := range map[string]string{
		"COPY t FROM stdin;\na\nb\n\\.\nSELEC":            "5: syntax error",
		"COPY t FROM stdin;\na\n\xe9\n\\.\n":              "3: this line is not UTF-8",
		"\nCOPY t FROM stdin; SELECT 1;\n\\.\n":           "2: more follows this COPY",
		"SET NAMES 'SJIS';\nSELECT 1,\n'\x95\\'":          "3: instep cannot read this line as SJIS",
		"\nSET standard_conforming_strings = 'sometimes'": "2: standard_conforming_strings cannot be",
	} {
		if _, err := Parse(script); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", script, err, want)
		}
	}
}

func TestEndsInside(t *testing.T) {
	for sql, want := range map[string]bool{
		"COPY t FROM stdin;\n":                          true,
		"COPY t FROM stdin;\n'\n\\.\n":                  false,
		"SELECT $a$ $$; COPY t FROM stdin;\n$a$, a$b$;": false,
		"/* /* */ ":  true,
		`SELECT '\'`: false,
		`SET standard_conforming_strings = 0; SELECT '\'`: true,
		"SELECT E'a'\n'\\'": true,
		"CREATE PROCEDURE p() BEGIN ATOMIC SELECT CASE WHEN a END;":  true,
		"CREATE OR REPLACE PROCEDURE p() BEGIN ATOMIC SELECT 1; END": false,
	} {
		if got := EndsInside(sql); got != want {
			t.Errorf("%q: got %t", sql, got)
		}
	}
}

func TestReadingLastsToTheNextFile(t *testing.T) {
	var p Parser
	if _, err := p.ParseFile("a", "SET NAMES 'LATIN1'; SET LOCAL standard_conforming_strings = off"); err != nil {
		t.Fatal(err)
	}
	statements, err := p.ParseFile("b", "SELECT '\xe9\\'")
	if err != nil || statements[0].SQL != `SELECT 'é\'` {
		t.Errorf("got %v, %v", statements, err)
	}
}
