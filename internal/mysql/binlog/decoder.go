package binlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"

	"instep/internal/mysql/syntax"
)

// Handler receives a log's events in order, with compressed transactions unpacked.
// What it is given is valid only during the call.
type Handler interface {
	// Wants says whether a table's rows are worth decoding.
	Wants(table syntax.Name) bool
	Rows(table syntax.Name, rows *replication.RowsEvent) error
	// Statement is DDL, transaction control, or a write logged as a statement.
	Statement(sql, schema string, connection int64) error
	// Prepared ends the rows of an XA transaction. Unless committed is set, a later XA COMMIT or
	// XA ROLLBACK statement decides its fate.
	Prepared(committed bool) error
	// Opaque is an event that may change any table.
	Opaque(what string) error
	// Reached says that every event before the position has been handled.
	Reached(Position)
}

// The layout of an event's header.
const (
	typeAt     = 4
	sizeAt     = 9
	nextAt     = 13
	headerSize = replication.EventHeaderSize
	// telltaleSize takes in a rows event's table id.
	telltaleSize = headerSize + 6
)

// decoder reads just enough of each event to know whether the handler needs it. Most of the log
// is the shadow table's own rows, which are skipped unparsed.
type decoder struct {
	handler  Handler
	parser   *replication.BinlogParser
	at       Position
	checksum bool
	wanted   map[uint64]syntax.Name // by table id
	zstd     *zstd.Decoder
}

func newDecoder(from Position, handler Handler) *decoder {
	parser := replication.NewBinlogParser()
	parser.SetTimestampStringLocation(time.UTC)
	parser.SetIgnoreJSONDecodeError(true)
	return &decoder{handler: handler, parser: parser, at: from, wanted: map[uint64]syntax.Name{}}
}

func (d *decoder) close() {
	if d.zstd != nil {
		d.zstd.Close()
	}
}

func (d *decoder) event(raw []byte) error {
	if len(raw) < headerSize {
		return errors.New("an event is cut short")
	}
	next := uint64(binary.LittleEndian.Uint32(raw[nextAt:]))
	switch replication.EventType(raw[typeAt]) {
	case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2:
		return nil
	case replication.ROTATE_EVENT:
		return d.rotate(raw, next == 0)
	case replication.TRANSACTION_PAYLOAD_EVENT:
		if err := d.unpack(d.body(raw)); err != nil {
			return err
		}
	default:
		if err := d.dispatch(raw); err != nil {
			return err
		}
	}
	if next != 0 {
		// Headers hold 32 bits of the offset, and one large transaction can take a file past that.
		d.at.Offset += uint64(uint32(next) - uint32(d.at.Offset))
	}
	d.handler.Reached(d.at)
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
	d.handler.Reached(d.at)
	return nil
}

func (d *decoder) dispatch(raw []byte) error {
	switch kind := replication.EventType(raw[typeAt]); kind {
	case replication.XA_PREPARE_LOG_EVENT:
		return d.handler.Prepared(raw[headerSize] != 0)
	case replication.EXECUTE_LOAD_QUERY_EVENT:
		return d.handler.Opaque("a LOAD DATA logged as a statement")
	case replication.INCIDENT_EVENT:
		return d.handler.Opaque("changes that the server failed to log")
	case replication.TABLE_MAP_EVENT:
		id, name := tableMap(raw[headerSize:])
		if !d.handler.Wants(name) {
			delete(d.wanted, id)
			return nil
		}
		d.wanted[id] = name
	case replication.QUERY_EVENT, replication.FORMAT_DESCRIPTION_EVENT:
	default:
		if isRows(raw) && !d.unwanted(raw) {
			return d.parse(raw)
		}
		return nil
	}
	return d.parse(bytes.Clone(raw)) // the parser keeps slices of table maps and format descriptions
}

func isRows(raw []byte) bool {
	return slices.Contains([]replication.EventType{
		replication.WRITE_ROWS_EVENTv1, replication.UPDATE_ROWS_EVENTv1, replication.DELETE_ROWS_EVENTv1,
		replication.WRITE_ROWS_EVENTv2, replication.UPDATE_ROWS_EVENTv2, replication.DELETE_ROWS_EVENTv2,
		replication.PARTIAL_UPDATE_ROWS_EVENT,
	}, replication.EventType(raw[typeAt]))
}

// unwanted reports, from its first telltaleSize bytes, whether an event is rows of no interest.
func (d *decoder) unwanted(raw []byte) bool {
	if !isRows(raw) {
		return false
	}
	_, wanted := d.wanted[tableID(raw[headerSize:])]
	return !wanted
}

func (d *decoder) parse(raw []byte) error {
	parsed, err := d.parser.Parse(raw)
	if e, ok := errors.AsType[*replication.EventError](err); ok {
		return fmt.Errorf("cannot decode a %s", e.Header.EventType) // its own text would show the row
	} else if err != nil {
		return err
	}
	switch e := parsed.Event.(type) {
	case *replication.FormatDescriptionEvent:
		d.checksum = e.ChecksumAlgorithm == replication.BINLOG_CHECKSUM_ALG_CRC32
		clear(d.wanted)
	case *replication.QueryEvent:
		return d.handler.Statement(string(e.Query), string(e.Schema), int64(e.SlaveProxyID))
	case *replication.RowsEvent:
		return d.handler.Rows(d.wanted[e.TableID], e)
	}
	return nil
}

func tableID(body []byte) uint64 { return protocol.FixedLengthInt(body[:6]) }

func tableMap(body []byte) (uint64, syntax.Name) {
	schema := body[9 : 9+int(body[8])]
	rest := body[9+len(schema)+1:]
	return tableID(body), syntax.Name{Schema: string(schema), Name: string(rest[1 : 1+int(rest[0])])}
}

// unpack handles the events of a compressed transaction one at a time, so that memory holds its
// compressed form and one event, never the whole.
func (d *decoder) unpack(body []byte) (err error) {
	stream, err := d.decompress(body)
	if err != nil {
		return err
	}
	trailer := 0
	if d.checksum {
		trailer = replication.BinlogChecksumLength // inner events lack the checksum that the parser strips
	}
	event := make([]byte, telltaleSize)
	for {
		if _, err := io.ReadFull(stream, event[:headerSize]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		size := max(int(binary.LittleEndian.Uint32(event[sizeAt:])), headerSize)
		start := min(size, telltaleSize)
		if _, err := io.ReadFull(stream, event[headerSize:start]); err != nil {
			return err
		}
		if d.unwanted(event[:telltaleSize]) {
			if _, err := io.CopyN(io.Discard, stream, int64(size-start)); err != nil {
				return err
			}
			continue
		}
		event = slices.Grow(event[:start], size+trailer-start)[:size+trailer]
		if _, err := io.ReadFull(stream, event[start:size]); err != nil {
			return err
		}
		binary.LittleEndian.PutUint32(event[sizeAt:], uint32(len(event)))
		if err := d.dispatch(event); err != nil {
			return err
		}
	}
}

// decompress reads the payload's header, a list of type, length and value, and opens what follows.
func (d *decoder) decompress(body []byte) (io.Reader, error) {
	compressed := true
	for body[0] != replication.OTW_PAYLOAD_HEADER_END_MARK {
		field, value := body[0], body[2:2+int(body[1])]
		if field == replication.OTW_PAYLOAD_COMPRESSION_TYPE_FIELD {
			compressed = value[0] == replication.ZSTD
		}
		body = body[2+len(value):]
	}
	payload := bytes.NewReader(body[1:])
	if !compressed {
		return payload, nil
	}
	if d.zstd == nil {
		var err error
		if d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true)); err != nil {
			return nil, err
		}
	}
	return d.zstd, d.zstd.Reset(payload)
}
