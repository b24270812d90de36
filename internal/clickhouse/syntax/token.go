// Package syntax reads as much of ClickHouse's SQL as instep needs: tokens, the ends of statements,
// the names in a definition, and how each command of an ALTER begins. The server checks the rest.
package syntax

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Kind is a class of token.
type Kind int

// The kinds. The zero value is the end of the text.
const (
	End    Kind = iota
	Word        // a keyword, a bare name or a number
	Quoted      // a name in backquotes or double quotes
	String
	Symbol
)

// Token is one token.
type Token struct {
	Kind       Kind
	Value      string // without quotes and escapes
	Start, End int    // in the text
	// Depth counts the brackets around it. A bracket is outside its own pair.
	Depth int
}

// Is reports whether the token is a keyword or a symbol.
func (t Token) Is(text string) bool {
	return (t.Kind == Word || t.Kind == Symbol) && strings.EqualFold(t.Value, text)
}

// IsName reports whether the token can be a name.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Quoted }

// Error is a fault at a place in the text.
type Error struct {
	Offset int
	Reason string
}

func (e *Error) Error() string { return e.Reason }

// Lex returns the tokens of a text, without its comments.
func Lex(text string) (Tokens, error) {
	var tokens Tokens
	for at, depth := 0, 0; at < len(text); {
		t, size := next(text[at:])
		if size == 0 {
			return nil, &Error{at, fmt.Sprintf("the quote or comment that begins with %.12q has no end", text[at:])}
		}
		if t.Is(")") || t.Is("]") {
			depth--
		}
		t.Start = at
		t.End = at + size
		t.Depth = depth
		if t.Is("(") || t.Is("[") {
			depth++
		}
		at += size
		if t.Kind != End {
			tokens = append(tokens, t)
		}
	}
	return tokens, nil
}

// next reads a token, or a space or a comment, which have the kind End. The size is 0 if it never ends.
func next(text string) (t Token, size int) {
	r, size := utf8.DecodeRuneInString(text)
	switch two := text[:min(2, len(text))]; {
	case unicode.IsSpace(r) || r == '\ufeff':
		return Token{}, size
	case two == "--" || two == "//" || two == "# " || two == "#!":
		line, _, _ := strings.Cut(text, "\n")
		return Token{}, len(line)
	case two == "/*":
		return Token{}, commentSize(text)
	case r == '\'':
		return quoted(String, text)
	case r == '`' || r == '"':
		return quoted(Quoted, text)
	case r == '$':
		if tag, rest, ok := strings.Cut(text[1:], "$"); ok && wordSize(tag) == len(tag) {
			if value, _, ok := strings.Cut(rest, "$"+tag+"$"); ok {
				return Token{Kind: String, Value: value}, len(value) + 2*len(tag) + 4
			}
		}
	}
	if n := wordSize(text); n > 0 {
		return Token{Kind: Word, Value: text[:n]}, n
	}
	return Token{Kind: Symbol, Value: text[:size]}, size
}

func wordSize(text string) int {
	inWord := func(r rune) bool { return r == '_' || r == '$' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	return len(text) - len(strings.TrimLeftFunc(text, inWord))
}

// commentSize allows for nested comments.
func commentSize(text string) int {
	for at, open := 0, 0; at+1 < len(text); at++ {
		switch text[at : at+2] {
		case "/*":
			at++
			open++
		case "*/":
			at++
			open--
			if open == 0 {
				return at + 1
			}
		}
	}
	return 0
}

var escapes = map[byte]byte{
	'a': '\a', 'b': '\b', 'e': 0x1b, 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v', '0': 0,
	'\\': '\\', '\'': '\'', '"': '"', '`': '`', '/': '/', '=': '=',
}

func quoted(kind Kind, text string) (Token, int) {
	var value strings.Builder
	for at, quote := 1, text[0]; at < len(text); at++ {
		c := text[at]
		more := at+1 < len(text)
		switch {
		case c == quote && more && text[at+1] == quote:
			at++
		case c == quote:
			return Token{Kind: kind, Value: value.String()}, at + 1
		case c == '\\' && more:
			if meant, ok := escapes[text[at+1]]; ok {
				c = meant
				at++
			} else if code, err := strconv.ParseUint(text[at+2:min(at+4, len(text))], 16, 8); text[at+1] == 'x' && err == nil {
				c = byte(code)
				at += 3
			}
		}
		value.WriteByte(c)
	}
	return Token{}, 0
}
