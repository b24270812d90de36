package binlog

import (
	"encoding/binary"
	"math/bits"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
)

// Kind is what an event does to its rows.
type Kind uint8

// The kinds.
const (
	NotRows Kind = iota
	Inserts
	Updates
	Deletes
)

// RowsKind tells what events of a type do.
func RowsKind(t replication.EventType) Kind {
	switch t {
	case replication.WRITE_ROWS_EVENTv1, replication.WRITE_ROWS_EVENTv2, replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1:
		return Inserts
	case replication.UPDATE_ROWS_EVENTv1, replication.UPDATE_ROWS_EVENTv2, replication.MARIADB_UPDATE_ROWS_COMPRESSED_EVENT_V1,
		replication.PARTIAL_UPDATE_ROWS_EVENT:
		return Updates
	case replication.DELETE_ROWS_EVENTv1, replication.DELETE_ROWS_EVENTv2, replication.MARIADB_DELETE_ROWS_COMPRESSED_EVENT_V1:
		return Deletes
	default:
		return NotRows
	}
}

// Rows is a rows event without its head.
type Rows struct {
	Kind Kind
	// Images are the rows end to end; for an update, the old one and then the new.
	Images []byte
	// Whole says that each image has every value in full.
	Whole bool
	// Unchecked says that foreign_key_checks was off, so that nothing cascaded.
	Unchecked bool
}

// ParseRows takes the head off the body of a rows event.
func ParseRows(t replication.EventType, body []byte) (r Rows, err error) {
	const flagsAt, noForeignKeyChecks = 6, 2
	r = Rows{Kind: RowsKind(t), Unchecked: body[flagsAt]&noForeignKeyChecks != 0, Whole: t != replication.PARTIAL_UPDATE_ROWS_EVENT}
	compressed := t >= replication.MARIADB_WRITE_ROWS_COMPRESSED_EVENT_V1
	body = body[flagsAt+2:]
	if t >= replication.WRITE_ROWS_EVENTv2 && !compressed {
		body = body[binary.LittleEndian.Uint16(body):]
	}
	columns, _, n := protocol.LengthEncodedInt(body)
	bitmaps := int(columns+7) / 8
	if r.Kind == Updates {
		bitmaps *= 2
	}
	for i, present := range body[n : n+bitmaps] {
		left := int(columns) - 8*(i%(int(columns+7)/8))
		r.Whole = r.Whole && bits.TrailingZeros8(^present) >= min(left, 8)
	}
	r.Images = body[n+bitmaps:]
	if compressed {
		r.Images, err = protocol.DecompressMariadbData(r.Images)
	}
	return r, err
}
