// Package syntax reads scripts with PostgreSQL's own grammar, answers questions about their statements, and
// writes changed statements back as SQL. It needs no server. Its first use on a machine takes about two seconds.
package syntax

import (
	"errors"
	"fmt"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	pgquery "github.com/wasilibs/go-pgquery"
	"github.com/wasilibs/go-pgquery/parser"

	"instep/internal/postgres"
)

// Statement is one statement of a script.
type Statement struct {
	SQL  string
	Line int
	// Origin is its file and line, if it comes from ParseFile.
	Origin string
	Node   *pg.Node
	// Shown is the statement on one line, without comments and passwords.
	Shown string
	// Normalized is the same for two statements that differ only in comments, layout, the kind of
	// line end and the case of keywords.
	Normalized string
	// Rows is nil unless it is a COPY ... FROM stdin.
	Rows *Rows
	// Answer, if not nil, is what a client has been told of it already.
	Answer *postgres.Answer

	// backslashEscapes says that the script has turned standard_conforming_strings off. SQL and Node do not depend on that.
	backslashEscapes bool
}

// Parser parses the files of one session in turn, since each may change how the next is read.
type Parser struct {
	reading reading
}

// ParseFile is Parse for a file. It gives each statement its Origin, and an error begins with the same.
func (p *Parser) ParseFile(name, text string) ([]Statement, error) {
	statements, err := p.parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", name, err)
	}
	for i := range statements {
		statements[i].Origin = fmt.Sprintf("%s:%d", name, statements[i].Line)
	}
	return statements, nil
}

// Parse splits a script. An error begins with the line's number.
func Parse(text string) ([]Statement, error) { return new(Parser).parse(text) }

func (p *Parser) parse(written string) ([]Statement, error) {
	file, after, err := convert(written, p.reading)
	if err != nil {
		return nil, err
	}
	p.reading = after
	text := file.text.String()
	tree, err := parseTree(text)
	if err != nil {
		return nil, err
	}
	scan, err := pgquery.Scan(text)
	if err != nil {
		return nil, fmt.Errorf("1: %w", err)
	}
	var statements []Statement
	rest := scan.Tokens
	line := 1
	counted := int32(0) // the lines are counted up to here
	for _, raw := range tree.Stmts {
		end := raw.StmtLocation + raw.StmtLen
		if raw.StmtLen == 0 {
			end = int32(len(text))
		}
		var tokens []*pg.ScanToken
		tokens, rest = cutTokens(rest, raw.StmtLocation, end)
		start := tokens[0].Start
		line += strings.Count(text[counted:start], "\n")
		counted = start
		st, err := file.statement(tokens, end, raw.Stmt)
		if err != nil {
			return nil, fmt.Errorf("%d: %w", line, err)
		}
		st.Line = line
		statements = append(statements, st)
	}
	return statements, nil
}

// statement makes the file's next statement from its tokens, which end at an offset, and its tree.
func (c *converted) statement(tokens []*pg.ScanToken, end int32, node *pg.Node) (st Statement, err error) {
	start := tokens[0].Start
	e := c.extraAt(start)
	st = Statement{SQL: strings.TrimSpace(c.text.String()[start:end]), Node: node, Rows: e.rows, backslashEscapes: e.reading.backslashEscapes}
	st.Shown, st.Normalized = render(c, e.reading, tokens, end, node)
	if st.Rows != nil {
		st.Normalized += st.Rows.digest()
	}
	if change, found := st.readingChange(); found && change.neutralSQL() != "" {
		st.SQL = change.neutralSQL()
		st.Node, err = parseOne(st.SQL)
	}
	return st, err
}

func parseOne(sql string) (*pg.Node, error) {
	useCache()
	tree, err := pgquery.Parse(sql)
	if err != nil {
		return nil, err
	}
	return tree.Stmts[0].Stmt, nil
}

func parseTree(text string) (*pg.ParseResult, error) {
	useCache()
	tree, err := pgquery.Parse(text)
	if err == nil {
		return tree, nil
	}
	syntaxError, ok := errors.AsType[*parser.Error](err)
	if !ok {
		return nil, fmt.Errorf("1: %w", err)
	}
	runes := []rune(text)
	before := string(runes[:min(max(syntaxError.Cursorpos-1, 0), len(runes))])
	return nil, explain(syntaxError, text, before)
}

// explain gives a syntax error its line and a hint. Before is the text up to the error.
func explain(e *parser.Error, text, before string) error {
	message, _, _ := strings.Cut(e.Message, ` at or near "'`) // the string may be a password
	hint := "instep reads the grammar of Postgres 17, and no psql commands"
	line, _, _ := strings.Cut(text[strings.LastIndex(before, "\n")+1:], "\n")
	if strings.Contains(line, "\u00a0") {
		hint = "this line has a no-break space, which the server takes for a letter: type a plain one"
	}
	return fmt.Errorf("%d: %s\n  %s", 1+strings.Count(before, "\n"), message, hint)
}

// cutTokens returns the tokens of the statement between two offsets, without comments and leading semicolons, and those after it.
func cutTokens(all []*pg.ScanToken, start, end int32) (own, rest []*pg.ScanToken) {
	for i, t := range all {
		if t.Start >= end {
			return own, all[i:]
		}
		comment := t.Token == pg.Token_SQL_COMMENT || t.Token == pg.Token_C_COMMENT
		leadingSemicolon := own == nil && t.Token == pg.Token_ASCII_59
		if t.Start >= start && !comment && !leadingSemicolon {
			own = append(own, t)
		}
	}
	return own, nil
}
