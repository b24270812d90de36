package source

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"instep/internal/change"
	"instep/internal/mysql/binlog"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/syntax"
	"instep/internal/mysql/value"
	"instep/internal/schema"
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
		if s.sql = string(text); err != nil {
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
	}
	return s, nil
}

func (s *statement) occasion() value.Occasion {
	zone := s.session.TimeZone
	return value.Occasion{Mode: s.dialect.Mode, Now: s.began, Precise: s.session.HasFraction, TimeZone: zone, LiteralZone: zone}
}

func (st *stream) statement(q binlog.Query, began uint32, h change.Handler) error {
	s, err := st.read(q, began)
	if err != nil {
		return err
	}
	switch first := s.tokens.At(0); {
	case first.Kind == syntax.End, first.IsAny("XA", "SAVEPOINT", "RELEASE", "GRANT", "REVOKE", "FLUSH", "ANALYZE", "OPTIMIZE", "SET", "INSTALL", "UNINSTALL"):
	case first.Is("ROLLBACK"):
		st.doubtWritten(h, rolledBack)
	case first.IsAny("CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE"):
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

// reach is the names through which a statement may write to other tables than it names: those of
// views, of routines and of tables with triggers. They are in lower case and without their
// database, which errs on the safe side.
type reach struct {
	indirect map[string]bool
	// blind are the databases whose triggers the account cannot see.
	blind map[string]bool
}

func (st *stream) readReach() (*reach, error) {
	db := st.source.db
	rows, err := db.Query(st.ctx, "SELECT table_name FROM information_schema.views WHERE table_schema NOT IN ('sys', 'mysql')"+
		" UNION SELECT event_object_table FROM information_schema.triggers WHERE event_object_schema NOT IN ('sys', 'mysql')"+
		" UNION SELECT routine_name FROM information_schema.routines WHERE routine_schema NOT IN ('sys', 'mysql')")
	if err != nil {
		return nil, err
	}
	r := &reach{indirect: map[string]bool{}, blind: map[string]bool{}}
	for _, row := range rows {
		r.indirect[strings.ToLower(row.Text(0))] = true
	}
	grants, err := db.Grants(st.ctx)
	if err != nil {
		return nil, err
	}
	for name := range st.tables.byName {
		r.blind[name.Schema] = len(grants.Missing(name.Schema, "TRIGGER", "EXECUTE")) > 0
	}
	return r, nil
}

// write handles a write that was logged as a statement, without its rows.
func (st *stream) write(s *statement, h change.Handler) (err error) {
	if st.reach == nil {
		if st.reach, err = st.readReach(); err != nil {
			return err
		}
	}
	why := "a write was logged as a statement, without its rows (the session's binlog_format was not ROW): " + strings.ToUpper(s.tokens[0].Text) + " ..."
	var names []schema.Name
	for i := range s.tokens {
		if name, n := s.tokens[i:].Name(s.database); n > 0 && !s.tokens.At(i-1).Is(".") {
			names = append(names, st.source.nameOf(name))
		}
	}
	if slices.ContainsFunc(names, func(n schema.Name) bool {
		return !isInternal(n.Schema) && st.reach.indirect[strings.ToLower(n.Table)] || st.reach.blind[n.Schema]
	}) {
		st.doubtAll(h, why)
	}
	for _, name := range names {
		st.doubtWithChildren(h, name, why)
	}
	return nil
}
