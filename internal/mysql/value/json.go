package value

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"instep/internal/schema"
)

// The types of MySQL's binary JSON.
const (
	smallObject = iota
	largeObject
	smallArray
	largeArray
	jsonLiteral
	jsonInt16
	jsonUint16
	jsonInt32
	jsonUint32
	jsonInt64
	jsonUint64
	jsonDouble
	jsonString
	jsonOpaque = 15
)

// printedJSON escapes the line breaks that the server prints in a long binary value, which JSON does not allow.
func printedJSON(text []byte) []byte {
	if bytes.IndexByte(text, '\n') < 0 {
		return text
	}
	return bytes.ReplaceAll(text, []byte("\n"), []byte(`\n`))
}

// appendJSON prints a stored document exactly as printedJSON has it from the server, since a load reads that text.
func appendJSON(to, stored []byte) (_ []byte, err error) {
	if len(stored) == 0 { // what old rows have in a new NOT NULL column
		return append(to, "null"...), nil
	}
	defer func() {
		if recover() != nil { // an offset points outside it
			err = errors.New("a damaged JSON document")
		}
	}()
	// No sound document prints that long, but one whose values overlap can.
	return appendJSONValue(to, stored[0], slices.Clip(stored[1:]), len(to)+16*len(stored)+100), nil
}

func appendJSONValue(to []byte, kind byte, data []byte, limit int) []byte {
	switch kind {
	case smallObject, largeObject, smallArray, largeArray:
		return appendJSONContainer(to, data, kind < smallArray, 2<<(kind&1), limit)
	case jsonLiteral:
		return append(to, [...]string{"null", "true", "false"}[data[0]]...)
	case jsonInt16, jsonInt32, jsonInt64:
		return strconv.AppendInt(to, schema.Value(data[:2<<((kind-jsonInt16)/2)]).Int64(), 10)
	case jsonUint16, jsonUint32, jsonUint64:
		return strconv.AppendUint(to, littleEndian(data[:2<<((kind-jsonUint16)/2)]), 10)
	case jsonDouble:
		return appendJSONDouble(to, math.Float64frombits(binary.LittleEndian.Uint64(data)))
	case jsonString:
		return appendJSONString(to, counted(data))
	case jsonOpaque:
		return appendJSONOpaque(to, data[0], counted(data[1:]))
	}
	panic("unknown type")
}

func counted(data []byte) []byte {
	length, n := binary.Uvarint(data)
	return data[n:][:length]
}

// appendJSONContainer prints an object or an array whose counts and offsets have so many bytes.
func appendJSONContainer(to, data []byte, object bool, width, limit int) []byte {
	at := func(offset int) int { return int(littleEndian(data[offset : offset+width])) }
	count := at(0)
	keys := 2 * width
	values := 2 * width
	brackets := "[]"
	if object {
		values = keys + count*(width+2)
		brackets = "{}"
	}
	to = append(to, brackets[0])
	for i := range count {
		if i > 0 {
			to = append(to, ", "...)
		}
		if key := keys + i*(width+2); object {
			to = append(appendJSONString(to, data[at(key):][:binary.LittleEndian.Uint16(data[key+width:])]), ": "...)
		}
		entry := values + i*(1+width)
		if kind := data[entry]; kind >= jsonLiteral && kind <= jsonUint16 || width == 4 && (kind == jsonInt32 || kind == jsonUint32) {
			to = appendJSONValue(to, kind, data[entry+1:], limit)
		} else if offset := at(entry + 1); offset > entry {
			to = appendJSONValue(to, kind, data[offset:], limit)
		} else {
			panic("a value contains itself")
		}
		if len(to) > limit {
			panic("values overlap")
		}
	}
	return append(to, brackets[1])
}

func appendJSONString(to, text []byte) []byte {
	to = append(to, '"')
	for _, c := range text {
		if c >= ' ' && c != '"' && c != '\\' {
			to = append(to, c)
		} else if at := bytes.IndexByte([]byte("\"\\\b\f\n\r\t"), c); at >= 0 {
			to = append(to, '\\', `"\bfnrt`[at])
		} else {
			to = fmt.Appendf(to, `\u%04x`, c)
		}
	}
	return append(to, '"')
}

func appendJSONDouble(to []byte, f float64) []byte {
	const mostPlaces = 15
	mantissa, power, _ := bytes.Cut(strconv.AppendFloat(make([]byte, 0, 32), f, 'e', -1, 64), []byte("e"))
	exponent, _ := strconv.Atoi(string(power)) // just printed
	_, fraction, _ := bytes.Cut(mantissa, []byte("."))
	if exponent < -mostPlaces || exponent >= mostPlaces && len(fraction) <= exponent {
		return strconv.AppendInt(append(append(to, mantissa...), 'e'), int64(exponent), 10)
	}
	to = strconv.AppendFloat(to, f, 'f', -1, 64)
	if len(fraction) <= exponent {
		to = append(to, ".0"...)
	}
	return to
}

// appendJSONOpaque prints a value of one of the server's own types.
func appendJSONOpaque(to []byte, code byte, data []byte) []byte {
	switch code {
	case protocol.MYSQL_TYPE_NEWDECIMAL:
		t := schema.Type{Kind: schema.Decimal, Size: int(data[0]), Scale: int(data[1])}
		return append(to, t.Format(appendStoredDecimal(nil, data[2:], t.Size, t.Scale, t.Width()))...)
	case protocol.MYSQL_TYPE_VAR_STRING:
		return appendJSONString(to, data)
	}
	to = append(to, '"')
	switch code {
	case protocol.MYSQL_TYPE_DATE:
		to = unpack(schema.Value(data).Int64(), true).appendDate(to)
	case protocol.MYSQL_TYPE_TIME:
		to = unpack(schema.Value(data).Int64(), false).appendTime(to, 6)
	case protocol.MYSQL_TYPE_DATETIME, protocol.MYSQL_TYPE_TIMESTAMP:
		to = unpack(schema.Value(data).Int64(), true).appendBoth(to, 6)
	default:
		const bytesPerLine = 57
		to = fmt.Appendf(to, "base64:type%d:", code)
		for i, line := range slices.Collect(slices.Chunk(data, bytesPerLine)) {
			if i > 0 {
				to = append(to, `\n`...)
			}
			to = base64.StdEncoding.AppendEncode(to, line)
		}
	}
	return append(to, '"')
}
