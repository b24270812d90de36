package source

import (
	"time"
	"unicode/utf8"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/syntax"
	"instep/internal/mysql/value"
)

// statement is one of the log, as its session meant it.
type statement struct {
	sql      string
	tokens   syntax.Tokens
	database string
	session  binlog.Session
	dialect  shape.Dialect
	began    time.Time
	// puzzle, if set, says why it may not mean what it seems to.
	puzzle string
}

func (st *stream) read(q binlog.Query, began uint32) (*statement, error) {
	session := q.Session(st.source.maria)
	s := &statement{sql: string(q.SQL), database: string(q.Schema), session: session, began: time.Unix(int64(began), int64(session.Fraction))}
	if charset := st.collations[session.Collation]; charset != "" {
		text, err := st.source.charsets.Append(st.ctx, nil, q.SQL, charset)
		s.sql = string(text)
		if err != nil {
			return nil, err
		}
	}
	s.dialect = shape.Dialect{Strict: session.Strict, PlainTimestamps: session.PlainTimestamps,
		Mode: syntax.Mode{ANSIQuotes: session.ANSIQuotes, NoBackslashEscapes: session.NoBackslashEscapes, MariaDB: st.source.maria}}
	s.tokens = syntax.Lex(s.sql, s.dialect.Mode)
	if at := s.tokens.Find("FOR"); s.tokens.HasPrefix("SET", "STATEMENT") && at > 0 {
		if s.tokens[:at].Contains("sql_mode") {
			s.puzzle = "DDL that set its own sql_mode"
		}
		s.tokens = s.tokens[at+1:]
	}
	switch {
	case q.Failed:
		s.puzzle = "DDL that failed part of the way"
	case session.Exotic:
		s.puzzle = "DDL in an sql_mode that changes what types mean"
	case session.TwoPhase:
		s.puzzle = "an ALTER TABLE that was logged in two phases"
	case !utf8.ValidString(s.sql):
		s.puzzle = "DDL with bytes that are no text"
	case st.recodes(s):
		s.puzzle = "DDL with text that the server took into another character set"
	}
	return s, nil
}

// recodes reports whether a string may not stand for the characters that the client wrote: the
// connection's character set may lack them, or an introducer may have given their bytes another.
func (st *stream) recodes(s *statement) bool {
	client, connection := st.collations[s.session.Collation], st.collations[s.session.Literals]
	for i, t := range s.tokens {
		if t.Kind != syntax.String || utf8.RuneCountInString(t.Text) == len(t.Text) {
			continue
		}
		before := s.tokens.At(i - 1)
		if before.Kind == syntax.Word && before.Text[0] == '_' && shape.Charset(before.Text[1:]) != client || connection != client && connection != "utf8mb4" {
			return true
		}
	}
	return false
}

func (s *statement) isDDL() bool {
	return s.tokens.At(0).IsAny("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE")
}

func (s *statement) occasion() value.DDLContext {
	zone := s.session.TimeZone
	return value.DDLContext{Mode: s.dialect.Mode, Now: s.began, Precise: s.session.HasFraction, TimeZone: zone, LiteralZone: zone, Lax: !s.session.Strict}
}

func (st *stream) statement(q binlog.Query, e *event, h change.Handler) error {
	s, err := st.read(q, e.time)
	if err != nil {
		return err
	}
	if e.private && s.tokens.HasPrefix("TRUNCATE") { // a session that logs statements logs those too
		s.puzzle = "a TRUNCATE that may have been of a temporary table of its name"
	}
	switch first := s.tokens.At(0); {
	case first.Kind == syntax.End, first.IsAny("XA", "SAVEPOINT", "RELEASE", "GRANT", "REVOKE", "FLUSH", "OPTIMIZE", "SET", "INSTALL", "UNINSTALL"):
	case first.Is("ANALYZE") && s.tokens.At(1).IsAny("TABLE", "TABLES"): // MariaDB's ANALYZE UPDATE runs the update
	case first.Is("ROLLBACK"):
		st.doubtWritten(h, rolledBack)
	case s.isDDL():
		st.reach = nil
		return st.ddl(s, h)
	case first.Is("REPAIR"):
		for _, name := range s.tokens.Names(s.database) {
			if t := st.tables.byName[st.source.nameOf(name)]; t != nil {
				h.Doubt(t.id, "it was repaired")
			}
		}
	default:
		return st.write(s, h)
	}
	return nil
}
