// Package syntax reads scripts with PostgreSQL's own grammar, answers questions about their statements, and
// writes changed statements back as SQL. It needs no server. Its first use on a machine takes about two seconds.
package syntax

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	pg "github.com/pganalyze/pg_query_go/v6"
	pgquery "github.com/wasilibs/go-pgquery"
	"github.com/wasilibs/go-pgquery/parser"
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
}

// maxRestricts limits how often a script is parsed again.
const maxRestricts = 100

// ParseFile is Parse for a file. It gives each statement its Origin, and an error begins with the same.
func ParseFile(name, text string) ([]Statement, error) {
	statements, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", name, err)
	}
	for i := range statements {
		statements[i].Origin = fmt.Sprintf("%s:%d", name, statements[i].Line)
	}
	return statements, nil
}

// Parse splits a script. An error begins with the line's number.
func Parse(text string) ([]Statement, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("1: the SQL is not UTF-8 text")
	}
	useCache()
	tree, text, err := parseTree(text)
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
		st := Statement{SQL: strings.TrimSpace(text[start:end]), Line: line, Node: raw.Stmt}
		st.Shown, st.Normalized = render(text, tokens, end, st.Node)
		statements = append(statements, st)
	}
	return statements, nil
}

// parseTree returns a script's tree, and the text that it refers to. That lacks the two psql commands in which
// pg_dump wraps its output, and which only keep psql from obeying others.
func parseTree(text string) (*pg.ParseResult, string, error) {
	for removed := 0; ; removed++ {
		tree, err := pgquery.Parse(text)
		if err == nil {
			return tree, text, nil
		}
		syntaxError, ok := errors.AsType[*parser.Error](err)
		if !ok {
			return nil, "", fmt.Errorf("1: %w", err)
		}
		runes := []rune(text)
		before := string(runes[:min(max(syntaxError.Cursorpos-1, 0), len(runes))])
		command, _, _ := strings.Cut(text[len(before):], "\n")
		restricts := strings.HasPrefix(command, `\restrict `) || strings.HasPrefix(command, `\unrestrict `)
		if !restricts || removed >= maxRestricts {
			return nil, "", explain(syntaxError, text, before)
		}
		text = before + text[len(before)+len(command):]
	}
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
