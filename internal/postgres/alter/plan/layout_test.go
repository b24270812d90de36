package plan

import (
	"fmt"
	"strings"
	"testing"

	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

// findingsOf reads statements that each follow a table's number and letters for what the rehearsal has found:
// it is slow and needs a shadow (s), reshapes (r), only defines (d), is bulk DML (u) or brief DML (f). The
// columns that it changes come after a slash.
func findingsOf(t *testing.T, lines ...string) (findings []*finding) {
	t.Helper()
	for place, line := range lines {
		head, sql, _ := strings.Cut(line, " ")
		parsed, err := syntax.Parse(sql)
		if err != nil {
			t.Fatal(err)
		}
		f := &finding{place: place, statement: parsed[0], table: uint32(head[0] - '0')}
		f.statement.Origin = fmt.Sprint("f:", place)
		letters, changed, _ := strings.Cut(head[1:], "/")
		f.changed = strings.Split(changed, ",")
		f.large = f.table != 0
		f.slow = strings.Contains(letters, "s")
		f.works = f.slow
		f.reshapes = strings.Contains(letters, "r")
		f.dml = dml{bulk: letters == "u", locksManyRows: letters == "u", examined: true}
		switch {
		case letters == "u" || letters == "f":
			f.role = modifies
		case f.large:
			f.role = defines
			f.locks = true
		}
		if f.slow {
			f.needs = []uint32{f.table}
		}
		findings = append(findings, f)
	}
	return findings
}

func TestLayout(t *testing.T) {
	const retype = "s/a ALTER TABLE t ALTER a TYPE bigint"
	for name, c := range map[string]struct {
		lines []string
		want  string
	}{
		"lone DML":          {[]string{"1u UPDATE t SET a = 1"}, "[]"},
		"brief DML":         {[]string{"1r ALTER TABLE t ADD a int", "1f UPDATE t SET a = 1 WHERE id = 1"}, "[]"},
		"a backfill":        {[]string{"1r ALTER TABLE t ADD a int", "1u UPDATE t SET a = 1", "1r ALTER TABLE t DROP b"}, "[{1 0 0 1}]"},
		"a backfill first":  {[]string{"1u UPDATE t SET a = 1", "1d ALTER TABLE t RENAME a TO b"}, "[{1 0 0 0}]"},
		"a rename leads":    {[]string{"1d ALTER TABLE t RENAME b TO c", "1" + retype}, "[{1 0 1 1}]"},
		"one after another": {[]string{"1" + retype, "2" + retype}, "[{1 0 0 0} {2 1 1 1}]"},
		"interleaved":       {[]string{"1" + retype, "2" + retype, "1" + retype, "3" + retype}, "[{1 0 0 2} {2 0 1 2} {3 3 3 3}]"},
		"code under a lock": {[]string{"1r ALTER TABLE t ADD a int", "0 DO 'BEGIN END'"}, "f:1: this cannot run online"},
		"a zone in between": {[]string{"1" + retype, "0 SET TIME ZONE 'UTC'", "2" + retype}, "f:1: this cannot run online"},
	} {
		l, err := arrange(findingsOf(t, c.lines...), Options{})
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(l.spans)
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestSwapPlace(t *testing.T) {
	const first, last = "1s/a ALTER TABLE t ALTER a TYPE bigint", "1s/b ALTER TABLE t ALTER b TYPE bigint"
	for between, want := range map[[2]string]string{
		{"0 CREATE VIEW v AS SELECT a FROM t", "0 DROP TYPE old"}:       "0",
		{"0 DROP VIEW v", "0 CREATE VIEW v AS SELECT a FROM t"}:         "2",
		{"0 CREATE VIEW v AS SELECT a FROM t", "0 DROP VIEW unrelated"}: "1",
		{"0 DROP TABLE parent", "0 DROP VIEW v"}:                        "1",
		{"0 CREATE VIEW v AS SELECT * FROM t", "0 SELECT 1"}:            "refused",
	} {
		findings := findingsOf(t, first, between[0], between[1], last)
		l, err := arrange(findings, Options{})
		if err != nil {
			t.Fatal(err)
		}
		place, err := swapPlace(findings, l, swapped{l.spans, map[uint32][]string{1: {"t"}}, func(name string) bool { return name == "parent" }})
		got := fmt.Sprint(place)
		if err != nil {
			got = "refused"
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", between, got, want)
		}
	}
}

func TestAlignColumns(t *testing.T) {
	table := func(names ...string) (d catalog.Definition) {
		for i, name := range names {
			if name != "" {
				d.Columns = append(d.Columns, catalog.Column{Number: int16(i + 1), Name: name})
			}
		}
		return d
	}
	for want, shadow := range map[string]catalog.Definition{
		"[] [b]":     table("a", "", "b"),
		"[{a c}] []": table("c", "b", "a"),
		"[{b instep_column_2} {a b}] [instep_column_2]":                                        table("b", ""),
		"[{a instep_column_1} {b instep_column_2} {instep_column_1 b} {instep_column_2 a}] []": table("b", "a"),
	} {
		if got := fmt.Sprint(alignColumns(table("a", "b"), shadow)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
