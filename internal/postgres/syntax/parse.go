// Package syntax reads scripts with PostgreSQL's own grammar. Its first use on a machine takes about two seconds.
package syntax

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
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
	Node *pg.Node
	// Shown is the statement on one line, without comments and passwords.
	Shown string
	// Essence is the same for two statements that differ only in comments, layout, the kind of
	// line end and the case of keywords.
	Essence string
}

// maxGuards limits how often a script is parsed again.
const maxGuards = 100

// Parse splits a script. An error begins with the line's number.
func Parse(text string) ([]Statement, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("1: the SQL is not UTF-8 text")
	}
	useCache()
	tree, err := pgquery.Parse(text)
	for guards := 0; err != nil; guards++ {
		e, ok := errors.AsType[*parser.Error](err)
		if !ok {
			return nil, fmt.Errorf("1: %w", err)
		}
		before := string([]rune(text)[:min(max(e.Cursorpos-1, 0), len([]rune(text)))])
		// pg_dump wraps its output in these two, which only keep psql from obeying others.
		if line, _, _ := strings.Cut(text[len(before):], "\n"); guards < maxGuards && (strings.HasPrefix(line, `\restrict `) || strings.HasPrefix(line, `\unrestrict `)) {
			text = before + text[len(before)+len(line):]
			tree, err = pgquery.Parse(text)
			continue
		}
		message, _, _ := strings.Cut(e.Message, ` at or near "'`) // the string may be a password
		hint := "instep reads the grammar of Postgres 17, and no psql commands"
		if line, _, _ := strings.Cut(text[strings.LastIndex(before, "\n")+1:], "\n"); strings.Contains(line, "\u00a0") {
			hint = "this line has a no-break space, which the server takes for a letter: type a plain one"
		}
		return nil, fmt.Errorf("%d: %s\n  %s", 1+strings.Count(before, "\n"), message, hint)
	}
	scan, err := pgquery.Scan(text)
	if err != nil {
		return nil, fmt.Errorf("1: %w", err)
	}
	var statements []Statement
	tokens := scan.Tokens
	line := 1
	counted := int32(0)
	for _, raw := range tree.Stmts {
		end := raw.StmtLocation + raw.StmtLen
		if raw.StmtLen == 0 {
			end = int32(len(text))
		}
		var own []*pg.ScanToken
		for ; len(tokens) > 0 && tokens[0].Start < end; tokens = tokens[1:] {
			if t := tokens[0]; t.Start >= raw.StmtLocation && t.Token != pg.Token_SQL_COMMENT && t.Token != pg.Token_C_COMMENT && (own != nil || t.Token != pg.Token_ASCII_59) {
				own = append(own, t)
			}
		}
		line, counted = line+strings.Count(text[counted:own[0].Start], "\n"), own[0].Start
		st := Statement{SQL: strings.TrimSpace(text[own[0].Start:end]), Line: line, Node: raw.Stmt}
		st.Shown, st.Essence = render(text, own, end, st.Node)
		statements = append(statements, st)
	}
	return statements, nil
}

func render(text string, tokens []*pg.ScanToken, end int32, node *pg.Node) (shown, essence string) {
	secretive := node.GetCreateRoleStmt() != nil || node.GetAlterRoleStmt() != nil || node.GetCreateSubscriptionStmt() != nil ||
		node.GetAlterSubscriptionStmt() != nil || node.GetCreateUserMappingStmt() != nil || node.GetAlterUserMappingStmt() != nil ||
		node.GetCreateForeignServerStmt() != nil || node.GetAlterForeignServerStmt() != nil
	var line, words strings.Builder
	for i, t := range tokens {
		stop := t.End
		if stop <= t.Start { // the scanner gives no end for U&'' and U&""
			stop = end
			if i+1 < len(tokens) {
				stop = tokens[i+1].Start
			}
		}
		word := strings.ReplaceAll(text[t.Start:stop], "\r\n", "\n")
		visible, lower := word, strings.ToLower(word)
		if (t.Token == pg.Token_SCONST || t.Token == pg.Token_USCONST) && (secretive || strings.Contains(lower, "password ") || strings.Contains(lower, "password=")) {
			// The digest is stored where any role can read it.
			key, _ := pbkdf2.Key(sha256.New, word, []byte("instep apply secret"), 300_000, sha256.Size) // the sizes are valid
			visible, word = "'***'", string(key)
		} else if t.Token == pg.Token_SCONST && isLogin(word) {
			visible = "'***'"
		}
		if i > 0 && t.Start > tokens[i-1].End {
			line.WriteByte(' ')
		}
		line.WriteString(visible)
		if t.KeywordKind != pg.KeywordKind_NO_KEYWORD {
			word = lower
		}
		words.WriteString(word + "\x00")
	}
	return strings.Join(strings.Fields(line.String()), " "), words.String()
}

// isLogin reports whether a string constant is a URL with a password, as dblink takes one.
func isLogin(constant string) bool {
	u, err := url.Parse(strings.Trim(constant, "'"))
	if err != nil {
		return false
	}
	_, has := u.User.Password()
	return has
}

// Deparse writes a statement.
func Deparse(node *pg.Node) (string, error) {
	useCache()
	tree, err := pgquery.Parse("SELECT") // for its version
	if err != nil {
		return "", err
	}
	tree.Stmts[0].Stmt = node
	return pgquery.Deparse(tree)
}

// Expression writes an expression.
func Expression(node *pg.Node) (string, error) {
	text, err := Deparse(&pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: &pg.SelectStmt{
		TargetList: []*pg.Node{{Node: &pg.Node_ResTarget{ResTarget: &pg.ResTarget{Val: node}}}},
		Op:         pg.SetOperation_SETOP_NONE, LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT,
	}}})
	return "(" + strings.TrimPrefix(text, "SELECT ") + ")", err
}
