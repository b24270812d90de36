package proxy

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgproto3"

	"instep/internal/postgres/proxy/query"
)

// flushAt is how many bytes of an answer are held back, during which it can be retracted.
const flushAt = 1 << 20

// output is what goes to the client. Its first error is kept, and returned by flush.
type output struct {
	conn    net.Conn
	pending []byte
	// sent counts the bytes before those.
	sent int
	err  error
}

func (o *output) send(message pgproto3.BackendMessage) {
	if o.err == nil {
		o.pending, o.err = message.Encode(o.pending)
	}
	if len(o.pending) > flushAt {
		_ = o.flush() // which keeps its error
	}
}

func (o *output) flush() error {
	if o.err == nil && len(o.pending) > 0 {
		_, o.err = o.conn.Write(o.pending)
	}
	o.sent += len(o.pending)
	o.pending = o.pending[:0]
	return o.err
}

// fatal sends the error with which a connection ends.
func (o *output) fatal(code, message string) {
	o.send(&pgproto3.ErrorResponse{Severity: "FATAL", SeverityUnlocalized: "FATAL", Code: code, Message: message})
	_ = o.flush() // it may have left
}

// answer is the query.Output of one statement.
type answer struct {
	out *output
	in  *inbox
	// from is the place in the output at which it begins.
	from int
	// describes says that the client wants the columns, and described that it has had some.
	describes, described bool
	// held, if not nil, takes the rows.
	held *heldRows
}

func newAnswer(out *output, in *inbox, describes bool) *answer {
	return &answer{out: out, in: in, from: out.sent + len(out.pending), describes: describes}
}

// Columns implements query.Output.
func (a *answer) Columns(fields []pgproto3.FieldDescription) error {
	if a.describes {
		a.out.send(&pgproto3.RowDescription{Fields: fields})
		a.described = true
	}
	return a.out.err
}

// Row implements query.Output.
func (a *answer) Row(values [][]byte) error {
	if a.held != nil {
		return a.held.add(values)
	}
	a.out.send(&pgproto3.DataRow{Values: values})
	return a.out.err
}

// Relay implements query.Output.
func (a *answer) Relay(message pgproto3.BackendMessage) error {
	a.out.send(message)
	return a.out.err
}

// CopyIn implements query.Output.
func (a *answer) CopyIn(context.Context) (pgproto3.FrontendMessage, error) {
	if err := a.out.flush(); err != nil {
		return nil, err
	}
	for {
		switch message := a.in.next(); message.(type) {
		case nil:
			return nil, io.ErrUnexpectedEOF
		case *pgproto3.CopyData, *pgproto3.CopyDone, *pgproto3.CopyFail:
			return message, nil
		case *pgproto3.Flush, *pgproto3.Sync: // which the server ignores too
		default:
			return &pgproto3.CopyFail{Message: "unexpected message during COPY"}, nil
		}
	}
}

// Retract implements query.Output.
func (a *answer) Retract() bool {
	if a.from < a.out.sent {
		return false
	}
	a.out.pending = a.out.pending[:a.from-a.out.sent]
	a.described = false
	if a.held != nil {
		*a.held = heldRows{}
	}
	return true
}

// maxHeld is the most bytes of rows that a portal holds for a client that fetches some at a time.
const maxHeld = 256 << 20

// heldRows are those that a client has yet to fetch.
type heldRows struct {
	rows [][][]byte
	size int
}

func (h *heldRows) add(values [][]byte) error {
	h.size += query.RowSize(values)
	if h.size > maxHeld {
		return errors.New("a query that is fetched in parts has returned more than 256 MB\n  use DECLARE CURSOR, or read it in ranges of keys")
	}
	h.rows = append(h.rows, query.CloneRow(values))
	return nil
}
