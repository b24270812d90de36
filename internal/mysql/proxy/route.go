package proxy

import (
	"bytes"
	"context"
	"strconv"
	"strings"

	"instep/internal/migrate/framework/resend"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/proxy/wire"
	"instep/internal/mysql/syntax"
)

// run carries out one statement in the way that its kind needs.
func (s *session) run(ctx context.Context, st statement) error {
	afterOldCatalog := s.sawOldCatalog
	s.sawOldCatalog = false
	switch head := st.head; {
	case st.isDDL():
		return s.runDDL(ctx, st)
	case st.writesRows():
		return s.runDML(ctx, st)
	case st.readsCatalog():
		return s.readCatalog(ctx, st)
	case st.samplesTable():
		return s.sampleTable(ctx, st, afterOldCatalog)
	case head.HasPrefix("LOCK") && syntax.KindOf(head) == syntax.Locking:
		return s.lockTables(ctx, st)
	case head.HasPrefix("PREPARE"):
		return s.prepareByName(st)
	case head.HasPrefix("EXECUTE"):
		return s.executeByName(ctx, st)
	case head.HasPrefix("DEALLOCATE"), head.HasPrefix("DROP", "PREPARE"):
		delete(s.named, strings.ToLower(head.At(2).Value()))
	case head.HasPrefix("KILL"):
		s.interruptKilled(head)
	case syntax.IsCall(head):
		s.proxy.setup.Tell("instep cannot see what this does, so an ALTER inside it is not made online: " + st.shown())
	}
	err := s.pass(st)
	s.state.follow(st)
	if syntax.KindOf(st.head) == syntax.Finish || !s.server.InTransaction() {
		s.lockedRows = 0
	}
	return err
}

// readCatalog gives a resent migration the answer that its first sending had.
func (s *session) readCatalog(ctx context.Context, st statement) error {
	st, err := s.state.rebind(st)
	if err != nil {
		return err
	}
	if s.state.hasTemporaries {
		return s.pass(st) // they are not in the catalog that the record follows
	}
	digest := journal.Digest(st.digest(), strconv.FormatBool(st.isBinary()))
	recalled, err := s.proxy.record.Recall(ctx, digest)
	if err != nil {
		return err
	}
	tee := &wire.Tee{Receiver: s.child, Limit: resend.MaxAnswers}
	if recalled == nil {
		outcome, err := s.passTo(tee, st)
		if tee.Copy != nil && (err == nil || mysql.Is(outcome.Err, mysql.ErMissing...)) {
			s.proxy.record.Note(digest, tee.Copy)
		}
		return err
	}
	// The server runs it all the same. It also keeps the types of the parameters, which the next execution may leave out.
	tee.Receiver = wire.Discard{}
	if _, err := s.server.Exchange(st.command, tee, false); err != nil {
		return err
	}
	s.proxy.record.Note(digest, recalled)
	reply := wire.Reply(recalled)
	reply = reply.WithStatus(s.status(st))
	if !bytes.Equal(reply, tee.Copy.WithStatus(s.status(st))) {
		s.proxy.record.NoteOutdated()
		s.sawOldCatalog = true
	}
	return s.relay(reply, nil)
}

// sampleTable serves the query with which Django lists a table's columns. They must be those that the catalog has
// just shown it. The record has no row of the table, so the server answers unless that catalog was an old one.
func (s *session) sampleTable(ctx context.Context, st statement, afterOldCatalog bool) error {
	st, err := s.state.rebind(st)
	if err != nil {
		return err
	}
	digest := st.digest()
	recalled, err := s.proxy.record.Recall(ctx, digest)
	if err != nil {
		return err
	}
	if recalled != nil && afterOldCatalog {
		s.proxy.record.Note(digest, recalled)
		reply := wire.Reply(recalled)
		return s.relay(reply.WithStatus(s.status(st)), nil)
	}
	tee := &wire.Tee{Receiver: s.child, Limit: resend.MaxAnswers}
	_, err = s.passTo(tee, st)
	if err == nil && tee.Copy != nil {
		s.proxy.record.Note(digest, tee.Copy.WithoutRows())
	}
	return err
}

// interruptKilled takes a KILL to the work that instep does for another of the child's connections.
func (s *session) interruptKilled(ts syntax.Tokens) {
	target := ts[1:].Skip("HARD").Skip("SOFT").Skip("CONNECTION").Skip("QUERY")
	id, err := strconv.ParseInt(target.At(0).Value(), 10, 64)
	if err == nil {
		s.proxy.sessions.interrupt(id)
	}
}

// prepareByName remembers the text of PREPARE name FROM text.
func (s *session) prepareByName(st statement) error {
	ts := st.tokens()
	name := strings.ToLower(ts.At(1).Value())
	delete(s.named, name)
	inner, err := s.evaluate(ts.From(3))
	if err != nil {
		return err
	}
	if err := s.pass(st); err != nil {
		return err
	}
	s.named[name] = inner
	return nil
}

// executeByName treats an EXECUTE as the statement that it runs.
func (s *session) executeByName(ctx context.Context, st statement) (err error) {
	ts := st.tokens()
	using := ts.Find("USING")
	if using >= 0 {
		ts = ts[:using]
	}
	inner := s.named[strings.ToLower(ts.At(1).Value())]
	if ts.HasPrefix("EXECUTE", "IMMEDIATE") && len(ts) > 2 {
		inner, err = s.evaluate(ts[2:])
		if err != nil {
			return err
		}
	}
	inner.command = st.command
	inner.more = st.more
	inner.hasParameters = using >= 0
	if inner.head.At(0).IsAny("PREPARE", "EXECUTE") || inner.readsCatalog() {
		return s.pass(st)
	}
	return s.run(ctx, inner)
}

// evaluate returns the statement whose text an expression gives.
func (s *session) evaluate(expression syntax.Tokens) (statement, error) {
	if err := s.state.refresh(); err != nil {
		return statement{}, err
	}
	charset := s.state.mode.Charset
	if charset == "" {
		charset = "utf8mb4"
	}
	row, err := s.server.QueryRow("SELECT CAST(CONVERT(" + expression.String() + " USING " + syntax.Ident(charset) + ") AS BINARY) LIMIT 1")
	if mysql.IsRefusal(err) {
		return statement{}, nil // the statement itself gets the server's error
	}
	if err != nil {
		return statement{}, err
	}
	return s.state.bind(row[0])
}
