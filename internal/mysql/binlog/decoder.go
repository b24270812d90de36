package binlog

import (
	"bytes"
	"encoding/binary"
	"errors"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"

	"instep/internal/mysql/syntax"
)

// Listener receives a log's events in order, unparsed, with compressed transactions unpacked.
type Listener interface {
	// Wants says whether a table's maps and rows are worth passing on.
	Wants(table syntax.Name) bool
	Event(Event) error
	// Reached says that every event before the position has been handled.
	Reached(Position)
}

// Event is an event of the log. It is valid only during the call that it is given to.
type Event struct {
	Type replication.EventType
	// Raw is all of it, and Body lacks the header and the checksum.
	Raw, Body []byte
	// End is the position after it, or after the compressed transaction that holds it.
	End Position
}

// Time is when the event's statement began, in seconds since 1970.
func (e Event) Time() uint32 { return binary.LittleEndian.Uint32(e.Raw) }

// ServerID is that of the server on which the event was first logged.
func (e Event) ServerID() uint32 { return binary.LittleEndian.Uint32(e.Raw[serverAt:]) }

// ThreadSpecific reports whether a statement used something that only its session has, such as a temporary table.
func (e Event) ThreadSpecific() bool {
	return uint16(e.Raw[flagsAt])&replication.LOG_EVENT_THREAD_SPECIFIC_F != 0
}

// The layout of an event's header.
const (
	typeAt     = 4
	serverAt   = 5
	sizeAt     = 9
	nextAt     = 13
	flagsAt    = 17
	headerSize = replication.EventHeaderSize
	// peekSize takes in a rows event's table id.
	peekSize = headerSize + 6
)

// decoder reads just enough of each event to know whether the listener needs it. During a rebuild
// most of the log is the shadow table's own rows, which are skipped unparsed.
type decoder struct {
	listener Listener
	at       Position
	checksum bool
	skipped  map[uint64]bool // by table id
	zstd     *zstd.Decoder
}

func (d *decoder) close() {
	if d.zstd != nil {
		d.zstd.Close()
	}
}

func (d *decoder) event(raw []byte) (err error) {
	if len(raw) < headerSize {
		return errors.New("an event is cut short")
	}
	kind := replication.EventType(raw[typeAt])
	next := binary.LittleEndian.Uint32(raw[nextAt:])
	switch kind {
	case replication.HEARTBEAT_LOG_EVENT_V2:
		return nil
	case replication.HEARTBEAT_EVENT: // tells how far the server has skipped
		if bytes.HasPrefix(raw[headerSize:], []byte(d.at.File)) {
			d.at.Offset = max(d.at.Offset, uint64(next))
		}
	case replication.ROTATE_EVENT:
		err = d.rotate(raw, next == 0)
	case replication.FORMAT_DESCRIPTION_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT: // sent from wherever the reading starts
		d.at.Offset = max(d.at.Offset, uint64(next))
		err = d.dispatch(raw)
	default:
		if next != 0 {
			// Headers hold 32 bits of the offset, and one large transaction can take a file past that.
			d.at.Offset += uint64(next - uint32(d.at.Offset))
		}
		if kind == replication.TRANSACTION_PAYLOAD_EVENT {
			err = d.unpack(d.body(raw))
		} else {
			err = d.dispatch(raw)
		}
	}
	if err != nil {
		return err
	}
	d.listener.Reached(d.at)
	return nil
}

func (d *decoder) body(raw []byte) []byte {
	if d.checksum {
		return raw[headerSize : len(raw)-replication.BinlogChecksumLength]
	}
	return raw[headerSize:]
}

// rotate moves to another file. The server makes up such an event before each file that it sends.
func (d *decoder) rotate(raw []byte, madeUp bool) error {
	var e replication.RotateEvent
	if err := e.Decode(d.body(raw)); err != nil {
		return err
	}
	if to := (Position{string(e.NextLogName), e.Position}); !madeUp || d.at.Before(to) {
		d.at = to
	}
	return nil
}

func (d *decoder) dispatch(raw []byte) error {
	kind := replication.EventType(raw[typeAt])
	switch {
	case kind == replication.FORMAT_DESCRIPTION_EVENT:
		d.checksum = replication.BinlogChecksum(raw[len(raw)-replication.BinlogChecksumLength-1]) == replication.BINLOG_CHECKSUM_ALG_CRC32
		clear(d.skipped)
	case kind == replication.TABLE_MAP_EVENT:
		id, name := tableMap(raw[headerSize:])
		if !d.listener.Wants(name) {
			d.skipped[id] = true
			return nil
		}
		delete(d.skipped, id)
	case d.unwanted(raw):
		return nil
	case !Known(kind) && binary.LittleEndian.Uint16(raw[flagsAt:])&replication.LOG_EVENT_IGNORABLE_F != 0:
		return nil
	case kind == replication.UNKNOWN_EVENT:
		return errors.New("an event has no type")
	}
	return d.listener.Event(Event{Type: kind, Raw: raw, Body: d.body(raw), End: d.at})
}

// unwanted reports, from its first peekSize bytes, whether an event is rows of no interest.
func (d *decoder) unwanted(raw []byte) bool {
	return len(d.skipped) > 0 && RowsKind(replication.EventType(raw[typeAt])) != NotRows && d.skipped[TableID(raw[headerSize:])]
}

// TableID reads, from the body of a table's map or of its rows, the number by which the rows refer to the map.
func TableID(body []byte) uint64 { return protocol.FixedLengthInt(body[:6]) }

func tableMap(body []byte) (uint64, syntax.Name) {
	schema := body[9 : 9+int(body[8])]
	rest := body[9+len(schema)+1:]
	return TableID(body), syntax.Name{Schema: string(schema), Name: string(rest[1 : 1+int(rest[0])])}
}
