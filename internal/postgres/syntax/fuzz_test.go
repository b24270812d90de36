package syntax

import (
	"strings"
	"testing"
)

// FuzzParse checks that each statement of a script is, by itself, that one statement.
func FuzzParse(f *testing.F) {
	f.Add("ALTER TABLE t ADD c text DEFAULT U&'\\0061;' ;; /* é /* ; */ */ DO $a$ ; $a$ -- ;\n;CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b)")
	f.Add("ALTER TABLE \x90")
	f.Add("COPY t FROM stdin CSV; -- a\n'\n\\.\nSET standard_conforming_strings = off; SELECT N'\\'', date'\\;'\n'\\''; SET NAMES 'latin1'; SELECT '\xe9'")
	f.Fuzz(func(t *testing.T, script string) {
		if strings.Contains(script, "\x00") { // a file with one is refused
			return
		}
		statements, _ := Parse(script) // then there are none
		if EndsInside(script) && len(statements) > 0 {
			t.Fatal("a whole script is said to end inside a quote or a body")
		}
		for _, st := range statements {
			st.Kind()
			st.Touched()
			sql := st.SQL
			if st.Rows != nil {
				sql += "\n;\n" + st.Rows.Text + `\.`
			}
			if alone, err := Parse(sql); err != nil || len(alone) != 1 || alone[0].Kind() != st.Kind() || alone[0].CopiedRows() != st.CopiedRows() {
				t.Fatalf("%q reads as %d statements: %v", st.SQL, len(alone), err)
			}
		}
	})
}
