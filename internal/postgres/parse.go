package postgres

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math"
	"strconv"
	"time"

	"instep/internal/schema"
)

var (
	errRange      = errors.New("which does not fit the type")
	errCalendar   = errors.New("which is infinite, or too far from the present")
	errDimensions = errors.New("which is not a one-dimensional array that starts at 1")
)

// Parser turns the text that Postgres prints under Printing into encoded values.
// The zero value is ready.
type Parser struct{ buffer []byte }

// Reset ends the validity of the values that Parse has returned.
func (p *Parser) Reset() {
	p.buffer = p.buffer[:0]
	if cap(p.buffer) > 1<<20 {
		p.buffer = nil
	}
}

// Parse encodes a value that is not NULL. The result may share the text's memory. An error
// continues the sentence "the column holds this value,".
func (p *Parser) Parse(t *schema.Type, text []byte) (_ schema.Value, err error) {
	if t.IsText() {
		return text, nil
	}
	if p.buffer == nil {
		p.buffer = make([]byte, 0, 1024)
	}
	start := len(p.buffer)
	if t.Array {
		p.buffer, err = appendArray(p.buffer, t.Element(), text)
	} else {
		p.buffer, err = appendScalar(p.buffer, t, text)
	}
	return p.buffer[start:], err
}

func appendScalar(to []byte, t *schema.Type, text []byte) ([]byte, error) {
	if len(text) == 0 && t.Width() > 0 {
		return to, errRange
	}
	switch t.Kind {
	case schema.Int:
		n, err := parseInt(text)
		if shift := 64 - t.Size; err != nil || n<<shift>>shift != n {
			return to, errRange
		}
		return appendNumber(to, uint64(n), t.Size/8), nil
	case schema.Timestamp, schema.Instant:
		micros, err := parseTimestamp(text)
		return appendNumber(to, uint64(micros), 8), err
	case schema.Decimal, schema.Number:
		return schema.AppendNumber(to, t, text)
	case schema.Bool:
		switch text[0] {
		case 't':
			return append(to, 1), nil
		case 'f':
			return append(to, 0), nil
		}
		return to, errRange
	case schema.Float:
		f, err := strconv.ParseFloat(string(text), t.Size)
		if t.Size == 32 {
			return appendNumber(to, uint64(math.Float32bits(float32(f))), 4), err
		}
		return appendNumber(to, math.Float64bits(f), 8), err
	case schema.Date:
		if len(text) != len(time.DateOnly) || text[4] != '-' {
			return to, errCalendar
		}
		return appendNumber(to, uint64(days(text)), 4), nil
	case schema.UUID:
		var digits [32]byte
		if len(text) != 36 {
			return to, errRange
		}
		copy(digits[0:], text[:8]) // the groups, without their hyphens
		copy(digits[8:], text[9:13])
		copy(digits[12:], text[14:18])
		copy(digits[16:], text[19:23])
		copy(digits[20:], text[24:])
		return hex.AppendDecode(to, digits[:])
	case schema.Bytes:
		digits, isHex := bytes.CutPrefix(text, []byte(`\x`))
		if !isHex {
			return to, errRange
		}
		return hex.AppendDecode(to, digits)
	case schema.Uint:
		n, err := strconv.ParseUint(string(text), 10, t.Size)
		return appendNumber(to, n, t.Size/8), err
	}
	return append(to, text...), nil
}

func appendNumber(to []byte, n uint64, width int) []byte {
	return binary.LittleEndian.AppendUint64(to, n)[:len(to)+width]
}

// parseInt is strconv.ParseInt without its cost for the numbers that cannot overflow.
func parseInt(text []byte) (int64, error) {
	if len(text) > 18 {
		return strconv.ParseInt(string(text), 10, 64)
	}
	var n int64
	digits := text
	negative := text[0] == '-'
	if negative {
		digits = text[1:]
		if len(digits) == 0 {
			return 0, errRange
		}
	}
	for _, c := range digits {
		if c-'0' > 9 {
			return 0, errRange
		}
		n = n*10 + int64(c-'0')
	}
	if negative {
		n = -n
	}
	return n, nil
}

func twoDigits(text []byte) int { return int(text[0]-'0')*10 + int(text[1]-'0') }

// days counts from 1970 to a date that is written as YYYY-MM-DD.
func days(date []byte) int64 {
	year := twoDigits(date)*100 + twoDigits(date[2:])
	return time.Date(year, time.Month(twoDigits(date[5:])), twoDigits(date[8:]), 0, 0, 0, 0, time.UTC).Unix() / (24 * 60 * 60)
}

func parseTimestamp(text []byte) (int64, error) {
	if len(text) < len(time.DateTime) || text[4] != '-' || text[len(text)-1] == 'C' {
		return 0, errCalendar
	}
	micros := (days(text)*24*60*60 + int64(twoDigits(text[11:])*60*60+twoDigits(text[14:])*60+twoDigits(text[17:]))) * 1e6
	rest := text[len(time.DateTime):]
	if len(rest) > 0 && rest[0] == '.' {
		rest = rest[1:]
		for unit := int64(1e5); len(rest) > 0 && rest[0]-'0' <= 9; unit, rest = unit/10, rest[1:] {
			micros += unit * int64(rest[0]-'0')
		}
	}
	if len(rest) > 0 && string(rest) != "+00" {
		return 0, errRange
	}
	return micros, nil
}

func appendArray(to []byte, t schema.Type, text []byte) ([]byte, error) {
	if len(text) < 2 || text[0] != '{' || text[1] == '{' || text[len(text)-1] != '}' {
		return to, errDimensions
	}
	var elementRoom, encodedRoom [96]byte
	element, encoded := elementRoom[:0], encodedRoom[:0]
	for rest := text[1 : len(text)-1]; len(rest) > 0; {
		element = element[:0]
		quoted := rest[0] == '"'
		if quoted {
			i := 1
			for ; i < len(rest) && rest[i] != '"'; i++ {
				if rest[i] == '\\' && i+1 < len(rest) {
					i++
				}
				element = append(element, rest[i])
			}
			rest = rest[min(i+2, len(rest)):]
		} else {
			var bare []byte
			bare, rest, _ = bytes.Cut(rest, []byte(","))
			element = append(element, bare...)
		}
		if !quoted && string(element) == "NULL" {
			to = schema.AppendElement(to, nil)
			continue
		}
		var err error
		encoded, err = appendScalar(encoded[:0], &t, element)
		if err != nil {
			return to, err
		}
		to = schema.AppendElement(to, encoded)
	}
	return to, nil
}
