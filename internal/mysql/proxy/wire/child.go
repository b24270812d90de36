package wire

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/packet"
	driver "github.com/go-sql-driver/mysql"

	"instep/internal/mysql"
)

const (
	headerSize = 4
	// MaxMessage is how much of an error's message the C clients keep.
	MaxMessage = 511
)

// ErrChildGone is for a child that has closed its connection.
var ErrChildGone = errors.New("the command has closed its connection")

// Child is the framework's end of a connection. What is written to it waits for Flush.
type Child struct {
	// MultiStatements says that one of its queries may hold several statements.
	MultiStatements bool

	socket  buffered
	packets *packet.Conn
	scratch []byte
}

type buffered struct {
	net.Conn
	in  *bufio.Reader
	out *bufio.Writer
}

func (b buffered) Read(p []byte) (int, error)  { return b.in.Read(p) }
func (b buffered) Write(p []byte) (int, error) { return b.out.Write(p) }

// NewChild wraps a connection that has those capabilities.
func NewChild(conn net.Conn, capabilities uint32) *Child {
	socket := buffered{conn, bufio.NewReader(conn), bufio.NewWriterSize(conn, 64<<10)}
	return &Child{
		MultiStatements: capabilities&protocol.CLIENT_MULTI_STATEMENTS != 0,
		socket:          socket,
		packets:         packet.NewTLSConn(socket), // which only means that it has no buffer of its own
		scratch:         make([]byte, headerSize),
	}
}

// Command waits for the next command, which is never empty.
func (c *Child) Command() ([]byte, error) {
	c.packets.ResetSequence()
	command, err := c.Read()
	if len(command) == 0 {
		return nil, ErrChildGone
	}
	return command, err
}

// Read implements Receiver.
func (c *Child) Read() ([]byte, error) {
	if err := c.Flush(); err != nil {
		return nil, err
	}
	payload, err := c.packets.ReadPacket()
	return payload, gone(err)
}

// Write implements Receiver.
func (c *Child) Write(payload []byte) error {
	c.scratch = append(c.scratch[:headerSize], payload...)
	return gone(c.packets.WritePacket(c.scratch))
}

// Flush sends what has been written.
func (c *Child) Flush() error { return gone(c.socket.out.Flush()) }

func gone(err error) error {
	if err != nil {
		return ErrChildGone
	}
	return nil
}

// Succeed answers a statement that gives no rows.
func (c *Child) Succeed(affectedRows int64, status uint16) error {
	p := protocol.AppendLengthEncodedInteger([]byte{protocol.OK_HEADER}, uint64(affectedRows))
	p = append(p, 0) // the insert id
	p = binary.LittleEndian.AppendUint16(p, status)
	return c.Write(append(p, 0, 0)) // the warnings
}

// Acknowledge answers COM_SET_OPTION.
func (c *Child) Acknowledge(status uint16) error {
	return c.Write(binary.LittleEndian.AppendUint16([]byte{protocol.EOF_HEADER, 0, 0}, status))
}

// Refuse answers with an error, which has the number and the SQLSTATE of any server error that it stands for.
func (c *Child) Refuse(cause error) error {
	refusal, known := mysql.RefusalOf(cause)
	if !known || refusal.State[0] == 0 {
		refusal.State = "HY000"
	}
	if !known {
		refusal.Code = protocol.ER_UNKNOWN_ERROR
	}
	message := "instep: " + cause.Error()
	if server, is := cause.(*driver.MySQLError); is { //nolint:errorlint // one that is wrapped has instep's words too
		message = server.Message
	}
	if err := c.Write(errorPacket(refusal, message)); err != nil {
		return err
	}
	return c.Flush()
}

// errorPacket cuts the middle out of a long message, since the way out is at its end.
func errorPacket(refusal mysql.Refusal, message string) []byte {
	const gap = " ... "
	if keep := (MaxMessage - len(gap)) / 2; len(message) > MaxMessage {
		message = strings.ToValidUTF8(message[:keep]+gap+message[len(message)-keep:], "")
	}
	p := binary.LittleEndian.AppendUint16([]byte{protocol.ERR_HEADER}, uint16(refusal.Code))
	return append(p, "#"+refusal.State+message...)
}

// Watch calls cancel if the child closes its connection. Nothing may be read from it until stop has been called.
func (c *Child) Watch(cancel context.CancelCauseFunc) (stop func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		next, err := c.socket.in.Peek(headerSize + 1)
		if err == nil && next[headerSize] == protocol.COM_QUIT || err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			cancel(ErrChildGone)
		}
	}()
	return func() {
		_ = c.socket.SetReadDeadline(time.Now()) // it fails only on a closed socket, which ends the Peek too
		<-done
		_ = c.socket.SetReadDeadline(time.Time{})
	}
}
