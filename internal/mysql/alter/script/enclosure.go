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
	if err := p.prepare(ctx); err != nil {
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

// scanTokens reports whether a script ends in a quote, a comment or a body, and whether it begins a stored program.
func scanTokens(sql string, mode syntax.Mode) (unclosed, hasProgram bool) {
	for splitter := syntax.NewSplitter(sql); ; {
		st, err := splitter.Next(mode)
		if err != nil {
			return !errors.Is(err, io.EOF), hasProgram
		}
		hasProgram = hasProgram || syntax.IsStoredProgram(st.Tokens)
	}
}

// endsInProgram asks the server, for a stored program in a dialect that the splitter does not know.
func (p *parser) endsInProgram(ctx context.Context, sql string) (bool, error) {
	splitter := syntax.NewSplitter(sql)
	st, err := p.next(ctx, splitter)
	for err == nil {
		st, err = p.next(ctx, splitter)
	}
	if !syntax.IsStoredProgram(st.Tokens) {
		return false, nil
	}
	refusal := p.parse(ctx, st)
	if !mysql.Is(refusal, mysql.ErSyntax) {
		return false, err
	}
	return strings.Contains(mysql.Message(refusal), "near '' "), nil
}
