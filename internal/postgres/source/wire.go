package source

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"golang.org/x/sync/semaphore"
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

// wire is a replication session, read in blocks of whole protocol messages.
type wire struct {
	conn    net.Conn
	writing sync.Mutex
	room    *semaphore.Weighted
	arrived chan struct{}

	mu     sync.Mutex
	blocks []block
	err    error // why no more will come
}

type block struct {
	data   []byte
	weight int64
}

func newWire(ctx context.Context, session *pgconn.PgConn, command string) (*wire, error) {
	if err := session.SyncConn(ctx); err != nil {
		return nil, err
	}
	hijacked, err := session.Hijack()
	if err != nil {
		return nil, err
	}
	w := &wire{conn: hijacked.Conn, arrived: make(chan struct{}, 1), room: semaphore.NewWeighted(backlogSize)}
	if err := w.send(&pgproto3.Query{String: command}); err != nil {
		w.conn.Close()
		return nil, err
	}
	return w, nil
}

func (w *wire) send(message pgproto3.FrontendMessage) error {
	data, err := message.Encode(nil)
	if err != nil {
		return err
	}
	w.writing.Lock()
	defer w.writing.Unlock()
	err = w.conn.SetWriteDeadline(time.Now().Add(silence))
	if err == nil {
		_, err = w.conn.Write(data)
	}
	return err
}

// confirm tells the server how much of the log it may forget, and asks how far it has read.
func (w *wire) confirm(order uint64) error {
	data := []byte{'r'}
	for _, n := range []uint64{order, order, order, uint64(time.Now().UnixMicro() - epoch2000)} {
		data = binary.BigEndian.AppendUint64(data, n)
	}
	return w.send(&pgproto3.CopyData{Data: append(data, 1)})
}

func frameSize(frame []byte) int { return 1 + int(binary.BigEndian.Uint32(frame[1:])) }

// receive reads until the connection or the context ends.
func (w *wire) receive(ctx context.Context) {
	var buffer []byte // begins at the first message that has not been passed on
	for follows := false; ; {
		needed := frameHeader
		if len(buffer) >= frameHeader {
			needed = frameSize(buffer)
		}
		if cap(buffer) < needed {
			buffer, follows = append(make([]byte, 0, max(needed, bufferSize)), buffer...), false
		}
		_ = w.conn.SetReadDeadline(time.Now().Add(silence)) // the read reports a closed connection
		n, err := w.conn.Read(buffer[len(buffer):cap(buffer)])
		buffer = buffer[:len(buffer)+n]
		whole := 0
		for len(buffer)-whole >= frameHeader && len(buffer)-whole >= frameSize(buffer[whole:]) {
			whole += frameSize(buffer[whole:])
		}
		// Once the context has ended, the rest is read and dropped until the server hangs up.
		if b := (block{buffer[:whole], min(int64(whole), backlogSize)}); whole > 0 && w.room.Acquire(ctx, b.weight) == nil {
			w.put(b, follows, nil)
			follows = true
		}
		buffer = buffer[whole:]
		if errors.Is(err, io.EOF) {
			err = errors.New("the server closed the connection")
		}
		if err != nil {
			w.put(block{}, false, err)
			return
		}
	}
}

// put queues a block. One that follows the last in memory is joined to it.
func (w *wire) put(b block, follows bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := len(w.blocks); follows && n > 0 {
		last := &w.blocks[n-1]
		last.data, last.weight = last.data[:len(last.data)+len(b.data)], last.weight+b.weight
	} else if len(b.data) > 0 {
		w.blocks = append(w.blocks, b)
	}
	w.err = err
	select {
	case w.arrived <- struct{}{}:
	default:
	}
}

// take returns the next block, or nil if none has arrived.
func (w *wire) take() ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.blocks) == 0 {
		return nil, w.err
	}
	b := w.blocks[0]
	w.blocks = slices.Delete(w.blocks, 0, 1)
	w.room.Release(b.weight)
	return b.data, nil
}

func serverError(body []byte) error {
	var response pgproto3.ErrorResponse
	if err := response.Decode(body); err != nil {
		return err
	}
	return pgconn.ErrorResponseToPgError(&response)
}

// fields reads the fields of a message. Past the end it gives zeros, and sets short.
type fields struct {
	data  []byte
	short bool
}

var zeros [8]byte

func (f *fields) take(n int) []byte {
	if n > len(f.data) || n < 0 {
		f.data, f.short = nil, true
		return zeros[:]
	}
	taken := f.data[:n:n]
	f.data = f.data[n:]
	return taken
}

func (f *fields) byte() byte     { return f.take(1)[0] }
func (f *fields) uint16() uint16 { return binary.BigEndian.Uint16(f.take(2)) }
func (f *fields) uint32() uint32 { return binary.BigEndian.Uint32(f.take(4)) }
func (f *fields) uint64() uint64 { return binary.BigEndian.Uint64(f.take(8)) }

func (f *fields) string() string {
	text := string(f.take(bytes.IndexByte(f.data, 0)))
	f.take(1)
	return text
}

func (f *fields) err(what string) error {
	if f.short {
		return fmt.Errorf("the server sent a %s that is cut short", what)
	}
	return nil
}
