// Package value turns MySQL's values, as its log stores them and as it prints them, into the one
// encoding of package schema, and back into SQL.
package value

import (
	"encoding/binary"
	"errors"
	"fmt"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"instep/internal/mysql/shape"
)

// Field is how a column is stored in the log's rows.
type Field struct {
	code byte
	// size and scale are as the table's map gives them: for a string, the most bytes.
	size, scale int
	// A value has so many bytes, or else begins with a length of so many.
	width, prefix int
}

var fixedWidths = map[byte]int{
	protocol.MYSQL_TYPE_TINY: 1, protocol.MYSQL_TYPE_SHORT: 2, protocol.MYSQL_TYPE_INT24: 3,
	protocol.MYSQL_TYPE_LONG: 4, protocol.MYSQL_TYPE_LONGLONG: 8,
	protocol.MYSQL_TYPE_FLOAT: 4, protocol.MYSQL_TYPE_DOUBLE: 8, protocol.MYSQL_TYPE_YEAR: 1, protocol.MYSQL_TYPE_DATE: 3,
	protocol.MYSQL_TYPE_TIME2: 3, protocol.MYSQL_TYPE_TIMESTAMP2: 4, protocol.MYSQL_TYPE_DATETIME2: 5,
}

// NewField interprets a column's type and metadata in a table's map.
func NewField(code byte, meta uint16) (Field, error) {
	f := Field{code: code, width: fixedWidths[code]}
	high := int(meta >> 8)
	low := int(meta & 0xff)
	switch code {
	case protocol.MYSQL_TYPE_TIME2, protocol.MYSQL_TYPE_TIMESTAMP2, protocol.MYSQL_TYPE_DATETIME2:
		f.scale = low
		f.width += (low + 1) / 2
	case protocol.MYSQL_TYPE_NEWDECIMAL:
		f.size = high
		f.scale = low
		f.width = decimalBytes(high-low) + decimalBytes(low)
	case protocol.MYSQL_TYPE_BIT:
		f.size = 8*high + low
		f.width = (f.size + 7) / 8
	case protocol.MYSQL_TYPE_BLOB, protocol.MYSQL_TYPE_JSON, protocol.MYSQL_TYPE_GEOMETRY, protocol.MYSQL_TYPE_VECTOR:
		f.prefix = low
	case protocol.MYSQL_TYPE_VARCHAR, protocol.MYSQL_TYPE_STRING:
		f.size = int(meta)
		if code == protocol.MYSQL_TYPE_STRING {
			const borrowed = 0x30 // the bits of the real type that hold the top of the length, inverted
			f.code = byte(high | borrowed)
			f.size = (^high&borrowed)<<4 | low
		}
		if f.code == protocol.MYSQL_TYPE_ENUM || f.code == protocol.MYSQL_TYPE_SET {
			f.width = low
		} else {
			f.prefix = 1 + min(f.size>>8, 1)
		}
	default:
		if f.width == 0 {
			return f, fmt.Errorf("the log has a column in format %d, which instep cannot read; rebuild the table with ALTER TABLE ... FORCE", code)
		}
	}
	return f, nil
}

// Holds reports whether the field is how a column of the type is stored, but for a string's length.
func (f Field) Holds(t shape.Type) bool {
	switch t.Family() {
	case shape.Integer:
		return f.code <= protocol.MYSQL_TYPE_INT24 && f.code != protocol.MYSQL_TYPE_FLOAT && f.code != protocol.MYSQL_TYPE_DOUBLE && 8*f.width == t.Bits()
	case shape.Decimal:
		return f.code == protocol.MYSQL_TYPE_NEWDECIMAL && f.size == t.Size && f.scale == t.Scale
	case shape.Bit:
		return f.code == protocol.MYSQL_TYPE_BIT && f.size == t.Size
	case shape.Text, shape.Bytes:
		if t.LengthBytes() > 0 {
			return f.code == protocol.MYSQL_TYPE_BLOB && f.prefix == t.LengthBytes()
		}
	case shape.Opaque:
		return f.code == protocol.MYSQL_TYPE_GEOMETRY || f.code == protocol.MYSQL_TYPE_VECTOR
	case shape.Date, shape.Time:
		return f.code == codes[t.Base] && f.scale == t.Scale
	default:
	}
	return f.code == codes[t.Base]
}

// Is is Holds, with the length.
func (f Field) Is(t shape.Type) bool {
	family := t.Family()
	return f.Holds(t) && (family != shape.Text && family != shape.Bytes || t.LengthBytes() > 0 || f.size == t.MaxBytes())
}

var codes = map[string]byte{
	"float": protocol.MYSQL_TYPE_FLOAT, "double": protocol.MYSQL_TYPE_DOUBLE, "year": protocol.MYSQL_TYPE_YEAR, "date": protocol.MYSQL_TYPE_DATE,
	"time": protocol.MYSQL_TYPE_TIME2, "datetime": protocol.MYSQL_TYPE_DATETIME2, "timestamp": protocol.MYSQL_TYPE_TIMESTAMP2,
	"char": protocol.MYSQL_TYPE_STRING, "binary": protocol.MYSQL_TYPE_STRING,
	"varchar": protocol.MYSQL_TYPE_VARCHAR, "varbinary": protocol.MYSQL_TYPE_VARCHAR,
	"enum": protocol.MYSQL_TYPE_ENUM, "set": protocol.MYSQL_TYPE_SET, "json": protocol.MYSQL_TYPE_JSON,
	"uuid": protocol.MYSQL_TYPE_STRING, "inet4": protocol.MYSQL_TYPE_STRING, "inet6": protocol.MYSQL_TYPE_STRING,
}

var errShort = errors.New("a row in the log is cut short")

// Split takes one row off the front of some images. It puts the stored bytes of each column into
// row, or nil for NULL, and returns the rest.
func Split(fields []Field, images []byte, row [][]byte) ([]byte, error) {
	at := (len(fields) + 7) / 8
	if at > len(images) {
		return nil, errShort
	}
	for i := range fields {
		if images[i>>3]>>(i&7)&1 != 0 {
			row[i] = nil
			continue
		}
		width := fields[i].width
		if prefix := fields[i].prefix; prefix > 0 {
			at += prefix
			if at > len(images) {
				return nil, errShort
			}
			width = int(littleEndian(images[at-prefix : at]))
		}
		at += width
		if at > len(images) {
			return nil, errShort
		}
		row[i] = images[at-width : at : at]
	}
	return images[at:], nil
}

func littleEndian(data []byte) (n uint64) {
	for i, b := range data {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func bigEndian(data []byte) (n uint64) {
	for _, b := range data {
		n = n<<8 | uint64(b)
	}
	return n
}

// appendInt appends the low bytes of a number.
func appendInt(to []byte, n uint64, width int) []byte {
	return binary.LittleEndian.AppendUint64(to, n)[:len(to)+width]
}
