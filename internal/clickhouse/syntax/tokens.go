package syntax

import (
	"slices"
	"strings"

	"instep/internal/clickhouse"
)

// Tokens is a run of tokens from one text.
type Tokens []Token

// At returns a token, or one of the kind End if there is none at that place.
func (ts Tokens) At(i int) Token {
	if i < 0 || i >= len(ts) {
		return Token{}
	}
	return ts[i]
}

// Cut returns what follows the leading keywords, if they are there.
func (ts Tokens) Cut(keywords string) (rest Tokens, found bool) {
	rest = ts
	for word := range strings.FieldsSeq(keywords) {
		if !rest.At(0).Is(word) {
			return ts, false
		}
		rest = rest[1:]
	}
	return rest, true
}

// Skip leaves out the leading keywords, if they are there.
func (ts Tokens) Skip(keywords string) Tokens {
	rest, _ := ts.Cut(keywords)
	return rest
}

// Begins reports whether the tokens begin with any of the phrases.
func (ts Tokens) Begins(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(keywords string) bool {
		_, found := ts.Cut(keywords)
		return found
	})
}

// Index returns where any of the phrases first stands, outside any brackets that the tokens open, or -1.
func (ts Tokens) Index(phrases ...string) int {
	for i, t := range ts {
		if t.Depth == ts[0].Depth && ts[i:].Begins(phrases...) {
			return i
		}
	}
	return -1
}

// Split cuts the tokens at a symbol, outside any brackets that they open. No piece is empty.
func (ts Tokens) Split(symbol string) (pieces []Tokens) {
	from := 0
	for i := range len(ts) + 1 {
		if i == len(ts) || ts[i].Depth <= ts[0].Depth && ts[i].Is(symbol) {
			if i > from {
				pieces = append(pieces, ts[from:i])
			}
			from = i + 1
		}
	}
	return pieces
}

// Inside returns what the leading pair of brackets holds, or nil.
func (ts Tokens) Inside() Tokens {
	if !ts.At(0).Is("(") {
		return nil
	}
	n := 1
	for n < len(ts) && ts[n].Depth > ts[0].Depth {
		n++
	}
	return ts[1:n]
}

// In returns the part of the text that the tokens came from.
func (ts Tokens) In(text string) string {
	if len(ts) == 0 {
		return ""
	}
	return text[ts[0].Start:ts[len(ts)-1].End]
}

// Name reads a table's leading name, which is the given database's unless it says otherwise.
func (ts Tokens) Name(database string) (name clickhouse.Name, rest Tokens, found bool) {
	switch {
	case !ts.At(0).IsName():
		return name, ts, false
	case ts.At(1).Is(".") && ts.At(2).IsName():
		return clickhouse.Name{Database: ts[0].Value, Table: ts[2].Value}, ts[3:], true
	}
	return clickhouse.Name{Database: database, Table: ts[0].Value}, ts[1:], true
}

// Column reads a column's leading name, which has dots if it is one of a Nested structure.
func (ts Tokens) Column() (name string, rest Tokens) {
	if !ts.At(0).IsName() {
		return "", ts
	}
	name = ts[0].Value
	for rest = ts[1:]; rest.At(0).Is(".") && rest.At(1).IsName(); rest = rest[2:] {
		name += "." + rest[1].Value
	}
	return name, rest
}
