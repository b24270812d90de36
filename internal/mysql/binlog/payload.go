package binlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/klauspost/compress/zstd"
)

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
	event := make([]byte, peekSize)
	for {
		_, err := io.ReadFull(stream, event[:headerSize])
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		size := max(int(binary.LittleEndian.Uint32(event[sizeAt:])), headerSize)
		start := min(size, peekSize)
		if _, err := io.ReadFull(stream, event[headerSize:start]); err != nil {
			return err
		}
		if d.unwanted(event[:peekSize]) {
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
		d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true))
		if err != nil {
			return nil, err
		}
	}
	return d.zstd, d.zstd.Reset(payload)
}
