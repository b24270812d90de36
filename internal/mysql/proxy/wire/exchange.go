package wire

import (
	"encoding/binary"
	"fmt"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	driver "github.com/go-sql-driver/mysql"

	"instep/internal/mysql"
)

// lasting are the status flags that describe a session, and not one statement.
const lasting = protocol.SERVER_STATUS_IN_TRANS | protocol.SERVER_STATUS_AUTOCOMMIT |
	protocol.SERVER_STATUS_NO_BACKSLASH_ESCAPED | inReadOnlyTransaction

const inReadOnlyTransaction = 0x2000

// Receiver is given the packets of an answer as they arrive.
type Receiver interface {
	// Write must not keep the payload.
	Write(payload []byte) error
	// Read gives the next part of a file for LOAD DATA LOCAL.
	Read() ([]byte, error)
}

// StatementID is the server's name for a prepared statement.
type StatementID [4]byte

// Outcome is the gist of an answer.
type Outcome struct {
	// Err is the server's error, which the Receiver has been given too.
	Err          error
	AffectedRows int64
	// Prepared and Parameters describe a statement that has been prepared.
	Prepared   StatementID
	Parameters int
}

// exchange is one command and its answer.
type exchange struct {
	server  *Server
	to      Receiver
	more    bool
	outcome Outcome
	packet  []byte // the latest
	status  uint16 // the latest, as the server gave it
}

// Exchange sends a command, and passes on all of its answer. With more, that says that another result follows.
// After an error the session is Lost.
func (s *Server) Exchange(command []byte, to Receiver, more bool) (_ Outcome, err error) {
	if s.lost {
		return Outcome{}, mysql.ErrLost
	}
	defer func() { s.lost = err != nil }()
	s.conn.ResetSequence()
	if err := s.write(command); err != nil {
		return Outcome{}, err
	}
	x := &exchange{server: s, to: to, more: more}
	switch command[0] {
	case protocol.COM_STMT_CLOSE, protocol.COM_STMT_SEND_LONG_DATA:
	case protocol.COM_QUERY, protocol.COM_STMT_EXECUTE:
		err = x.results()
	case protocol.COM_STMT_PREPARE:
		err = x.prepared()
	case protocol.COM_STMT_FETCH, protocol.COM_FIELD_LIST:
		err = x.list()
	default:
		err = x.first()
	}
	return x.outcome, err
}

func (s *Server) write(payload []byte) error {
	if err := s.conn.WritePacket(append(make([]byte, headerSize, headerSize+len(payload)), payload...)); err != nil {
		return fmt.Errorf("%w: %w", mysql.ErrLost, err)
	}
	return nil
}

func (x *exchange) read() error {
	s := x.server
	data, err := s.conn.ReadPacketReuseMem(s.scratch[:headerSize])
	if err != nil || len(data) == headerSize {
		return mysql.ErrLost
	}
	s.scratch = data
	x.packet = data[headerSize:]
	return nil
}

// pass hands the packet on, and takes note of an error or an EOF.
func (x *exchange) pass() error {
	switch {
	case x.packet[0] == protocol.ERR_HEADER:
		x.outcome.Err = parseError(x.packet)
	case isEOF(x.packet):
		x.takeStatus(x.packet[3:])
	}
	return x.to.Write(x.packet)
}

func (x *exchange) takeStatus(field []byte) {
	x.status = binary.LittleEndian.Uint16(field)
	x.server.Status = x.status & lasting
	if x.more {
		binary.LittleEndian.PutUint16(field, x.status|protocol.SERVER_MORE_RESULTS_EXISTS)
	}
}

// first passes on a packet that may be an OK.
func (x *exchange) first() error {
	if err := x.read(); err != nil {
		return err
	}
	if x.packet[0] == protocol.OK_HEADER {
		affected, _, n := protocol.LengthEncodedInt(x.packet[1:])
		_, _, m := protocol.LengthEncodedInt(x.packet[1+n:])
		x.outcome.AffectedRows += int64(affected)
		x.takeStatus(x.packet[1+n+m:])
	}
	return x.pass()
}

// list passes on columns or rows, and the EOF or the error that ends them.
func (x *exchange) list() error {
	for {
		if err := x.read(); err != nil {
			return err
		}
		if err := x.pass(); err != nil || x.outcome.Err != nil || isEOF(x.packet) {
			return err
		}
	}
}

func (x *exchange) results() error {
	for {
		err := x.result()
		if err != nil || x.outcome.Err != nil || x.status&protocol.SERVER_MORE_RESULTS_EXISTS == 0 {
			return err
		}
	}
}

func (x *exchange) result() error {
	if err := x.first(); err != nil {
		return err
	}
	switch x.packet[0] {
	case protocol.OK_HEADER, protocol.ERR_HEADER:
		return nil
	case protocol.LocalInFile_HEADER:
		if err := x.sendFile(); err != nil {
			return err
		}
		return x.first()
	}
	if err := x.list(); err != nil || x.outcome.Err != nil || x.status&protocol.SERVER_STATUS_CURSOR_EXISTS != 0 {
		return err
	}
	return x.list()
}

func (x *exchange) sendFile() error {
	for {
		part, err := x.to.Read()
		if err != nil {
			return err
		}
		if err := x.server.write(part); err != nil || len(part) == 0 {
			return err
		}
	}
}

func (x *exchange) prepared() error {
	if err := x.read(); err != nil {
		return err
	}
	if err := x.pass(); err != nil || x.outcome.Err != nil {
		return err
	}
	x.outcome.Prepared = StatementID(x.packet[1:])
	x.outcome.Parameters = int(binary.LittleEndian.Uint16(x.packet[7:]))
	columns := int(binary.LittleEndian.Uint16(x.packet[5:]))
	for _, count := range []int{x.outcome.Parameters, columns} {
		if count == 0 {
			continue
		}
		if err := x.list(); err != nil {
			return err
		}
	}
	return nil
}

// isEOF goes by the length too, since a row of 16 MB begins with the same byte.
func isEOF(payload []byte) bool { return len(payload) == 5 && payload[0] == protocol.EOF_HEADER }

func parseError(payload []byte) error {
	if len(payload) < 3 {
		return protocol.ErrMalformPacket
	}
	e := &driver.MySQLError{Number: binary.LittleEndian.Uint16(payload[1:])}
	rest := payload[3:]
	if len(rest) > len(e.SQLState) && rest[0] == '#' {
		copy(e.SQLState[:], rest[1:])
		rest = rest[1+len(e.SQLState):]
	}
	e.Message = string(rest)
	return e
}
