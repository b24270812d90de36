// Package pgoutput speaks Postgres's logical replication protocol, in version 1 of the plugin pgoutput.
//
// Messages are read where they arrived, in blocks of many, so that a row or a value costs no allocation.
package pgoutput

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sync/semaphore"

	"instep/internal/postgres"
)

const (
	// backlogSize bounds what is read ahead, which keeps the server decoding while the copy is written.
	backlogSize = 32 << 20
	bufferSize  = 1 << 20
	// silence is how long a server that is asked every second may take to answer, while it decodes
	// a large transaction.
	silence = 10 * time.Minute
	// frameHeader is a type and a length.
	frameHeader = 5
)

// epoch2000 is where the protocol's clock starts, in microseconds since 1970.
const epoch2000 = 946_684_800_000_000

// Conn is a replication session that is streaming. One goroutine calls Receive, and another Take.
type Conn struct {
	socket  net.Conn
	writing sync.Mutex
	room    *semaphore.Weighted
	arrived chan struct{}

	mu     sync.Mutex
	blocks []queued
	err    error // why no more will come
}

// queued is a block, and its share of the backlog.
type queued struct {
	data   []byte
	weight int64
}

// Start takes over a replication session, and has it stream a slot from where that was last confirmed.
func Start(ctx context.Context, session *pgconn.PgConn, slot string, publications []string) (*Conn, error) {
	names := make([]string, len(publications))
	for i, name := range publications {
		names[i] = postgres.Ident(name)
	}
	command := "START_REPLICATION SLOT " + slot + " LOGICAL 0/0 (proto_version '1', messages 'true', publication_names " +
		postgres.Literal(strings.Join(names, ",")) + ")"
	if err := session.SyncConn(ctx); err != nil {
		return nil, err
	}
	hijacked, err := session.Hijack()
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: hijacked.Conn, arrived: make(chan struct{}, 1), room: semaphore.NewWeighted(backlogSize)}
	if err := c.send(&pgproto3.Query{String: command}); err != nil {
		c.socket.Close()
		return nil, err
	}
	return c, nil
}

func (c *Conn) send(message pgproto3.FrontendMessage) error {
	data, err := message.Encode(nil)
	if err != nil {
		return err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.socket.SetWriteDeadline(time.Now().Add(silence)); err != nil {
		return err
	}
	_, err = c.socket.Write(data)
	return err
}

// Confirm tells the server how much of the log it may forget, and asks how far it has read.
func (c *Conn) Confirm(lsn uint64) error {
	data := []byte{'r'}
	for _, n := range []uint64{lsn, lsn, lsn, uint64(time.Now().UnixMicro() - epoch2000)} {
		data = binary.BigEndian.AppendUint64(data, n)
	}
	return c.send(&pgproto3.CopyData{Data: append(data, 1)})
}

func frameSize(frame []byte) int { return 1 + int(binary.BigEndian.Uint32(frame[1:])) }

// Receive reads ahead until the connection ends. Once the context has ended, it drops what it reads.
func (c *Conn) Receive(ctx context.Context) {
	var buffer []byte // begins at the first message that has not been passed on
	adjacent := false // it begins where the last queued block ends
	for {
		needed := frameHeader
		if len(buffer) >= frameHeader {
			needed = frameSize(buffer)
		}
		if cap(buffer) < needed {
			buffer = append(make([]byte, 0, max(needed, bufferSize)), buffer...)
			adjacent = false
		}
		_ = c.socket.SetReadDeadline(time.Now().Add(silence)) // the read reports a closed connection
		n, err := c.socket.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
		if whole := wholeFrames(buffer); whole > 0 {
			b := queued{data: buffer[:whole], weight: min(int64(whole), backlogSize)}
			if err := c.room.Acquire(ctx, b.weight); err == nil {
				c.put(b, adjacent, nil)
				adjacent = true
			}
			buffer = buffer[whole:]
		}
		if errors.Is(err, io.EOF) {
			err = errors.New("the server closed the connection")
		}
		if err != nil {
			c.put(queued{}, false, err)
			return
		}
	}
}

// wholeFrames is the length of the complete messages at the start of a buffer.
func wholeFrames(buffer []byte) int {
	whole := 0
	for len(buffer)-whole >= frameHeader && len(buffer)-whole >= frameSize(buffer[whole:]) {
		whole += frameSize(buffer[whole:])
	}
	return whole
}

// put queues a block. One that is adjacent to the last in memory is joined to it.
func (c *Conn) put(b queued, adjacent bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := len(c.blocks); adjacent && n > 0 {
		last := &c.blocks[n-1]
		last.data = last.data[:len(last.data)+len(b.data)]
		last.weight += b.weight
	} else if len(b.data) > 0 {
		c.blocks = append(c.blocks, b)
	}
	c.err = err
	select {
	case c.arrived <- struct{}{}:
	default:
	}
}

// Take returns the next block, or nil if none has arrived. An error comes after the last block.
func (c *Conn) Take() (Block, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.blocks) == 0 {
		return nil, c.err
	}
	b := c.blocks[0]
	c.blocks = slices.Delete(c.blocks, 0, 1)
	c.room.Release(b.weight)
	return b.data, nil
}

// Arrived delivers when Take may have more to return.
func (c *Conn) Arrived() <-chan struct{} { return c.arrived }

// Terminate asks the server to end the session. Receive returns once it has.
func (c *Conn) Terminate() {
	_ = c.send(&pgproto3.Terminate{}) // it may be gone already
}

// Close closes the socket.
func (c *Conn) Close() { c.socket.Close() }
