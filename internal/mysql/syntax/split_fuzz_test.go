package syntax

import (
	"slices"
	"strings"
	"testing"
)

// FuzzSplit checks that a statement is a piece of the script, on the line that it is said to be on,
// and that the server will see in it the tokens that instep has judged.
func FuzzSplit(f *testing.F) {
	for _, seed := range []string{"a; b\n;c", "DELIMITER //\nBEGIN a; END//\nDELIMITER ;\nb", "a ';' `;` \";\"; -- ;\nb # ;\n/* ; */", "/*!50003 a */; /*M! b */;", `a '\';'`, "a 1--#\n; ---;"} {
		f.Add(seed, false)
	}
	f.Fuzz(func(t *testing.T, script string, plainBackslash bool) {
		mode := Mode{NoBackslashEscapes: plainBackslash}
		end := 0
		for s := NewSplitter(script); ; {
			st, err := s.Next(mode)
			if err != nil {
				return
			}
			if st.start < end || !strings.HasPrefix(script[st.start:], st.SQL) || st.Line != 1+strings.Count(script[:st.start], "\n") {
				t.Fatalf("%q is not at offset %d and line %d", st.SQL, st.start, st.Line)
			}
			end = st.start + len(st.SQL)
			if strings.HasSuffix(st.SQL, "--") { // two minus signs in the script, and a comment once it is cut there
				st.Tokens = st.Tokens[:max(len(st.Tokens)-2, 0)]
			}
			if s.lex.delimiter == ";" && !strings.Contains(script, "/*") && !slices.EqualFunc(st.Tokens, Lex(st.SQL, mode), func(a, b Token) bool { return a.Text == b.Text }) {
				t.Fatalf("%q was read as %s", st.SQL, st.Tokens)
			}
		}
	})
}
