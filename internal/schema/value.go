package schema

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"math"
	"strconv"
	"strings"
	"time"
)

// Value is an encoded value, or nil for NULL. An empty value is not nil.
type Value []byte

// AppendElement adds an element to an encoded array: its length plus one as a varint, or 0 for
// NULL, and then its bytes.
func AppendElement(array []byte, element Value) []byte {
	if element == nil {
		return append(array, 0)
	}
	return append(binary.AppendUvarint(array, uint64(len(element))+1), element...)
}

// AppendKey appends bytes that are the same for two rows exactly if their values in these places are.
func AppendKey(to []byte, row []Value, places []int) []byte {
	for _, i := range places {
		to = AppendElement(to, row[i])
	}
	return to
}

// CutElement returns the first element of an encoded array that is not empty, and the others.
func CutElement(array Value) (element, rest Value) {
	length, n := binary.Uvarint(array)
	rest = array[n:]
	if length == 0 {
		return nil, rest
	}
	return rest[:length-1], rest[length-1:]
}

// Elements yields the elements of an encoded array.
func Elements(array Value) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for len(array) > 0 {
			var element Value
			element, array = CutElement(array)
			if !yield(element) {
				return
			}
		}
	}
}

// Int64 reads a signed number of 1, 2, 4 or 8 bytes.
func (v Value) Int64() int64 {
	switch len(v) {
	case 1:
		return int64(int8(v[0]))
	case 2:
		return int64(int16(binary.LittleEndian.Uint16(v)))
	case 4:
		return int64(int32(binary.LittleEndian.Uint32(v)))
	}
	return int64(binary.LittleEndian.Uint64(v))
}

// Format writes a value exactly, as standard SQL input for its type, without quotes.
func (t Type) Format(v Value) string {
	switch {
	case v == nil:
		return "NULL"
	case t.Verbatim:
		return string(v)
	case t.Array:
		var elements []string
		for element := range Elements(v) {
			text := t.Element().Format(element)
			if element != nil {
				text = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
			}
			elements = append(elements, text)
		}
		return "{" + strings.Join(elements, ",") + "}"
	}
	switch t.Kind {
	case Bool:
		return strconv.FormatBool(v[0] != 0)
	case Int:
		return strconv.FormatInt(v.Int64(), 10)
	case Uint:
		var word [8]byte
		copy(word[:], v)
		return strconv.FormatUint(binary.LittleEndian.Uint64(word[:]), 10)
	case Float:
		if t.Size == 32 {
			return strconv.FormatFloat(float64(math.Float32frombits(binary.LittleEndian.Uint32(v))), 'g', -1, 32)
		}
		return strconv.FormatFloat(math.Float64frombits(binary.LittleEndian.Uint64(v)), 'g', -1, 64)
	case Decimal:
		return string(AppendDecimalText(nil, v, t.Scale))
	case Date:
		return time.Unix(v.Int64()*24*60*60, 0).UTC().Format(time.DateOnly)
	case Timestamp:
		return time.UnixMicro(v.Int64()).UTC().Format("2006-01-02 15:04:05.999999")
	case Instant:
		return time.UnixMicro(v.Int64()).UTC().Format("2006-01-02 15:04:05.999999-07")
	case UUID:
		return fmt.Sprintf("%x-%x-%x-%x-%x", []byte(v[:4]), []byte(v[4:6]), []byte(v[6:8]), []byte(v[8:10]), []byte(v[10:]))
	case Bytes:
		return `\x` + hex.EncodeToString(v)
	}
	return string(v)
}

// Show writes a value for a person: text in quotes, and anything long cut short.
func (t Type) Show(v Value) string {
	const most = 80
	text := t.Format(v)
	if v != nil && !t.Array && (t.Kind == Text || t.Kind == Printed) {
		text = strconv.Quote(text[:min(len(text), 4*most)])
	}
	if len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "..."
	}
	return text
}
