package script

import (
	"context"
	"errors"
	"io"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// EndsInside reports whether SQL ends inside a quote, a block comment or a routine's body.
func EndsInside(ctx context.Context, db *mysql.DB, sql string) (bool, error) {
	conn, err := OpenDry(ctx, db)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	p := &parser{db: db, conn: conn}
	if err := p.readMode(ctx); err != nil {
		return false, err
	}
	unclosed, hasProgram := scanTokens(sql, p.mode)
	if unclosed {
		// A script may have changed what a backslash means. A wrong no ends in a syntax error, and a wrong yes would run a down part.
		otherMode := p.mode
		otherMode.NoBackslashEscapes = !otherMode.NoBackslashEscapes
		unclosedEitherWay, _ := scanTokens(sql, otherMode)
		return unclosedEitherWay, nil
	}
	if !hasProgram {
		return false, nil
	}
	return p.endsInProgram(ctx, sql)
}

// scanTokens reports whether a script ends in a quote or a comment, and whether it begins a stored program.
func scanTokens(sql string, mode syntax.Mode) (unclosed, hasProgram bool) {
	for splitter := syntax.NewSplitter(sql); ; {
		st, err := splitter.Next(mode)
		if err != nil {
			return !errors.Is(err, io.EOF), hasProgram
		}
		hasProgram = hasProgram || syntax.IsStoredProgram(st.Tokens)
	}
}

// endsInProgram asks the server, since only it can tell where a stored program ends.
func (p *parser) endsInProgram(ctx context.Context, sql string) (bool, error) {
	if err := p.useParseDatabase(ctx); err != nil {
		return false, err
	}
	splitter := syntax.NewSplitter(sql)
	st, err := p.next(ctx, splitter)
	for err == nil {
		st, err = p.next(ctx, splitter)
	}
	if !syntax.IsStoredProgram(st.Tokens) {
		return false, nil
	}
	refusal := p.conn.Parse(ctx, st.SQL)
	if !mysql.Is(refusal, mysql.ErSyntax) {
		return false, err
	}
	return strings.Contains(mysql.Message(refusal), "near '' "), nil
}
