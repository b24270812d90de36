package syntax

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Mentions reports whether SQL has a name as a whole word, in any case. Literals and function bodies
// count too, so it never misses a use of the name, and may find one that is none.
func Mentions(sql, name string) bool { return mentions(sql, name, func(string) bool { return true }) }

// MentionsCall is Mentions for a name that a parenthesis follows.
func MentionsCall(sql, name string) bool {
	return mentions(sql, name, func(rest string) bool { return strings.HasPrefix(strings.TrimLeft(rest, "\" \t\r\n"), "(") })
}

func mentions(sql, name string, fits func(rest string) bool) bool {
	sql = strings.ToLower(sql)
	name = strings.ToLower(strings.ReplaceAll(name, `"`, `""`))
	for from := 0; name != ""; {
		at := strings.Index(sql[from:], name)
		if at < 0 {
			return false
		}
		start := from + at
		rest := sql[start+len(name):]
		before, _ := utf8.DecodeLastRuneInString(sql[:start])
		after, _ := utf8.DecodeRuneInString(rest)
		if !inName(before) && !inName(after) && fits(rest) {
			return true
		}
		from = start + 1
	}
	return false
}

func inName(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
