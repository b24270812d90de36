package syntax

import (
	"strings"
	"testing"
)

// FuzzParse checks that each statement of a script is, by itself, that one statement.
func FuzzParse(f *testing.F) {
	f.Add("ALTER TABLE t ADD c text DEFAULT U&'\\0061;' ;; /* é /* ; */ */ DO $a$ ; $a$ -- ;\n;CREATE RULE r AS ON INSERT TO t DO (NOTIFY a; NOTIFY b)")
	f.Add("ALTER TABLE \x90")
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
			if alone, err := Parse(st.SQL); err != nil || len(alone) != 1 || alone[0].Kind() != st.Kind() || !strings.Contains(script, st.SQL) {
				t.Fatalf("%q reads as %d statements: %v", st.SQL, len(alone), err)
			}
		}
	})
}
