package pgoutput

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// Block is one or more whole messages of the server.
type Block []byte

// ErrShutdown says that the server has ended the stream in good order.
var ErrShutdown = errors.New("the server is shutting down")

// First returns the block's first message, whose kind is 0 if it is of no interest. The error is
// ErrShutdown or the server's own.
func (b Block) First() (m Message, err error) {
	const copyData, errorResponse, copyDone, commandComplete, walData = 'd', 'E', 'c', 'C', 'w'
	body := b[frameHeader:frameSize(b)]
	switch b[0] {
	case copyData:
		m.data = body
		m.Kind = Kind(m.byte())
		if m.Kind == walData {
			m.take(3 * 8) // two LSNs and the server's clock
			m.Kind = Kind(m.byte())
		}
	case errorResponse:
		err = serverError(body)
	case copyDone, commandComplete:
		err = ErrShutdown
	}
	return m, err
}

// Rest is the block without its first message.
func (b Block) Rest() Block { return b[frameSize(b):] }

func serverError(body []byte) error {
	var response pgproto3.ErrorResponse
	if err := response.Decode(body); err != nil {
		return err
	}
	return pgconn.ErrorResponseToPgError(&response)
}

// Kind is the type of a message.
type Kind byte

// The kinds that a copy needs.
const (
	Begin     Kind = 'B'
	Commit    Kind = 'C'
	Relation  Kind = 'R'
	Insert    Kind = 'I'
	Update    Kind = 'U'
	Delete    Kind = 'D'
	Truncate  Kind = 'T'
	Logical   Kind = 'M' // written by pg_logical_emit_message
	Keepalive Kind = 'k' // the protocol's own, and not the plugin's
)

// Message is read once, by the method for its kind. One that is cut short reads as zeros, and Err then says so.
type Message struct {
	Kind  Kind
	data  []byte
	short bool
}

// Err reports whether the reading ran past the end of the message, which the error calls by a name.
func (m *Message) Err(name string) error {
	if m.short {
		return fmt.Errorf("the server sent a %s that is cut short", name)
	}
	return nil
}

// Begin gives the LSN of the transaction's commit, its time in microseconds since 1970, and its xid.
func (m *Message) Begin() (lsn uint64, micros int64, xid uint32) {
	lsn = m.uint64()
	micros = int64(m.uint64()) + epoch2000
	xid = m.uint32()
	return lsn, micros, xid
}

// Commit gives the LSN after the transaction.
func (m *Message) Commit() uint64 {
	m.take(1 + 8) // flags, and the commit's own LSN
	return m.uint64()
}

// Keepalive gives the LSN up to which the server has sent all that there is.
func (m *Message) Keepalive() uint64 { return m.uint64() }

// Column is a column of the rows that the server sends for a relation.
type Column struct {
	Name     string
	Type     uint32
	Modifier int32
}

// Relation gives the columns of the relation's rows from here on.
func (m *Message) Relation() (oid uint32, columns []Column) {
	oid = m.uint32()
	m.string() // schema
	m.string() // name
	m.byte()   // replica identity
	for range m.uint16() {
		m.byte() // whether it is in the key
		var c Column
		c.Name = m.string()
		c.Type = m.uint32()
		c.Modifier = int32(m.uint32())
		columns = append(columns, c)
	}
	return oid, columns
}

// Truncate gives the truncated relations.
func (m *Message) Truncate() (oids []uint32) {
	count := m.uint32()
	m.byte() // CASCADE and RESTART IDENTITY
	for ; count > 0 && !m.short; count-- {
		oids = append(oids, m.uint32())
	}
	return oids
}

// Logical gives the arguments of pg_logical_emit_message.
func (m *Message) Logical() (transactional bool, prefix string, content []byte) {
	transactional = m.byte() == 1
	m.uint64() // its LSN
	prefix = m.string()
	content = m.take(int(m.uint32()))
	return transactional, prefix, content
}

// RowRelation gives the relation of an Insert, an Update or a Delete. Tuples reads the rest.
func (m *Message) RowRelation() uint32 { return m.uint32() }

// Cell is a column of a tuple. It is NULL unless its kind is Text or Unchanged.
type Cell struct {
	Kind byte
	Text []byte
}

// The kinds of a cell that is not NULL.
const (
	Text      = 't'
	Unchanged = 'u' // a TOAST value that an update has left alone, and that is not logged
)

// Tuples appends to two empty lists the row before the change and the row after it, as far as the
// message has them. Each must have so many columns.
func (m *Message) Tuples(before, after []Cell, columns int) (_, _ []Cell) {
	const newTuple = 'N'
	if tag := m.byte(); tag != newTuple {
		before = m.tuple(before, columns)
		if m.Kind == Update {
			m.byte() // the new tuple's tag
		}
	}
	if m.Kind != Delete {
		after = m.tuple(after, columns)
	}
	return before, after
}

func (m *Message) tuple(into []Cell, columns int) []Cell {
	for range m.uint16() {
		c := Cell{Kind: m.byte()}
		if c.Kind == Text {
			c.Text = m.take(int(m.uint32()))
		}
		into = append(into, c)
	}
	if len(into) != columns {
		m.short = true
	}
	return into
}

var zeros [8]byte

func (m *Message) take(n int) []byte {
	if n > len(m.data) || n < 0 {
		m.data = nil
		m.short = true
		return zeros[:]
	}
	taken := m.data[:n:n]
	m.data = m.data[n:]
	return taken
}

func (m *Message) byte() byte     { return m.take(1)[0] }
func (m *Message) uint16() uint16 { return binary.BigEndian.Uint16(m.take(2)) }
func (m *Message) uint32() uint32 { return binary.BigEndian.Uint32(m.take(4)) }
func (m *Message) uint64() uint64 { return binary.BigEndian.Uint64(m.take(8)) }

func (m *Message) string() string {
	text := string(m.take(bytes.IndexByte(m.data, 0)))
	m.take(1)
	return text
}
