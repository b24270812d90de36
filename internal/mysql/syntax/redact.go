package syntax

import "strings"

// Redact returns sql with every string after an IDENTIFIED or PASSWORD keyword hidden.
func Redact(sql string) string {
	lower := strings.ToLower(sql)
	if !strings.Contains(lower, "identified") && !strings.Contains(lower, "password") {
		return sql
	}
	var b strings.Builder
	done, secret := 0, false
	for _, t := range Lex(sql, Mode{}) {
		word := strings.ToLower(t.Text)
		switch {
		case t.Kind == Word && (word == "identified" || strings.HasSuffix(word, "password")):
			secret = true
		case t.Kind == String && (secret || strings.Contains(word, "identified")):
			b.WriteString(sql[done:t.Start] + "'***'")
			done = t.end()
		}
	}
	return b.String() + sql[done:]
}
