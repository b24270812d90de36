package recorder

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/proxy/query"
	"instep/internal/wait"
)

// pingDuringApply keeps the client's session, and with it its advisory locks, from being ended as idle.
const pingDuringApply = 2 * time.Second

// Session is one of the client's. Its methods are for one goroutine.
type Session struct {
	db *Database
	// mu is held by whoever uses conn or tx: the client's goroutine, or the transaction's watcher.
	mu   sync.Mutex
	conn *pgx.Conn
	// tx is nil outside a transaction.
	tx *transaction
	// custom are the settings with a dot in their names that the client has set, which the server does not list.
	custom []string
	// toldOf are the tables whose large DML the user has heard of.
	toldOf []string
	// histories is for the pinners of live transactions.
	histories map[string][]column
}

// Session takes over a connection that has the client's settings.
func (d *Database) Session(conn *pgx.Conn) *Session {
	d.addSession(conn.PgConn().PID())
	return &Session{db: d, conn: conn, histories: map[string][]column{}}
}

// Close rolls back what is open.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tx != nil {
		s.tx.watcher.stop()
	}
	s.db.removeSession(s.conn.PgConn().PID())
	session.Close(s.conn)
}

// Status is that of the transaction as the client knows it: 'I', 'T' or 'E'.
func (s *Session) Status() byte {
	switch {
	case s.tx == nil:
		return 'I'
	case s.tx.failed:
		return 'E'
	}
	return 'T'
}

// Lost reports whether the connection to the server has ended.
func (s *Session) Lost() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conn.IsClosed()
}

// Reported returns the values of settings that the server reports.
func (s *Session) Reported(names []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = s.conn.PgConn().ParameterStatus(name)
	}
	return values
}

// Execute runs a statement. More says that another follows which would share a transaction with it, if it has none.
// The end of interrupt stops only an apply. A statement on the session itself is stopped by the server.
func (s *Session) Execute(ctx, interrupt context.Context, q query.Query, out query.Output, more bool) (tag pgconn.CommandTag, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := request{Query: q, out: out, interrupt: interrupt}
	if q.Class == query.Setting {
		s.noteCustom(q)
		clear(s.histories)
	}
	switch {
	case q.Class == query.Transaction:
		tag, err = s.control(ctx, r)
	case s.tx == nil && (!more || q.Class == query.Alone):
		return s.alone(ctx, r)
	default:
		if s.tx == nil {
			s.begin(ctx, "BEGIN").implicit = true
		}
		tag, err = s.tx.execute(ctx, r)
	}
	if err != nil || more {
		return tag, err
	}
	return tag, s.endImplicit(ctx, interrupt)
}

// request is a statement on its way.
type request struct {
	query.Query // embedded, since a request is a query with a listener
	out         query.Output
	interrupt   context.Context
}

// Describe returns the types of a statement's parameters and its columns.
func (s *Session) Describe(ctx context.Context, q query.Query) (*pgconn.StatementDescription, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tx == nil {
		return q.Describe(ctx, s.conn.PgConn())
	}
	return s.tx.describe(ctx, q)
}

// DescribeCursor returns the columns of a cursor that the client has declared, or nil if it has none.
func (s *Session) DescribeCursor(ctx context.Context, name string) ([]pgconn.FieldDescription, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	description, err := s.conn.PgConn().Prepare(ctx, "", "FETCH FROM "+postgres.Ident(name), nil)
	if err != nil {
		return nil, err
	}
	return description.Fields, nil
}

// Unreadable returns the error for a text that instep's parser has refused. That is the server's own if it refuses it too.
func (s *Session) Unreadable(ctx context.Context, text string, cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.conn.PgConn().Prepare(ctx, "", text, nil)
	if s.tx != nil && s.tx.isDry() {
		s.tx.rollBack(ctx)
	}
	if e, refused := errors.AsType[*pgconn.PgError](err); err != nil && (!refused || e.Routine != "exec_parse_message") {
		return err
	}
	return refusal("instep cannot parse this SQL, so it cannot tell what that would lock: "+cause.Error(), "Run that migration without instep exec.")
}

// Fail is called after any error that the client is sent. Its transaction can then only be rolled back.
func (s *Session) Fail() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tx != nil {
		s.tx.failed = true
	}
}

// Sync ends a transaction that the client has not begun itself.
func (s *Session) Sync(ctx, interrupt context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endImplicit(ctx, interrupt)
}

func (s *Session) endImplicit(ctx, interrupt context.Context) error {
	if s.tx == nil || !s.tx.implicit {
		return nil
	}
	_, err := s.end(ctx, interrupt, true)
	return err
}

// control takes a statement that begins or ends a transaction, or concerns a savepoint.
func (s *Session) control(ctx context.Context, r request) (tag pgconn.CommandTag, err error) {
	st := r.Statement.Node.GetTransactionStmt()
	switch kind := st.Kind; {
	case kind == pg.TransactionStmtKind_TRANS_STMT_BEGIN || kind == pg.TransactionStmtKind_TRANS_STMT_START:
		if s.tx == nil {
			s.begin(ctx, r.Statement.SQL)
		} else if s.tx.failed {
			return tag, errAborted
		}
		s.tx.implicit = false
		if kind == pg.TransactionStmtKind_TRANS_STMT_START {
			return pgconn.NewCommandTag("START TRANSACTION"), nil
		}
		return pgconn.NewCommandTag("BEGIN"), nil
	case s.tx == nil:
		return r.Run(ctx, s.conn.PgConn(), r.out)
	case kind == pg.TransactionStmtKind_TRANS_STMT_COMMIT || kind == pg.TransactionStmtKind_TRANS_STMT_ROLLBACK:
		opening := s.tx.opening
		tag, err = s.end(ctx, r.interrupt, kind == pg.TransactionStmtKind_TRANS_STMT_COMMIT)
		if err == nil && st.Chain {
			s.begin(ctx, opening)
		}
		return tag, err
	case st.SavepointName != "":
		return s.tx.savepoint(ctx, r, st)
	}
	return tag, refusal("instep exec does not take part in a two-phase commit", "Commit the migration with a plain COMMIT.")
}

// end commits or rolls back. Either way the transaction is over.
func (s *Session) end(ctx, interrupt context.Context, commit bool) (tag pgconn.CommandTag, err error) {
	t := s.tx
	tag = pgconn.NewCommandTag("ROLLBACK")
	if commit && !t.failed {
		tag = pgconn.NewCommandTag("COMMIT")
		err = t.commit(ctx, interrupt)
	}
	t.watcher.stop()
	s.tx = nil
	t.rollBack(ctx)
	return tag, errors.Join(err, postgres.ExecAll(ctx, s.conn, t.unlocks...))
}

// apply carries a recording out. The session must have no transaction open on the server.
func (s *Session) apply(ctx, interrupt context.Context, recording *parse.Recording) (changed int64, err error) {
	interrupt, stop := context.WithCancel(interrupt)
	var pinger sync.WaitGroup
	defer pinger.Wait()
	defer stop()
	pinger.Go(func() {
		for wait.Sleep(interrupt, pingDuringApply) == nil {
			if err := s.conn.Ping(ctx); err != nil && s.conn.IsClosed() { // and with it any lock of the framework's
				s.db.setup.Tell("the migration's own session has ended: " + err.Error())
				stop()
			}
		}
	})
	clear(s.histories)
	changed, err = s.db.apply(interrupt, recording)
	if err != nil && interrupt.Err() != nil {
		err = postgres.Foreseen(postgres.QueryCanceled, err)
	}
	return changed, inFrameworksWords(err, recording)
}

func (s *Session) noteCustom(q query.Query) {
	name := q.Statement.SettingName()
	if strings.Contains(name, ".") && !slices.Contains(s.custom, name) {
		s.custom = append(s.custom, name)
	}
}
