package alter

import (
	"context"
	"errors"
	"io"
	"strings"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// EndsInside implements migrate.Enclosure.
func (s *Server) EndsInside(ctx context.Context, sql string) (bool, error) {
	conn, err := s.dryConn(ctx)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	l := &loader{script: &script{Server: s}, conn: conn}
	if err := l.readMode(ctx); err != nil {
		return false, err
	}
	// A script may have changed what a backslash means. A wrong no ends in a syntax error, and a wrong yes would run a down part.
	otherMode := l.mode
	otherMode.NoBackslashEscapes = !otherMode.NoBackslashEscapes
	unclosed, hasProgram := skim(sql, l.mode)
	if unclosed {
		unclosedEitherWay, _ := skim(sql, otherMode)
		return unclosedEitherWay, nil
	}
	if !hasProgram {
		return false, nil
	}
	return l.endsInProgram(ctx, sql)
}

// skim reports whether a script ends in a quote or a comment, and whether it begins a stored program.
func skim(sql string, mode syntax.Mode) (unclosed, hasProgram bool) {
	for splitter := syntax.NewSplitter(sql); ; {
		st, err := splitter.Next(mode)
		if err != nil {
			return !errors.Is(err, io.EOF), hasProgram
		}
		hasProgram = hasProgram || syntax.IsStoredProgram(st.Tokens)
	}
}

// endsInProgram asks the server, since only it can tell where a stored program ends.
func (l *loader) endsInProgram(ctx context.Context, sql string) (bool, error) {
	if err := l.leaveCatalog(ctx); err != nil {
		return false, err
	}
	splitter := syntax.NewSplitter(sql)
	st, err := l.next(ctx, splitter)
	for err == nil {
		st, err = l.next(ctx, splitter)
	}
	if !syntax.IsStoredProgram(st.Tokens) {
		return false, nil
	}
	refusal := l.conn.Parse(ctx, st.SQL)
	if !mysql.Is(refusal, mysql.ErSyntax) {
		return false, err
	}
	return strings.Contains(mysql.Message(refusal), "near '' "), nil
}
