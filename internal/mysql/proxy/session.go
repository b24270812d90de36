package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"instep/internal/mysql"
	"instep/internal/mysql/proxy/wire"
	"instep/internal/mysql/syntax"
)

// errKilled is what the server says to a statement that is killed.
var errKilled = &driver.MySQLError{Number: uint16(mysql.ErInterrupted), SQLState: [5]byte([]byte("70100")), Message: "Query execution was interrupted"}

// session is one connection of the child.
//
// Its methods answer the child themselves, unless they return an error other than errAnswered.
type session struct {
	proxy  *Proxy
	child  *wire.Child
	server *wire.Server
	state  *state

	prepared map[wire.StatementID]statement
	named    map[string]statement // by PREPARE, in lower case
	// lockedRows counts those that the open transaction has changed.
	lockedRows int64
	// committed says that it has run nothing but DDL since a transaction ended. The server's flags miss one whose only statement has failed.
	committed bool
	// sawOldCatalog says that its last statement has had an answer from the record, which the server would no longer give.
	sawOldCatalog bool

	// turn is held while the server's session is in use.
	turn sync.Mutex
	// cancelWork is set while instep applies or retries a statement.
	cancelWork atomic.Pointer[context.CancelCauseFunc]
}

func newSession(p *Proxy, child *wire.Child, server *wire.Server) *session {
	s := &session{proxy: p, child: child, server: server}
	s.reset()
	return s
}

func (s *session) reset() {
	s.state = newState(s.proxy.db, s.server)
	s.prepared = map[wire.StatementID]statement{}
	s.named = map[string]statement{}
}

func (s *session) close() {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.server.Close()
}

func (s *session) pingIfIdle() {
	if s.turn.TryLock() {
		defer s.turn.Unlock()
		_ = s.server.Ping() // the session's next command meets the loss too
	}
}

func (s *session) serve(ctx context.Context) error {
	for {
		command, err := s.child.Command()
		if err != nil || command[0] == protocol.COM_QUIT {
			return err
		}
		s.turn.Lock()
		err = s.answer(s.dispatch(ctx, command))
		s.turn.Unlock()
		if err != nil {
			return err
		}
	}
}

// errAnswered is for a statement whose error the child has been given. It ends the statements of its query.
var errAnswered = errors.New("the server has refused the statement")

// answer gives the child a command's error, and returns it only if the connection cannot go on.
func (s *session) answer(err error) error {
	switch {
	case err == nil, errors.Is(err, errAnswered):
		return nil
	case errors.Is(err, wire.ErrChildGone):
		return err
	case s.server.Lost():
		// It sees a lost connection, as it would without instep, and so knows that its locks and its transaction are gone.
		_ = s.child.Flush() // it may have left
		return fmt.Errorf("connection %d of the command: %w", s.server.ID, err)
	}
	if len(err.Error()) > wire.MaxMessage-len("instep: ") {
		s.proxy.setup.Tell(err.Error())
	}
	return s.child.Refuse(err)
}

func (s *session) dispatch(ctx context.Context, command []byte) error {
	switch command[0] {
	case protocol.COM_QUERY:
		return s.query(ctx, string(command[1:]))
	case protocol.COM_STMT_PREPARE:
		return s.prepare(command)
	case protocol.COM_STMT_EXECUTE:
		return s.execute(ctx, command)
	case protocol.COM_SET_OPTION:
		s.child.MultiStatements = len(command) > 1 && command[1] == protocol.MYSQL_OPTION_MULTI_STATEMENTS_ON
		return s.child.Acknowledge(s.server.Status)
	case protocol.COM_STMT_CLOSE:
		delete(s.prepared, statementID(command))
	case protocol.COM_INIT_DB:
		s.state.stale = true
	case protocol.COM_RESET_CONNECTION:
		s.reset()
	case protocol.COM_PROCESS_KILL:
		id := statementID(command)
		s.proxy.sessions.interrupt(int64(binary.LittleEndian.Uint32(id[:])))
	case protocol.COM_PING, protocol.COM_STATISTICS, protocol.COM_FIELD_LIST, protocol.COM_REFRESH,
		protocol.COM_STMT_RESET, protocol.COM_STMT_FETCH, protocol.COM_STMT_SEND_LONG_DATA:
	case protocol.COM_CHANGE_USER:
		return unknownCommand("a connection cannot change its user\n  open another, or name that user in the target")
	default:
		return unknownCommand(fmt.Sprintf("command %d of the protocol is not passed on to the server\n  run it without instep exec", command[0]))
	}
	_, err := s.server.Exchange(command, s.child, false)
	return err
}

func unknownCommand(message string) error {
	return mysql.StandsFor(errors.New(message), mysql.Refusal{Code: protocol.ER_UNKNOWN_COM_ERROR, State: "08S01"})
}

// statementID returns the four bytes after a command's first.
func statementID(command []byte) (id wire.StatementID) {
	copy(id[:], command[1:])
	return id
}

// query runs the statements of one query in turn, up to the first that fails.
func (s *session) query(ctx context.Context, text string) error {
	for {
		st, rest, err := s.state.cut(text)
		if err != nil {
			return err
		}
		if rest != "" && !s.child.MultiStatements {
			return s.pass(statement{text: text, command: wire.Query(text)}) // for the server's syntax error
		}
		st.command = wire.Query(st.text)
		st.more = rest != ""
		if err := s.run(ctx, st); err != nil || rest == "" {
			return err
		}
		text = rest
	}
}

func (s *session) prepare(command []byte) error {
	st, err := s.state.bind(string(command[1:]))
	if err != nil {
		return err
	}
	outcome, err := s.server.Exchange(command, s.child, false)
	if err == nil && outcome.Err == nil {
		st.hasParameters = outcome.Parameters > 0
		s.prepared[outcome.Prepared] = st
		s.prepared[lastPrepared] = st
	}
	return err
}

// lastPrepared is MariaDB's name for the statement that was prepared last.
var lastPrepared = wire.StatementID{0xff, 0xff, 0xff, 0xff}

func (s *session) execute(ctx context.Context, command []byte) error {
	st := s.prepared[statementID(command)]
	st.command = command
	return s.run(ctx, st)
}

// pass sends a statement as it is, and the child gets the server's answer.
func (s *session) pass(st statement) error {
	_, err := s.passTo(s.child, st)
	return err
}

func (s *session) passTo(to wire.Receiver, st statement) (wire.Outcome, error) {
	if !st.readsDiagnostics() {
		if err := s.state.restoreLockWait(); err != nil {
			return wire.Outcome{}, err
		}
	}
	s.log(st)
	outcome, err := s.server.Exchange(st.command, to, st.more)
	s.committed = outcome.Err == nil && st.head.HasPrefix("COMMIT") && s.server.Status&protocol.SERVER_STATUS_IN_TRANS == 0
	if err == nil && outcome.Err != nil {
		return outcome, errAnswered
	}
	return outcome, err
}

func (s *session) log(st statement) {
	if s.proxy.trace != nil {
		s.proxy.trace(syntax.Redact(st.text))
	}
}

// status is that of an answer which instep gives to the statement.
func (s *session) status(st statement) uint16 {
	if st.more {
		return s.server.Status | protocol.SERVER_MORE_RESULTS_EXISTS
	}
	return s.server.Status
}

// interruptible returns a context that ends if the child leaves, or kills the session's statement.
func (s *session) interruptible(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopWatching := s.child.Watch(cancel)
	s.cancelWork.Store(&cancel)
	return ctx, func() {
		s.cancelWork.Store(nil)
		stopWatching()
		cancel(nil)
	}
}
