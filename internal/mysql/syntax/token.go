// Package syntax reads MySQL statements as far as instep needs: where each ends, what kind it
// is, which objects it names, and the clauses of an ALTER TABLE.
//
// It never judges whether a statement is valid or what a column definition means. The server
// does that, so syntax that a newer server adds passes through untouched.
package syntax

import "strings"

// Mode holds the server settings that change how text becomes tokens.
type Mode struct {
	ANSIQuotes         bool
	NoBackslashEscapes bool
	// Version decides which /*!80023 ... */ comments are code. Zero means all of them.
	Version int
	// MariaDB makes /*M! ... */ comments code too.
	MariaDB bool
	// Charset is character_set_client, or "" for UTF-8.
	Charset string
}

// isDoubleByte reports whether text begins with a character of two bytes, in one of the sets where
// the second may look like a backslash or a backtick.
func (m Mode) isDoubleByte(text string) bool {
	if len(text) < 2 || text[1] < 0x40 || text[1] == 0x7f || text[1] == 0xff {
		return false
	}
	switch first := text[0]; m.Charset {
	case "gbk", "gb18030":
		return 0x81 <= first && first <= 0xfe
	case "big5":
		return 0xa1 <= first && first <= 0xf9 && (text[1] < 0x7f || text[1] >= 0xa1)
	case "sjis", "cp932":
		return (0x81 <= first && first <= 0x9f || 0xe0 <= first && first <= 0xfc) && text[1] <= 0xfc
	}
	return false
}

// ModeOf returns the Mode of a session with the given sql_mode.
func ModeOf(sqlMode string, version int) Mode {
	return Mode{
		ANSIQuotes:         strings.Contains(sqlMode, "ANSI_QUOTES"),
		NoBackslashEscapes: strings.Contains(sqlMode, "NO_BACKSLASH_ESCAPES"),
		Version:            version,
	}
}

// TokenKind is the lexical class of a token.
type TokenKind uint8

// The lexical classes.
const (
	End         TokenKind = iota // past the last token
	Word                         // keyword, bare name or number
	QuotedName                   // `name`
	String                       // 'text'
	UserVar                      // @name
	Punctuation                  // any other single byte
	delimiter                    // the end of a statement
	marker                       // the opening or closing of a versioned comment
	unclosed                     // a quote or comment that runs to the end of the text
)

// Token is one token, with its text as written.
type Token struct {
	Text  string
	Start int
	Kind  TokenKind
}

// Is reports whether the token is the given keyword or punctuation.
func (t Token) Is(text string) bool {
	return (t.Kind == Word || t.Kind == Punctuation) && strings.EqualFold(t.Text, text)
}

// IsAny reports whether the token is one of the given keywords.
func (t Token) IsAny(texts ...string) bool {
	for _, text := range texts {
		if t.Is(text) {
			return true
		}
	}
	return false
}

// IsName reports whether the token can be an identifier.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == QuotedName }

// Value returns the token without its quotes. Backslash escapes are left as written.
func (t Token) Value() string {
	if t.Kind != QuotedName && t.Kind != String {
		return t.Text
	}
	quote := t.Text[:1]
	return strings.ReplaceAll(t.Text[1:len(t.Text)-1], quote+quote, quote)
}

// Unescaped returns the text that a string stands for.
func (t Token) Unescaped(mode Mode) string {
	if mode.NoBackslashEscapes || !strings.Contains(t.Text, `\`) {
		return t.Value()
	}
	var b strings.Builder
	for i := 1; i < len(t.Text)-1; i++ {
		c := t.Text[i]
		switch c {
		case t.Text[0]:
			i++
		case '\\':
			i++
			c = t.Text[i]
			if c == '%' || c == '_' {
				b.WriteByte('\\')
			} else if at := strings.IndexByte("0bnrtZ", c); at >= 0 {
				c = "\x00\b\n\r\t\x1a"[at]
			}
		}
		b.WriteByte(c)
	}
	return b.String()
}

func (t Token) end() int { return t.Start + len(t.Text) }

// Tokens is a run of tokens from one text.
type Tokens []Token

// At returns token i, or an End token when there is none.
func (ts Tokens) At(i int) Token {
	if i < 0 || i >= len(ts) {
		return Token{}
	}
	return ts[i]
}

// String gives the tokens as SQL on one line, without comments.
func (ts Tokens) String() string {
	var b strings.Builder
	for i, t := range ts {
		if i > 0 && ts[i-1].end() != t.Start {
			b.WriteByte(' ')
		}
		b.WriteString(t.Text)
	}
	return b.String()
}

// HasPrefix reports whether the tokens begin with the given keywords.
func (ts Tokens) HasPrefix(words ...string) bool {
	for i, w := range words {
		if !ts.At(i).Is(w) {
			return false
		}
	}
	return true
}

// Find returns where the keywords first stand in a row outside parentheses, or -1.
func (ts Tokens) Find(words ...string) int {
	depth := 0
	for i, t := range ts {
		if depth == 0 && !ts.At(i-1).Is(".") && ts[i:].HasPrefix(words...) {
			return i
		}
		if t.Is("(") {
			depth++
		} else if t.Is(")") {
			depth--
		}
	}
	return -1
}

// Contains reports whether any token, at any depth, is one of the keywords.
func (ts Tokens) Contains(words ...string) bool {
	for _, t := range ts {
		if t.IsAny(words...) {
			return true
		}
	}
	return false
}

// List splits the tokens at commas outside parentheses.
func (ts Tokens) List() []Tokens {
	var items []Tokens
	for len(ts) > 0 {
		i := ts.Find(",")
		if i < 0 {
			return append(items, ts)
		}
		items = append(items, ts[:i])
		ts = ts[i+1:]
	}
	return items
}

// Skip drops the keywords from the front, if they are all there.
func (ts Tokens) Skip(words ...string) Tokens {
	if ts.HasPrefix(words...) {
		return ts[len(words):]
	}
	return ts
}

// From returns the tokens from i on, or none when i is past the end.
func (ts Tokens) From(i int) Tokens { return ts[min(i, len(ts)):] }

// Parenthesised splits tokens that begin with "(" into what the parentheses hold and the rest.
func (ts Tokens) Parenthesised() (inside, rest Tokens) {
	body := ts.From(1)
	if i := body.Find(")"); i >= 0 {
		return body[:i], body[i+1:]
	}
	return body, nil
}
