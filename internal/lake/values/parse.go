package values

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"instep/internal/schema"
)

// Parse reads a value from text. A list is written as JSON.
func Parse(t schema.Type, text string) (schema.Value, error) {
	if t.Array {
		return ParseJSON(t, json.RawMessage(text))
	}
	v, err := parse(t, text)
	if err != nil {
		return nil, misfit(t, schema.Type{Kind: schema.Text}.Show(schema.Value(text)), err)
	}
	return v, nil
}

func misfit(t schema.Type, shown string, why error) error {
	return fmt.Errorf("%s does not fit %s: %w", shown, TypeName(t), why)
}

var (
	errRange     = errors.New("it is out of range")
	errRounded   = errors.New("it would be rounded")
	errNotNumber = errors.New("it is not a number")
)

func fixed(n uint64, width int) schema.Value { return binary.LittleEndian.AppendUint64(nil, n)[:width] }

func parse(t schema.Type, text string) (schema.Value, error) {
	switch t.Kind {
	case schema.Bool:
		if i := slices.Index([]string{"false", "true", "0", "1"}, strings.ToLower(text)); i >= 0 {
			return schema.Value{byte(i % 2)}, nil
		}
		return nil, errors.New("it is not true or false")
	case schema.Int, schema.Uint, schema.Decimal:
		return parseExact(t, text)
	case schema.Float:
		f, err := strconv.ParseFloat(text, t.Size)
		switch {
		case errors.Is(err, strconv.ErrRange):
			return nil, errRange
		case err != nil:
			return nil, errNotNumber
		case !keepsDigits(text, f, t.Size):
			return nil, errRounded
		case t.Size == 32:
			return fixed(uint64(math.Float32bits(float32(f))), 4), nil
		}
		return fixed(math.Float64bits(f), 8), nil
	case schema.Date, schema.Timestamp, schema.Instant:
		return parseTime(t, text)
	case schema.UUID:
		id, err := uuid.Parse(text)
		return id[:], err
	case schema.Bytes:
		v, err := base64.StdEncoding.AppendDecode([]byte{}, []byte(text))
		if err != nil {
			return nil, errors.New("it is not base64")
		}
		return v, nil
	}
	switch {
	case !utf8.ValidString(text):
		return nil, errors.New("it is not UTF-8")
	case t.Size > 0 && utf8.RuneCountInString(text) > t.Size:
		return nil, errors.New("it is too long")
	}
	return append(schema.Value{}, text...), nil
}

// significant returns a number's digits, without the zeros at either end.
func significant(number string) string {
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		number = number[:i]
	}
	return strings.Trim(strings.Replace(strings.TrimLeft(number, "+-"), ".", "", 1), "0")
}

// keepsDigits reports whether a float can be printed as the text that it was read from. So 0.1 is a
// real, and 16777217 is not.
func keepsDigits(text string, f float64, bits int) bool {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return true
	}
	digits := significant(text)
	return digits == significant(strconv.FormatFloat(f, 'e', -1, bits)) || digits == significant(strconv.FormatFloat(f, 'e', len(digits)-1, 64))
}

// parseExact reads a number in any notation, if the type holds it exactly.
func parseExact(t schema.Type, text string) (schema.Value, error) {
	if t.Kind == schema.Int {
		if n, err := strconv.ParseInt(text, 10, t.Size); err == nil {
			return fixed(uint64(n), t.Width()), nil
		}
	}
	mantissa, power, hasPower := strings.Cut(strings.ToLower(text), "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	unsigned := strings.TrimLeft(whole, "+-")
	digits := unsigned + fraction
	exponent, err := strconv.ParseInt(power, 10, 32)
	if hasPower && err != nil || len(whole)-len(unsigned) > 1 || digits == "" || strings.Trim(digits, "0123456789") != "" {
		return nil, errNotNumber
	}
	kept := strings.TrimRight(digits, "0")
	zeros := int(exponent) + t.Scale - len(fraction) + len(digits) - len(kept)
	most := t.Size
	if t.Kind != schema.Decimal {
		most = 20
	}
	kept = strings.TrimLeft(kept, "0")
	switch {
	case kept == "":
		return make(schema.Value, t.Width()), nil
	case zeros < 0:
		return nil, errors.New("it has too many digits after the point")
	case len(kept)+zeros > most:
		return nil, errRange
	}
	n, _ := new(big.Int).SetString(kept+strings.Repeat("0", zeros), 10)
	negative := strings.HasPrefix(whole, "-")
	if negative {
		n.Sub(n, big.NewInt(1)) // with every bit turned, that is its two's complement
	}
	if t.Kind == schema.Int && n.BitLen() >= t.Size || t.Kind == schema.Uint && (negative || n.BitLen() > t.Size) {
		return nil, errRange
	}
	v := n.FillBytes(make([]byte, t.Width()))
	slices.Reverse(v)
	for i := 0; negative && i < len(v); i++ {
		v[i] = ^v[i]
	}
	return v, nil
}

// ParseTime reads an ISO 8601 date or time, and reports whether it has a time zone.
func ParseTime(text string, zone *time.Location) (_ time.Time, zoned bool, err error) {
	if len(text) > len(time.DateOnly) && text[len(time.DateOnly)] == ' ' {
		text = strings.Replace(text, " ", "T", 1)
	}
	const local = "2006-01-02T15:04:05"
	layouts := []string{time.RFC3339, local, time.DateOnly, local + "Z07", local + "Z0700", "2006-01-02T15:04", "2006-01-02T15:04Z07:00"}
	for _, layout := range layouts {
		if at, err := time.ParseInLocation(layout, text, zone); err == nil {
			return at, strings.Contains(layout, "Z"), nil
		}
	}
	return time.Time{}, false, errors.New("it is not a date or a time such as 2025-01-31T12:00:00Z")
}

func parseTime(t schema.Type, text string) (schema.Value, error) {
	const day = 24 * 60 * 60
	at, zoned, err := ParseTime(text, time.UTC)
	switch {
	case err != nil:
		return nil, err
	case !zoned && t.Kind == schema.Instant:
		return nil, errors.New("it has no time zone")
	case zoned && t.Kind != schema.Instant:
		return nil, errors.New("it has a time zone")
	case t.Kind == schema.Date && (at.Unix()%day != 0 || at.Nanosecond() != 0):
		return nil, errors.New("it has a time of day")
	case t.Kind == schema.Date:
		return fixed(uint64(at.Unix()/day), 4), nil
	case at.Nanosecond()%int(math.Pow10(9-t.Size)) != 0:
		return nil, errors.New("it has too many digits after the second")
	}
	return fixed(uint64(at.UnixMicro()), 8), nil
}

// Unquote reads a valid JSON string.
func Unquote(raw []byte) (string, error) {
	if !slices.Contains(raw, '\\') {
		return string(raw[1 : len(raw)-1]), nil
	}
	var text string
	err := json.Unmarshal(raw, &text)
	// The decoder puts U+FFFD in the place of such an escape.
	if n := strings.Count(text, "\ufffd"); n > 0 && n > bytes.Count(raw, []byte("\ufffd"))+bytes.Count(bytes.ToLower(raw), []byte(`\ufffd`)) {
		return "", errors.New("it has half of a surrogate pair")
	}
	return text, err
}

// ParseJSON reads one valid JSON value. A number may be in quotes, but text must be.
func ParseJSON(t schema.Type, raw json.RawMessage) (schema.Value, error) {
	wrong := func(why string) (schema.Value, error) {
		return nil, misfit(t, schema.Type{}.Show(schema.Value(raw)), errors.New(why))
	}
	if string(raw) == "null" {
		return nil, nil
	}
	if t.Array {
		var elements []json.RawMessage
		if json.Unmarshal(raw, &elements) != nil {
			return wrong("it is not a JSON array")
		}
		list := schema.Value{}
		for i, element := range elements {
			v, err := ParseJSON(t.Element(), element)
			if err != nil {
				return nil, fmt.Errorf("element %d: %w", i+1, err)
			}
			list = schema.AppendElement(list, v)
		}
		return list, nil
	}
	text := string(raw)
	switch numeric := t.Kind == schema.Int || t.Kind == schema.Uint || t.Kind == schema.Float || t.Kind == schema.Decimal; {
	case t.Kind == schema.Bool && text != "true" && text != "false":
		return wrong("it is not true or false")
	case raw[0] == '"':
		var err error
		text, err = Unquote(raw)
		if err != nil {
			return wrong(err.Error())
		}
	case !numeric && t.Kind != schema.Bool:
		return wrong("it is not a JSON string")
	}
	return Parse(t, text)
}

// Convert returns a value in another type, if that can be done exactly. It goes by the value's text,
// except that text and binary share their bytes.
func Convert(from, to schema.Type, v schema.Value) (schema.Value, error) {
	switch {
	case v == nil || from == to:
		return v, nil
	case from.Array && to.Array:
		list := schema.Value{}
		for element := range schema.Elements(v) {
			converted, err := Convert(from.Element(), to.Element(), element)
			if err != nil {
				return nil, err
			}
			list = schema.AppendElement(list, converted)
		}
		return list, nil
	case from.Array || to.Array:
	case from.Kind == schema.Text && to.Kind == schema.Bytes, from.Kind == schema.Bytes && to.Kind == schema.UUID && len(v) == 16:
		return v, nil
	case from.Kind == schema.Bytes && to.Kind == schema.Text:
		return Parse(to, string(v))
	case from.Kind == schema.Bytes || to.Kind == schema.Bytes:
		return nil, misfit(to, from.Show(v), errors.New("only text converts to and from binary"))
	case from.Kind == schema.Float && to.Kind == schema.Float && to.Size == 64:
		return fixed(math.Float64bits(float(v)), 8), nil
	case from.Kind == schema.Float && to.Kind == schema.Float && float64(float32(float(v))) != float(v) && !math.IsNaN(float(v)):
		return nil, misfit(to, from.Show(v), errRounded)
	case from.Kind == schema.Float && to.Kind == schema.Float:
		return fixed(uint64(math.Float32bits(float32(float(v)))), 4), nil
	case from.Kind == schema.Bool && to.Kind != schema.Text:
		return Parse(to, strconv.Itoa(int(v[0])))
	}
	return Parse(to, string(AppendText(nil, from, v)))
}
