package query

import (
	"bytes"

	"github.com/jackc/pgx/v5/pgproto3"
)

// Result is the columns and rows of a query. Its JSON is a stored format.
type Result struct {
	// Description has the columns as the protocol encodes them.
	Description []byte     `json:"description"`
	Rows        [][][]byte `json:"rows"`
}

// Play gives a result to an output.
func (r Result) Play(out Output) error {
	var description pgproto3.RowDescription
	if err := description.Decode(r.Description); err != nil {
		return err
	}
	if err := out.Columns(description.Fields); err != nil {
		return err
	}
	for _, row := range r.Rows {
		if err := out.Row(row); err != nil {
			return err
		}
	}
	return nil
}

// headerSize is that of a message's type and length.
const headerSize = 5

// Tape is an Output that passes everything on, and keeps a result of up to so many bytes.
type Tape struct {
	Output // embedded, to pass the rest of the interface on
	Result Result

	limit, size int
}

// NewTape returns an empty tape.
func NewTape(out Output, limit int) *Tape { return &Tape{Output: out, limit: limit} }

// Overflowed reports whether the result lacks rows.
func (t *Tape) Overflowed() bool { return t.size > t.limit }

// Size is about the memory that the rows take.
func (t *Tape) Size() int { return t.size }

// Columns implements Output.
func (t *Tape) Columns(fields []pgproto3.FieldDescription) error {
	message, err := (&pgproto3.RowDescription{Fields: fields}).Encode(nil)
	if err != nil {
		return err
	}
	t.Result = Result{Description: message[headerSize:]}
	t.size = 0
	return t.Output.Columns(fields)
}

// Row implements Output.
func (t *Tape) Row(values [][]byte) error {
	t.size += RowSize(values)
	if !t.Overflowed() {
		t.Result.Rows = append(t.Result.Rows, CloneRow(values))
	}
	return t.Output.Row(values)
}

// RowSize is about the memory that a row takes.
func RowSize(values [][]byte) int {
	const sliceSize = 24
	size := sliceSize
	for _, value := range values {
		size += sliceSize + len(value)
	}
	return size
}

// CloneRow returns a row that may be kept.
func CloneRow(values [][]byte) [][]byte {
	row := make([][]byte, len(values))
	for i, value := range values {
		row[i] = bytes.Clone(value)
	}
	return row
}
