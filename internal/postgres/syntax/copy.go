package syntax

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

var errEndsInRows = errors.New(`no line \. ends the rows of this COPY, so the file may have been cut short`)

// Rows are the lines that follow a COPY ... FROM stdin. They are a table's data, and must never be shown.
type Rows struct {
	// Text has the file's own line ends, and lacks the closing line.
	Text string
	// Line is the number of the first.
	Line int
}

// copiesFromClient reports whether the statement is a COPY ... FROM stdin whose rows are text.
func (s Statement) copiesFromClient() bool {
	c := s.Node.GetCopyStmt()
	return c.GetIsFrom() && c.Filename == "" && !c.IsProgram && s.copyOption("format") != "binary"
}

// copyOption returns the value of an option of COPY, which is "true" if it is given without one.
func (s Statement) copyOption(name string) string {
	for _, option := range s.Node.GetCopyStmt().GetOptions() {
		if option.GetDefElem().GetDefname() != name {
			continue
		}
		switch value := option.GetDefElem().Arg.GetNode().(type) {
		case *pg.Node_String_:
			return value.String_.Sval
		case *pg.Node_Integer:
			return fmt.Sprint(value.Integer.Ival)
		case *pg.Node_Boolean:
			return fmt.Sprint(value.Boolean.Boolval)
		}
		return "true"
	}
	return ""
}

// cutRows takes the text after a COPY's semicolon apart, as psql does. The rest begins with the closing line's end.
func cutRows(text string) (rows, rest string, err error) {
	after, text, _ := strings.Cut(text, "\n")
	if next := cutPiece(after, false); next.code < len(after) || next.open {
		return "", "", errors.New("more follows this COPY on its line, and its rows begin on the next\n  move that after the rows")
	}
	length := 0
	for line := range strings.Lines(text) {
		if strings.TrimRight(line, "\r\n") == `\.` {
			return text[:length], text[length+len(`\.`):], nil
		}
		length += len(line)
	}
	return "", "", fmt.Errorf("%w\n  if it is whole, add that line", errEndsInRows)
}

// digest is the same for either kind of line end.
func (r *Rows) digest() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.ReplaceAll(r.Text, "\r\n", "\n"))))
}

// CopiedRows counts the rows that the script gives a COPY ... FROM stdin. It is 0 for any other statement.
func (s Statement) CopiedRows() int {
	if s.Rows == nil {
		return 0
	}
	count := strings.Count(s.Rows.Text, "\n")
	if s.copyOption("format") == "csv" {
		quote := cmp.Or(s.copyOption("quote"), `"`)
		count = countRecords(s.Rows.Text, quote[0], cmp.Or(s.copyOption("escape"), quote)[0])
	}
	header, known := parseBoolean(cmp.Or(s.copyOption("header"), "off"))
	if header || !known { // as MATCH
		count--
	}
	return max(count, 0)
}

// countRecords counts the line ends of CSV that are outside quotes.
func countRecords(text string, quote, escape byte) int {
	count := 0
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == escape && escape != quote:
			i++
		case c == quote:
			quoted = !quoted
		case c == '\n' && !quoted:
			count++
		}
	}
	return count
}
