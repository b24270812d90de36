package recorder

import (
	"context"
	_ "embed"
	"slices"
	"strings"
	"unicode"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

//go:embed sql/settings.sql
var settingsSQL string

// recording returns statements in the form that another session can run them in.
func (s *Session) recording(ctx context.Context, opening string, entries []entry) (*parse.Recording, error) {
	settings, err := postgres.Texts(ctx, s.conn, settingsSQL, slices.Concat([]string{}, s.custom))
	if err != nil {
		return nil, postgres.Explained(err)
	}
	temporary, err := postgres.Texts(ctx, s.conn, "SELECT relname::text FROM pg_catalog.pg_class WHERE relnamespace = pg_catalog.pg_my_temp_schema()")
	if err != nil {
		return nil, postgres.Explained(err)
	}
	recording := &parse.Recording{Begin: opening, Settings: settings}
	for _, e := range entries {
		if e.query.Class == query.Transaction {
			continue
		}
		q, err := e.replayed()
		if err != nil {
			return nil, err
		}
		q, err = q.Inline(ctx, s.conn.PgConn())
		if err != nil {
			return nil, err
		}
		if err := s.checkPortable(q, temporary); err != nil {
			return nil, err
		}
		recording.Statements = append(recording.Statements, parse.Recorded{SQL: q.Statement.SQL, Answer: e.answer})
	}
	return recording, nil
}

// checkPortable refuses a statement that would mean something else in another session.
func (s *Session) checkPortable(q query.Query, temporary []string) error {
	sql := q.Statement.SQL
	for _, name := range temporary {
		if syntax.Mentions(sql, name) {
			return refusal("instep commits this transaction in a session of its own, which lacks the temporary table "+name+": "+q.Shown(),
				"Make that table in the same transaction, or make it an ordinary table.")
		}
	}
	server := s.conn.PgConn()
	if server.ParameterStatus("standard_conforming_strings") == "off" && strings.Contains(sql, `\`) {
		return refusal("instep cannot read a backslash while standard_conforming_strings is off: "+q.Shown(), "Turn that setting on for the migration.")
	}
	isForeign := func(r rune) bool { return r > unicode.MaxASCII }
	if encoding := server.ParameterStatus("client_encoding"); encoding != "UTF8" && strings.ContainsFunc(sql, isForeign) {
		return refusal("instep reads SQL as UTF-8, and this session's client_encoding is "+encoding, "Set client_encoding to UTF8 for the migration.")
	}
	return nil
}
