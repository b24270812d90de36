package script

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// parser has the server check statements, under the sql_mode that the script has set so far.
type parser struct {
	db      *mysql.DB
	conn    *mysql.Conn // a dry session
	mode    syntax.Mode
	parseIn string // see useParseDatabase
	// autocommit is as the script has set it. The session in which the script runs keeps it on.
	autocommit bool
}

// applySet gives the session the settings of a statement that changes only its session.
func (p *parser) applySet(ctx context.Context, part Part) error {
	// A SET may call a function, which must not be found.
	if err := mysql.Run(ctx, p.conn, "USE information_schema"); err != nil {
		return err
	}
	if err := TrySet(ctx, p.conn, part); err != nil {
		return err
	}
	return p.prepare(ctx)
}

// set is applySet for a SET that must succeed.
func (p *parser) set(ctx context.Context, sql string) error {
	if err := mysql.Run(ctx, p.conn, "USE information_schema; "+sql); err != nil {
		return err
	}
	return p.prepare(ctx)
}

// prepare must come before next, and again after a SET.
func (p *parser) prepare(ctx context.Context) error {
	if err := p.readMode(ctx); err != nil {
		return err
	}
	if !p.db.IsMariaDB() {
		return nil
	}
	return p.useParseDatabase(ctx)
}

func (p *parser) readMode(ctx context.Context) error {
	row, err := mysql.QueryRow(ctx, p.conn, "SELECT @@sql_mode, @@character_set_client, @@autocommit")
	if err != nil {
		return err
	}
	p.mode = syntax.ModeOf(row.Text(0), p.db.Version)
	p.mode.MariaDB = p.db.IsMariaDB()
	if !strings.HasPrefix(row.Text(1), "utf8") {
		p.mode.Charset = row.Text(1)
	}
	p.autocommit = row.Bool(2)
	return nil
}

// useParseDatabase gives the session another default database to parse in. In information_schema MariaDB stops
// at the first table's name, and MySQL at a stored program's first write, and neither finds a syntax error after that.
func (p *parser) useParseDatabase(ctx context.Context) error {
	if p.parseIn == "" {
		row, err := mysql.QueryRow(ctx, p.db, "SELECT schema_name FROM information_schema.schemata"+
			" ORDER BY schema_name = "+syntax.Literal(p.db.Address.Schema())+
			" DESC, schema_name = 'mysql' DESC, schema_name IN ('information_schema', 'performance_schema') LIMIT 1")
		if err != nil {
			return err
		}
		p.parseIn = row.Text(0)
	}
	return mysql.Run(ctx, p.conn, "USE "+syntax.Ident(p.parseIn))
}

// next returns a statement whose syntax the server accepts.
func (p *parser) next(ctx context.Context, splitter *syntax.Splitter) (syntax.Statement, error) {
	st, err := splitter.Next(p.mode)
	for err == nil {
		refusal := p.parse(ctx, st)
		if !mysql.Is(refusal, mysql.ErSyntax) {
			if mysql.Message(refusal) == "" || mysql.IsDisconnect(refusal) {
				return st, refusal
			}
			return st, nil
		}
		// The server complains "near ''" when a statement ends too soon.
		message := mysql.Message(refusal)
		err = io.EOF
		if syntax.IsStoredProgram(st.Tokens) && strings.Contains(message, "near '' ") {
			st, err = splitter.Extend(st)
		}
		if errors.Is(err, io.EOF) {
			return st, syntaxError(st, message)
		}
	}
	return st, err
}

// parse returns the server's refusal of a statement. MySQL leaves information_schema only for a stored
// program, since it would open the tables of any other statement.
func (p *parser) parse(ctx context.Context, st syntax.Statement) error {
	if p.db.IsMariaDB() || !syntax.IsStoredProgram(st.Tokens) {
		return p.conn.Parse(ctx, st.SQL)
	}
	if err := p.useParseDatabase(ctx); err != nil {
		return err
	}
	refusal := p.conn.Parse(ctx, st.SQL)
	if err := mysql.Run(ctx, p.conn, "USE information_schema"); err != nil {
		return err
	}
	return refusal
}

func syntaxError(st syntax.Statement, message string) error {
	where := "in this statement"
	if _, near, found := strings.Cut(message, "to use near "); found && !syntax.MayHoldPassword(st.SQL) {
		where = "near " + near + " of the statement"
	}
	if slices.ContainsFunc(st.Tokens, func(t syntax.Token) bool {
		return t.Kind == syntax.Word && strings.ContainsFunc(t.Text, unicode.IsSpace)
	}) {
		where += "\n  it has a no-break space, or another that the server takes for a letter: type a plain one"
	}
	return errors.New("the server finds a syntax error " + where)
}
