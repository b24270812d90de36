package syntax

import (
	"strconv"
	"strings"
)

type lexer struct {
	src       string
	pos       int
	mode      Mode
	delimiter string // empty when the text is a single statement
	versioned bool   // inside /*! ... */
	// strayReturn, unless 0, ends a comment that goes on after a carriage return, where an editor starts a new line.
	strayReturn int
}

// Lex returns the tokens of one statement. An unclosed quote or comment ends them.
func Lex(sql string, mode Mode) Tokens { return LexFirst(sql, mode, len(sql)) }

// LexFirst is Lex, and stops after n tokens.
func LexFirst(sql string, mode Mode, n int) Tokens {
	l := lexer{src: sql, mode: mode}
	var ts Tokens
	for len(ts) < n {
		switch t := l.next(); t.Kind {
		case End, unclosed:
			return ts
		case marker:
		default:
			ts = append(ts, t)
		}
	}
	return ts
}

func (l *lexer) next() Token {
	l.skipBlanks()
	start := l.pos
	kind := l.scan()
	return Token{Kind: kind, Text: l.src[start:l.pos], Start: start}
}

func (l *lexer) rest() string { return l.src[l.pos:] }

func (l *lexer) atDelimiter() bool {
	return l.delimiter != "" && strings.HasPrefix(l.rest(), l.delimiter)
}

// skipBlanks passes white space and comments. It stops at a comment that is code or never ends.
func (l *lexer) skipBlanks() {
	for l.pos < len(l.src) && !l.atDelimiter() {
		rest := l.rest()
		switch {
		case rest[0] <= ' ':
			l.pos++
		case rest[0] == '#', strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' '):
			if comment := strings.TrimSpace(l.line()); strings.Contains(comment, "\r") {
				l.strayReturn = l.pos
			}
		case strings.HasPrefix(rest, "/*") && l.versionMarker() == 0:
			end := strings.Index(rest[2:], "*/")
			if end < 0 {
				return
			}
			l.pos += end + len("/**/")
		default:
			return
		}
	}
}

// line consumes and returns the rest of the current line.
func (l *lexer) line() string {
	line, _, _ := strings.Cut(l.rest(), "\n")
	l.pos += len(line)
	return line
}

// versionMarker returns the length of the "/*!80023" at the cursor if this server runs the
// comment that it opens, and otherwise 0.
func (l *lexer) versionMarker() int {
	opening := "/*!"
	if l.mode.MariaDB && strings.HasPrefix(l.rest(), "/*M!") {
		opening = "/*M!"
	}
	rest, ok := strings.CutPrefix(l.rest(), opening)
	if !ok {
		return 0
	}
	digits := len(rest) - len(strings.TrimLeft(rest, "0123456789"))
	if digits < 5 {
		return len(opening)
	}
	digits = min(digits, 6)
	version, _ := strconv.Atoi(rest[:digits])
	const firstForeign, lastForeign = 50700, 99999 // MySQL's versions, since MariaDB parted from it
	tooNew := l.mode.Version != 0 && version > l.mode.Version
	onlyForMySQL := l.mode.MariaDB && opening == "/*!" && firstForeign <= version && version <= lastForeign
	if tooNew || onlyForMySQL {
		return 0
	}
	return len(opening) + digits
}

func (l *lexer) scan() TokenKind {
	rest := l.rest()
	switch {
	case rest == "":
		return End
	case l.atDelimiter():
		l.pos += len(l.delimiter)
		return delimiter
	case l.versionMarker() > 0:
		l.pos += l.versionMarker()
		l.versioned = true
		return marker
	case l.versioned && strings.HasPrefix(rest, "*/"):
		l.pos += len("*/")
		l.versioned = false
		return marker
	case strings.HasPrefix(rest, "/*"):
		l.pos = len(l.src)
		return unclosed
	case isQuote(rest[0]):
		return l.quoted()
	case strings.HasPrefix(rest, "@@"):
		l.pos += len("@@")
		l.word(".")
		return Word
	case rest[0] == '@':
		return l.userVar()
	case isWordByte(rest[0]):
		l.word("")
		return Word
	}
	l.pos++
	return Punctuation
}

func (l *lexer) userVar() TokenKind {
	l.pos++
	if l.pos < len(l.src) && isQuote(l.src[l.pos]) {
		if l.quoted() == unclosed {
			return unclosed
		}
		return UserVar
	}
	l.word(".")
	return UserVar
}

func (l *lexer) word(also string) {
	for l.pos < len(l.src) && !l.atDelimiter() &&
		(isWordByte(l.src[l.pos]) || strings.IndexByte(also, l.src[l.pos]) >= 0) {
		l.pos++
	}
}

func (l *lexer) quoted() TokenKind {
	quote := l.src[l.pos]
	kind := String
	if quote == '`' || quote == '"' && l.mode.ANSIQuotes {
		kind = QuotedName
	}
	escapes := kind == String && !l.mode.NoBackslashEscapes
	for i := l.pos + 1; i < len(l.src); i++ {
		switch {
		case escapes && l.src[i] == '\\', l.src[i] >= 0x80 && l.mode.isDoubleByte(l.src[i:]):
			i++
		case l.src[i] != quote:
		case i+1 < len(l.src) && l.src[i+1] == quote:
			i++
		default:
			l.pos = i + 1
			return kind
		}
	}
	l.pos = len(l.src)
	return unclosed
}

func isQuote(c byte) bool { return c == '\'' || c == '"' || c == '`' }

func isWordByte(c byte) bool {
	return c >= 0x80 || c == '_' || c == '$' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}
