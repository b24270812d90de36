package syntax

import "strings"

// MayHoldPassword reports whether text has a word that goes before passwords.
func MayHoldPassword(text string) bool {
	text = strings.ToLower(text)
	return strings.Contains(text, "identified") || strings.Contains(text, "password")
}

// Redact returns sql with every string hidden from the first IDENTIFIED or PASSWORD on.
func Redact(sql string) string {
	if !MayHoldPassword(sql) {
		return sql
	}
	var b strings.Builder
	done := 0
	secret := false
	for _, t := range Lex(sql, likelyMode(sql)) {
		word := strings.ToLower(t.Text)
		switch {
		case t.Kind == Word && (word == "identified" || strings.HasSuffix(word, "password")):
			secret = true
		case t.Kind == String && (secret || strings.Contains(word, "identified")): // perhaps a statement to be prepared
			secret = true
			b.WriteString(sql[done:t.Start] + "'***'")
			done = t.end()
		}
	}
	return b.String() + sql[done:]
}

// likelyMode takes backslashes as plain characters if a string would otherwise never close.
func likelyMode(sql string) Mode {
	for l := (lexer{src: sql}); ; {
		if kind := l.next().Kind; kind == End || kind == unclosed {
			return Mode{NoBackslashEscapes: kind == unclosed}
		}
	}
}
