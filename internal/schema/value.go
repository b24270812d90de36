package schema

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"math"
	"math/big"
	"slices"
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

// Elements yields the elements of an encoded array.
func Elements(array Value) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for len(array) > 0 {
			length, n := binary.Uvarint(array)
			var element Value
			if array = array[n:]; length > 0 {
				element, array = array[:length-1], array[length-1:]
			}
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

func (v Value) number(signed bool) *big.Int {
	reversed := slices.Clone(v)
	slices.Reverse(reversed)
	n := new(big.Int).SetBytes(reversed)
	if signed && reversed[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(v))))
	}
	return n
}

// Format writes a value exactly, as standard SQL input for its type, without quotes.
func (t Type) Format(v Value) string {
	switch {
	case v == nil:
		return "NULL"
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
		return v.number(false).String()
	case Float:
		if t.Size == 32 {
			return strconv.FormatFloat(float64(math.Float32frombits(binary.LittleEndian.Uint32(v))), 'g', -1, 32)
		}
		return strconv.FormatFloat(math.Float64frombits(binary.LittleEndian.Uint64(v)), 'g', -1, 64)
	case Decimal:
		unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(t.Scale)), nil)
		return new(big.Rat).SetFrac(v.number(true), unit).FloatString(t.Scale)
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
