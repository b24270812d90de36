package syntax

import (
	"slices"
	"strings"
)

// The grammar cannot be given a whole file as it is, since a statement may be followed by rows, or change
// how the next one is read. So statements are first cut off one by one, by psql's rules.

// piece is the start of a script, up to the end of its first statement.
type piece struct {
	// length includes the semicolon, if there is one.
	length int
	// words are its first few, in lower case.
	words []string
	// escaped are the offsets of the plain strings in which a backslash escapes.
	escaped []int
	// skipped says that it ends in a command of psql's that may be left out, which begins at code.
	skipped bool
	// code is the offset of its first token, or its length.
	code int
	// open says that the script ends inside a quote, a block comment or a BEGIN ATOMIC body.
	open bool
}

// keptWords are enough for CREATE OR REPLACE FUNCTION.
const keptWords = 4

// cutter finds the end of one statement.
type cutter struct {
	text string
	at   int
	// backslashEscapes says that standard_conforming_strings is off.
	backslashEscapes bool

	piece    piece
	previous string // the last token
	depth    int    // of parentheses
	inBody   bool   // after BEGIN ATOMIC
}

func cutPiece(text string, backslashEscapes bool) piece {
	c := cutter{text: text, backslashEscapes: backslashEscapes}
	c.skipBlanks()
	c.piece.code = c.at
	// pg_dump wraps its output in two commands, which only keep psql from obeying others.
	if rest := text[c.at:]; strings.HasPrefix(rest, `\restrict `) || strings.HasPrefix(rest, `\unrestrict `) {
		command, _, _ := strings.Cut(rest, "\n")
		return piece{length: c.at + len(command), code: c.at, skipped: true}
	}
	for c.at < len(text) {
		start := c.at
		c.skipToken()
		c.note(text[start:c.at])
		if c.previous == ";" && c.depth <= 0 && !c.inBody {
			break
		}
		c.skipBlanks()
	}
	c.piece.length = c.at
	c.piece.open = c.piece.open || c.inBody
	return c.piece
}

// note follows the tokens that decide whether a semicolon ends the statement.
func (c *cutter) note(token string) {
	if isLetter(token[0]) && len(c.piece.words) < keptWords {
		c.piece.words = append(c.piece.words, strings.ToLower(token))
	}
	switch {
	case token == "(":
		c.depth++
	case token == ")":
		c.depth--
	case c.depth > 0:
	case strings.EqualFold(token, "atomic") && strings.EqualFold(c.previous, "begin"):
		c.inBody = c.piece.begins("create") && (c.piece.has("function") || c.piece.has("procedure"))
	case strings.EqualFold(token, "end") && (c.previous == ";" || strings.EqualFold(c.previous, "atomic")):
		c.inBody = false
	}
	c.previous = token
}

// begins reports whether the first word is one of some.
func (p piece) begins(words ...string) bool {
	return len(p.words) > 0 && slices.Contains(words, p.words[0])
}

// has reports whether a word is among the first few.
func (p piece) has(word string) bool { return slices.Contains(p.words, word) }

func (c *cutter) skipBlanks() {
	for {
		c.at += blankLength(c.text[c.at:])
		if !strings.HasPrefix(c.text[c.at:], "/*") {
			return
		}
		c.skipBlockComment()
	}
}

// blankLength measures the white space and the line comments with which text begins.
func blankLength(text string) int {
	rest := strings.TrimLeft(text, whiteSpace)
	for strings.HasPrefix(rest, "--") {
		end := strings.IndexAny(rest, "\r\n")
		if end < 0 {
			return len(text)
		}
		rest = strings.TrimLeft(rest[end:], whiteSpace)
	}
	return len(text) - len(rest)
}

const whiteSpace = " \t\r\n\f\v"

func (c *cutter) skipBlockComment() {
	for depth := 0; c.at < len(c.text); {
		switch rest := c.text[c.at:]; {
		case strings.HasPrefix(rest, "/*"):
			depth++
			c.at += len("/*")
		case strings.HasPrefix(rest, "*/"):
			depth--
			c.at += len("*/")
		default:
			c.at++
		}
		if depth == 0 {
			return
		}
	}
	c.piece.open = true
}

func (c *cutter) skipToken() {
	start := c.at
	switch first := c.text[start]; {
	case first == '\'':
		c.skipString(c.backslashEscapes)
		if c.backslashEscapes && strings.Contains(c.text[start:c.at], `\`) {
			c.piece.escaped = append(c.piece.escaped, start)
		}
	case first == '"':
		c.at++
		c.skipPast(`"`) // a doubled quote reads as two names
	case first == '$':
		c.skipDollar()
	case isLetter(first):
		c.skipWord()
	default:
		c.at++
	}
}

// skipWord passes a keyword, a name, or a string with a prefix that says how it is read.
func (c *cutter) skipWord() {
	start := c.at
	for c.at < len(c.text) && isInWord(c.text[c.at]) {
		c.at++
	}
	if c.at-start > 1 {
		return
	}
	switch prefix, rest := strings.ToLower(c.text[start:c.at]), c.text[c.at:]; {
	case (prefix == "e" || prefix == "b" || prefix == "x") && strings.HasPrefix(rest, "'"):
		c.skipString(prefix == "e")
	case prefix == "u" && strings.HasPrefix(rest, "&'"):
		c.at++
		c.skipString(false)
	}
}

// skipString passes a string, with the parts that continue it on later lines.
func (c *cutter) skipString(backslashEscapes bool) {
	for c.at++; c.at < len(c.text); c.at++ {
		if backslashEscapes && c.text[c.at] == '\\' {
			c.at++
			continue
		}
		if c.text[c.at] != '\'' {
			continue
		}
		rest := c.text[c.at+1:]
		gap := rest[:blankLength(rest)]
		continues := strings.HasPrefix(rest[len(gap):], "'") && (gap == "" || strings.ContainsAny(gap, "\r\n"))
		c.at++
		if !continues {
			return
		}
		c.at += len(gap)
	}
	c.at = len(c.text)
	c.piece.open = true
}

// skipDollar passes a dollar-quoted string, or else the dollar sign alone.
func (c *cutter) skipDollar() {
	start := c.at
	c.at++
	end := c.at
	for end < len(c.text) && (isLetter(c.text[end]) || end > c.at && isDigit(c.text[end])) {
		end++
	}
	if strings.HasPrefix(c.text[end:], "$") {
		c.at = end + 1
		c.skipPast(c.text[start:c.at])
	}
}

func (c *cutter) skipPast(closing string) {
	_, rest, found := strings.Cut(c.text[c.at:], closing)
	c.at = len(c.text) - len(rest)
	c.piece.open = !found
}

func isLetter(c byte) bool { return c >= 0x80 || c == '_' || 'a' <= c|0x20 && c|0x20 <= 'z' }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isInWord(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' }
