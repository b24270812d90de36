package recorder

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"instep/internal/postgres"
	"instep/internal/postgres/proxy/dryrun"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

// alone runs a statement outside any transaction.
func (s *Session) alone(ctx context.Context, r request) (pgconn.CommandTag, error) {
	switch r.Class {
	case query.Definition:
		return s.define(ctx, r)
	case query.Alone:
		return s.maintain(ctx, r)
	case query.Rows:
		return s.changeRows(ctx, r)
	case query.Catalog:
		return s.introspect(ctx, r)
	}
	if waitsForAdvisoryLock(r.Query) {
		return s.takeAdvisoryLock(ctx, r)
	}
	return r.Run(ctx, s.conn.PgConn(), r.out)
}

// define gives DDL a transaction. What turns out to need none, as code that commits does, is sent again without.
func (s *Session) define(ctx context.Context, r request) (pgconn.CommandTag, error) {
	tag, err := s.begin(ctx, "BEGIN").execute(ctx, r)
	_, ending := s.end(ctx, r.interrupt, err == nil)
	code := postgres.Code(err)
	switch {
	case code == postgres.InTransaction || code == postgres.CannotEndTransaction:
		r.out.Retract()
		return r.Run(ctx, s.conn.PgConn(), r.out)
	case err != nil:
		return tag, err
	}
	return tag, ending
}

// maintain runs DDL that cannot be in a transaction. An apply makes it safe to interrupt, or online.
func (s *Session) maintain(ctx context.Context, r request) (tag pgconn.CommandTag, err error) {
	st := r.Statement
	if !st.Concurrently() && !st.Repacks() {
		return r.Run(ctx, s.conn.PgConn(), r.out)
	}
	tag = pgconn.NewCommandTag(query.Tag(st))
	recording, err := s.recording(ctx, "", []entry{{query: r.Query}})
	if err != nil {
		return tag, err
	}
	attempt, err := s.db.steps.Begin(ctx, stepOf([]query.Query{r.Query}))
	if err != nil {
		return tag, err
	}
	if attempt.Answered {
		begun, err := s.db.makeWay(ctx, recording)
		if err == nil && begun { // the journal has yet to learn of it
			_, err = s.apply(ctx, r.interrupt, recording)
		}
		return tag, err
	}
	_, err = s.apply(ctx, r.interrupt, recording)
	s.endStep(ctx, attempt)
	return tag, err
}

// changeRows runs DML, under --batch in chunks.
func (s *Session) changeRows(ctx context.Context, r request) (tag pgconn.CommandTag, err error) {
	bulk, err := s.isBulk(ctx, r.Query)
	switch {
	case err != nil:
		return tag, err
	case bulk && s.db.setup.Options.Batch && !r.Statement.Returns():
		return s.changeInChunks(ctx, r)
	case bulk:
		s.tellOfBulk(r.Query)
	}
	return r.Run(ctx, s.conn.PgConn(), r.out)
}

// changeInChunks makes DML a step of its migration, since a second apply of it would meet the unfinished one of a later statement.
func (s *Session) changeInChunks(ctx context.Context, r request) (tag pgconn.CommandTag, err error) {
	recording, err := s.recording(ctx, "", []entry{{query: r.Query}})
	if err != nil {
		return tag, err
	}
	inlined := query.Query{Statement: syntax.Statement{SQL: recording.Statements[0].SQL, Node: r.Statement.Node}}
	attempt, err := s.db.steps.Begin(ctx, stepOf([]query.Query{inlined}))
	if err != nil {
		return tag, err
	}
	var changed int64
	if !attempt.Answered {
		changed, err = s.apply(ctx, r.interrupt, recording)
	}
	if !attempt.Answered && err == nil {
		err = attempt.Finish(ctx)
	}
	return pgconn.NewCommandTag(fmt.Sprint(query.Tag(r.Statement), " ", changed)), err
}

// tellOfBulk does so once for each table, since code may send such statements in a loop.
func (s *Session) tellOfBulk(q query.Query) {
	table := q.Statement.Modified().Relname
	if slices.Contains(s.toldOf, table) {
		return
	}
	s.toldOf = append(s.toldOf, table)
	s.db.setup.Tell("this may change many rows of a large table, which stay locked until it commits: " + q.Shown() +
		"\n  to change them in chunks, send it outside a transaction and pass --batch")
}

// introspect answers a query of the catalog as it was answered at this point of an interrupted migration.
func (s *Session) introspect(ctx context.Context, r request) (pgconn.CommandTag, error) {
	if len(query.Tables(r.Statement)) == 0 {
		return s.readCatalog(ctx, r.Query, r.out)
	}
	key := r.Digest()
	told, err := s.db.recall(ctx, key)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	if told != nil {
		s.db.note(key, *told)
		return told.play(r.out)
	}
	tape := query.NewTape(r.out, maxTold)
	tag, err := s.readCatalog(ctx, r.Query, tape)
	if err == nil && !tape.Overflowed() {
		s.db.note(key, reply{Tag: tag.String(), Result: tape.Result})
	}
	return tag, err
}

// readCatalog runs a query of the catalog on the server, and hides what an unfinished run has prepared.
func (s *Session) readCatalog(ctx context.Context, q query.Query, out query.Output) (pgconn.CommandTag, error) {
	if s.db.hasLeftovers.Load() && len(query.Tables(q.Statement)) > 0 {
		return dryrun.Lens{Conn: s.conn}.Run(ctx, q, out)
	}
	return q.Run(ctx, s.conn.PgConn(), out)
}
