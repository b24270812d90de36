package proxy

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/proxy/recorder"
	"instep/internal/postgres/syntax"
)

// reported are the settings whose values the server sends when they change.
var reported = []string{
	"server_version", "server_encoding", "client_encoding", "application_name", "is_superuser", "session_authorization", "DateStyle", "IntervalStyle",
	"TimeZone", "integer_datetimes", "standard_conforming_strings", "in_hot_standby", "default_transaction_read_only", "search_path", "scram_iterations",
}

// client is one connection of the child's, after its login.
type client struct {
	key      string
	backend  *pgproto3.Backend
	in       *inbox
	out      *output
	session  *recorder.Session
	builtins query.Builtins
	trace    func(sql string)
	// told are the values of the reported settings that it has had.
	told []string

	statements map[string]*statement
	portals    map[string]*portal

	// server is only for cancelling.
	server *pgconn.PgConn
	mu     sync.Mutex
	// interrupt ends the apply that the message in hand may have begun.
	interrupt context.CancelFunc
}

func newClient(db *recorder.Database, conn *pgx.Conn, in *pgproto3.Backend, out *output, trace func(string)) *client {
	return &client{
		backend:    in,
		out:        out,
		session:    db.Session(conn),
		builtins:   db.Builtins,
		trace:      trace,
		told:       make([]string, len(reported)),
		statements: map[string]*statement{},
		portals:    map[string]*portal{},
		server:     conn.PgConn(),
		interrupt:  func() {},
	}
}

// cancel stops the statement in hand, as a cancel request does.
func (c *client) cancel(ctx context.Context) {
	c.mu.Lock()
	c.interrupt()
	c.mu.Unlock()
	_ = c.server.CancelRequest(ctx) // a cancel request has no answer
}

// serve returns an error only if the server has been lost.
func (c *client) serve(ctx context.Context) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	c.in = receive(ctx, c.backend, leave)
	c.ready()
	for c.out.err == nil && c.in.peek() != nil {
		err := c.handle(ctx)
		if err == nil || ctx.Err() != nil {
			continue
		}
		c.out.fatal(cannotConnect, err.Error())
		return err
	}
	return nil
}

// handle takes one message. Its error is that of a lost server: any other has gone to the client.
func (c *client) handle(ctx context.Context) error {
	interrupt, stop := context.WithCancel(ctx)
	defer stop()
	c.mu.Lock()
	c.interrupt = stop
	c.mu.Unlock()

	var err error
	ends := false
	switch m := c.in.next().(type) {
	case *pgproto3.Query:
		ends = true
		err = c.simple(ctx, interrupt, m.String)
	case *pgproto3.Sync:
		ends = true
		err = c.session.Sync(ctx, interrupt)
	case *pgproto3.Flush:
		_ = c.out.flush() // which keeps its error
	case *pgproto3.CopyData, *pgproto3.CopyDone, *pgproto3.CopyFail: // the rest of a COPY that has failed
	case *pgproto3.FunctionCall:
		ends = true
		err = errFunctionCall
	default:
		err = c.extended(ctx, interrupt, m)
	}
	if err != nil && c.session.Lost() {
		return err
	}
	if err != nil {
		c.fail(ctx, err, ends)
	}
	if ends {
		c.ready()
	}
	return nil
}

// fail sends an error. In the extended protocol, the messages up to the next Sync are then ignored.
func (c *client) fail(ctx context.Context, err error, ends bool) {
	c.out.send(errorResponse(err))
	c.session.Fail()
	_ = c.session.Sync(ctx, ctx) // this only rolls back, and the next statement finds out if the server is lost
	if ends || c.out.flush() != nil {
		return
	}
	for c.in.peek() != nil && !isSync(c.in.peek()) {
		c.in.next()
	}
}

func isSync(message pgproto3.FrontendMessage) bool {
	_, is := message.(*pgproto3.Sync)
	return is
}

func (c *client) ready() {
	for i, value := range c.session.Reported(reported) {
		if value != c.told[i] {
			c.told[i] = value
			c.out.send(&pgproto3.ParameterStatus{Name: reported[i], Value: value})
		}
	}
	status := c.session.Status()
	if status == 'I' {
		clear(c.portals)
	}
	c.out.send(&pgproto3.ReadyForQuery{TxStatus: status})
	_ = c.out.flush() // which keeps its error
}

// simple runs the statements of one Query message.
func (c *client) simple(ctx, interrupt context.Context, text string) error {
	queries, err := c.parse(ctx, text)
	if err != nil {
		return err
	}
	if len(queries) == 0 {
		c.out.send(&pgproto3.EmptyQueryResponse{})
	}
	for i, q := range queries {
		tag, err := c.execute(ctx, interrupt, q, newAnswer(c.out, c.in, true), i < len(queries)-1)
		if err != nil {
			return err
		}
		c.out.send(&pgproto3.CommandComplete{CommandTag: []byte(tag.String())})
	}
	return nil
}

func (c *client) parse(ctx context.Context, text string) ([]query.Query, error) {
	statements, err := syntax.ParseQuery(text)
	if err != nil {
		return nil, c.session.Unreadable(ctx, text, err)
	}
	queries := make([]query.Query, len(statements))
	for i, st := range statements {
		queries[i] = c.builtins.Classify(st)
	}
	return queries, nil
}

// execute runs a statement, unless it only frees one that has been prepared here.
func (c *client) execute(ctx, interrupt context.Context, q query.Query, out query.Output, more bool) (pgconn.CommandTag, error) {
	if c.trace != nil {
		c.trace(q.Shown())
	}
	freed := q.Statement.Node.GetDeallocateStmt()
	if name := freed.GetName(); name != "" && c.statements[name] != nil {
		delete(c.statements, name)
		return pgconn.NewCommandTag("DEALLOCATE"), nil
	}
	tag, err := c.session.Execute(ctx, interrupt, q, out, more)
	if err == nil && (freed.GetIsall() || q.Statement.Node.GetDiscardStmt().GetTarget() == pg.DiscardMode_DISCARD_ALL) {
		clear(c.statements)
	}
	return tag, err
}
