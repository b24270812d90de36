package wire

import (
	"encoding/binary"
	"errors"
	"iter"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// Reply is a Receiver that keeps an answer: each packet, after its length as a varint. That is a stored format.
type Reply []byte

// Write implements Receiver.
func (r *Reply) Write(payload []byte) error {
	*r = append(binary.AppendUvarint(*r, uint64(len(payload))), payload...)
	return nil
}

// Read implements Receiver.
func (r *Reply) Read() ([]byte, error) { return Discard{}.Read() }

func (r *Reply) packets() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := *r; len(rest) > 0; {
			length, n := binary.Uvarint(rest)
			if n <= 0 || length == 0 || length > uint64(len(rest)-n) {
				return
			}
			end := n + int(length)
			if !yield(rest[n:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}

// SendTo passes the answer on.
func (r *Reply) SendTo(to Receiver) error {
	for payload := range r.packets() {
		if err := to.Write(payload); err != nil {
			return err
		}
	}
	return nil
}

// WithStatus returns a copy of rows, or of an error, with other status flags.
func (r *Reply) WithStatus(status uint16) Reply {
	other := slices.Clone(*r)
	for payload := range other.packets() {
		if isEOF(payload) {
			binary.LittleEndian.PutUint16(payload[3:], status)
		}
	}
	return other
}

// WithoutRows returns a copy of a result set that has only its columns.
func (r *Reply) WithoutRows() (other Reply) {
	inRows := false
	for payload := range r.packets() {
		if isEOF(payload) {
			inRows = !inRows
		} else if inRows {
			continue
		}
		_ = other.Write(payload) // it cannot fail
	}
	return other
}

// IsError reports whether the answer ends in an error.
func (r *Reply) IsError() bool {
	packets := slices.Collect(r.packets())
	return len(packets) > 0 && packets[len(packets)-1][0] == protocol.ERR_HEADER
}

// HasRows reports whether the answer is a result set.
func (r *Reply) HasRows() bool { return slices.ContainsFunc(slices.Collect(r.packets()), isEOF) }

// table reads the answer to a query as text.
func (r *Reply) table() (columns []string, rows [][]string, err error) {
	const nameField = 4 // after the catalog, the database and the table's two names
	packets := slices.Collect(r.packets())[1:]
	end := slices.IndexFunc(packets, isEOF)
	if end < 0 {
		return nil, nil, nil
	}
	for _, definition := range packets[:end] {
		fields, err := readStrings(definition, nameField+1)
		if err != nil {
			return nil, nil, err
		}
		columns = append(columns, fields[nameField])
	}
	for _, payload := range packets[end+1 : len(packets)-1] {
		row, err := readStrings(payload, len(columns))
		if err != nil {
			return nil, nil, err
		}
		rows = append(rows, row)
	}
	return columns, rows, nil
}

func readStrings(payload []byte, count int) ([]string, error) {
	texts := make([]string, count)
	for i := range texts {
		text, _, n, err := protocol.LengthEncodedString(payload)
		if err != nil {
			return nil, err
		}
		texts[i] = string(text)
		payload = payload[n:]
	}
	return texts, nil
}

// Tee is a Receiver that passes an answer on, and keeps a copy unless that would pass a limit.
type Tee struct {
	Receiver
	Limit int
	// Copy is nil if the answer has been too long.
	Copy Reply

	size int
}

// Write implements Receiver.
func (t *Tee) Write(payload []byte) error {
	t.size += len(payload)
	if t.size > t.Limit {
		t.Copy = nil
	} else {
		_ = t.Copy.Write(payload) // it cannot fail
	}
	return t.Receiver.Write(payload)
}

// Discard is a Receiver that keeps nothing.
type Discard struct{}

// Write implements Receiver.
func (Discard) Write([]byte) error { return nil }

// Read implements Receiver.
func (Discard) Read() ([]byte, error) { return nil, errors.New("the server asks for a file") }
