package tracker

import (
	"context"
	"time"
	"unicode/utf8"

	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/syntax"
	"instep/internal/mysql/value"
)

// Statement is one of the log, as its session meant it.
type Statement struct {
	Tokens syntax.Tokens
	// Database is the session's current one.
	Database string

	sql     string
	session binlog.Session
	dialect shape.Dialect
	began   time.Time
	// unclear, if set, says why it may not mean what it seems to.
	unclear string
}

// Lexer reads the statements of one server's log.
type Lexer struct {
	MariaDB  bool
	Charsets *value.Charsets
	// Collations gives the character set of each collation's id.
	Collations map[int]string
}

// Lex reads a statement. The other arguments are those of its binlog.Event.
func (l Lexer) Lex(ctx context.Context, q binlog.Query, began uint32, threadSpecific bool) (*Statement, error) {
	session := q.Session(l.MariaDB)
	s := &Statement{sql: string(q.SQL), Database: string(q.Schema), session: session, began: time.Unix(int64(began), int64(session.Fraction))}
	if charset := l.Collations[session.Collation]; charset != "" {
		text, err := l.Charsets.Append(ctx, nil, q.SQL, charset)
		if err != nil {
			return nil, err
		}
		s.sql = string(text)
	}
	mode := syntax.Mode{ANSIQuotes: session.ANSIQuotes, NoBackslashEscapes: session.NoBackslashEscapes, MariaDB: l.MariaDB}
	s.dialect = shape.Dialect{Mode: mode, Strict: session.Strict, PlainTimestamps: session.PlainTimestamps}
	s.Tokens = syntax.Lex(s.sql, mode)
	setsMode := false
	if at := s.Tokens.Find("FOR"); s.Tokens.HasPrefix("SET", "STATEMENT") && at > 0 {
		setsMode = s.Tokens[:at].Contains("sql_mode")
		s.Tokens = s.Tokens[at+1:]
	}
	switch {
	case threadSpecific && s.Tokens.HasPrefix("TRUNCATE"): // a session that logs statements logs those too
		s.unclear = "a TRUNCATE that may have been of a temporary table of its name"
	case q.Failed:
		s.unclear = "DDL that failed part of the way"
	case session.Exotic:
		s.unclear = "DDL in an sql_mode that changes what types mean"
	case session.TwoPhase:
		s.unclear = "an ALTER TABLE that was logged in two phases"
	case !utf8.ValidString(s.sql):
		s.unclear = "DDL with bytes that are no text"
	case l.recodes(s):
		s.unclear = "DDL with text that the server took into another character set"
	case setsMode:
		s.unclear = "DDL that set its own sql_mode"
	}
	return s, nil
}

// recodes reports whether a string may not stand for the characters that the client wrote: the
// connection's character set may lack them, or an introducer may have given their bytes another.
func (l Lexer) recodes(s *Statement) bool {
	client, connection := l.Collations[s.session.Collation], l.Collations[s.session.Literals]
	for i, t := range s.Tokens {
		if t.Kind != syntax.String || utf8.RuneCountInString(t.Text) == len(t.Text) {
			continue
		}
		before := s.Tokens.At(i - 1)
		introduced := before.Kind == syntax.Word && before.Text[0] == '_' && shape.Charset(before.Text[1:]) != client
		if introduced || connection != client && connection != "utf8mb4" {
			return true
		}
	}
	return false
}

// IsDDL reports whether the statement is one for ApplyDDL.
func (s *Statement) IsDDL() bool {
	return s.Tokens.At(0).IsAny("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE")
}

func (s *Statement) ddlContext() value.DDLContext {
	zone := s.session.TimeZone
	return value.DDLContext{
		Mode: s.dialect.Mode, Now: s.began, Precise: s.session.HasFraction, TimeZone: zone, LiteralZone: zone, Lax: !s.session.Strict,
	}
}
