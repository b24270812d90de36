package syntax

import (
	"errors"
	"io"
	"strings"
)

// Statement is one statement of a script.
type Statement struct {
	SQL    string // as written, without its delimiter
	Line   int
	Tokens Tokens
	start  int
}

// End returns the offset in the script that follows SQL.
func (s Statement) End() int { return s.start + len(s.SQL) }

// Splitter cuts a script into statements as the mysql client does, DELIMITER included. Without that,
// a compound statement is kept whole, as it is when a driver sends the server several statements at once.
type Splitter struct {
	lex     lexer
	line    int
	counted int // the offset up to which line has been counted
}

// NewSplitter returns a Splitter at the start of script.
func NewSplitter(script string) *Splitter {
	return &Splitter{lex: lexer{src: script, delimiter: ";"}, line: 1}
}

// Next returns the next statement, or io.EOF. With any other error only Line is set.
// It takes the mode each time because a script may change sql_mode as it goes.
func (s *Splitter) Next(mode Mode) (Statement, error) {
	s.lex.mode = mode
	st, err := s.next()
	if at := s.lex.strayReturn; at > 0 {
		return Statement{Line: 1 + strings.Count(s.lex.src[:at], "\n")},
			errors.New("a lone carriage return does not end this comment, so the server would skip what follows it\n" +
				"  save the file with LF or CRLF line ends")
	}
	return st, err
}

func (s *Splitter) next() (Statement, error) {
	for {
		first := s.lex.next()
		switch {
		case first.Kind == End:
			return Statement{}, io.EOF
		case first.Kind == delimiter:
		case first.Is("DELIMITER"):
			fields := strings.Fields(s.lex.line())
			if len(fields) == 0 {
				return Statement{Line: s.lineAt(first.Start)}, errors.New("DELIMITER needs the new delimiter on the same line")
			}
			s.lex.delimiter = fields[0]
		default:
			st, err := s.read(Statement{Line: s.lineAt(first.Start), start: first.Start}, first)
			if err != nil {
				return st, err
			}
			if len(st.Tokens) > 0 {
				return s.readBody(st)
			}
		}
	}
}

// readBody extends a statement that has been cut at its first semicolon to the end of its body.
func (s *Splitter) readBody(st Statement) (Statement, error) {
	if s.lex.delimiter != ";" {
		return st, nil
	}
	for open := blocksOpened(bodyOf(st.Tokens)); open > 0; {
		read := len(st.Tokens)
		var err error
		st, err = s.Extend(st)
		if errors.Is(err, io.EOF) {
			return Statement{Line: st.Line}, errors.New("the file ends inside this statement's body\n" +
				"  check that each BEGIN, IF, CASE and loop in it has its END, and a semicolon before that")
		}
		if err != nil {
			return st, err
		}
		open += blocksOpened(st.Tokens.From(read + 1))
	}
	return st, nil
}

// Extend adds the next piece to st, the statement last returned. It is for a stored program that the
// server finds unfinished, as it may in a dialect that Next does not know, such as MariaDB's for Oracle.
// It returns io.EOF when nothing can be added.
func (s *Splitter) Extend(st Statement) (Statement, error) {
	first := s.lex.next()
	if first.Kind == End || s.lex.delimiter != ";" {
		return st, io.EOF
	}
	st.Tokens = append(st.Tokens, Token{Kind: Punctuation, Text: ";", Start: st.start + len(st.SQL)})
	return s.read(st, first)
}

func (s *Splitter) read(st Statement, t Token) (Statement, error) {
	end := st.start + len(st.SQL)
	for ; t.Kind != End && t.Kind != delimiter; t = s.lex.next() {
		switch {
		case t.Kind == unclosed:
			return Statement{Line: s.lineAt(t.Start)}, errors.New("a quote or comment opens here and is never closed")
		case t.Kind != marker:
			st.Tokens = append(st.Tokens, t)
		}
		if !t.Is(";") {
			end = t.end()
		}
	}
	for st.Tokens.At(len(st.Tokens) - 1).Is(";") {
		st.Tokens = st.Tokens[:len(st.Tokens)-1]
	}
	st.SQL = s.lex.src[st.start:end]
	return st, nil
}

func (s *Splitter) lineAt(offset int) int {
	s.line += strings.Count(s.lex.src[s.counted:offset], "\n")
	s.counted = offset
	return s.line
}
