package values

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"time"

	"instep/internal/schema"
)

// AppendText appends a value that is not NULL, as Parse reads it. A list is written as JSON.
func AppendText(to []byte, t schema.Type, v schema.Value) []byte {
	if t.Array {
		return AppendJSON(to, t, v)
	}
	switch t.Kind {
	case schema.Text, schema.Printed:
		return append(to, v...)
	case schema.Bool:
		return strconv.AppendBool(to, v[0] != 0)
	case schema.Int:
		return strconv.AppendInt(to, Integer(v, true), 10)
	case schema.Uint:
		return strconv.AppendUint(to, uint64(Integer(v, false)), 10)
	case schema.Float:
		return appendFloat(to, float(v), t.Size)
	case schema.Decimal:
		return schema.AppendDecimalText(to, v, t.Scale)
	case schema.Timestamp:
		to = time.UnixMicro(v.Int64()).UTC().AppendFormat(to, time.RFC3339Nano)
		return to[:len(to)-len("Z")]
	case schema.Instant:
		return time.UnixMicro(v.Int64()).UTC().AppendFormat(to, time.RFC3339Nano)
	case schema.Bytes:
		return base64.StdEncoding.AppendEncode(to, v)
	}
	return append(to, t.Format(v)...)
}

func float(v schema.Value) float64 {
	if len(v) == 4 {
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(v)))
	}
	return math.Float64frombits(binary.LittleEndian.Uint64(v))
}

func appendFloat(to []byte, f float64, bits int) []byte {
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return append(to, "Infinity"...)
	case math.IsInf(f, -1):
		return append(to, "-Infinity"...)
	case size >= 1e-6 && size < 1e21:
		return strconv.AppendFloat(to, f, 'f', -1, bits)
	}
	return strconv.AppendFloat(to, f, 'g', -1, bits)
}

// AppendJSON appends a value as JSON. A decimal is a string, since most parsers would round a number.
func AppendJSON(to []byte, t schema.Type, v schema.Value) []byte {
	switch {
	case v == nil:
		return append(to, "null"...)
	case t.Array:
		to = append(to, '[')
		for element := range schema.Elements(v) {
			to = append(AppendJSON(to, t.Element(), element), ',')
		}
		return append(bytes.TrimSuffix(to, []byte{','}), ']')
	case t.Kind == schema.Text, t.Kind == schema.Printed:
		return AppendString(to, v)
	case t.Kind == schema.Bool, t.Kind == schema.Int, t.Kind == schema.Uint,
		t.Kind == schema.Float && !math.IsNaN(float(v)) && !math.IsInf(float(v), 0):
		return AppendText(to, t, v)
	}
	return append(AppendText(append(to, '"'), t, v), '"')
}

// AppendString appends text as a JSON string.
func AppendString(to, text []byte) []byte {
	if !slices.ContainsFunc(text, func(b byte) bool { return b < ' ' || b > '~' || b == '"' || b == '\\' }) {
		return append(append(append(to, '"'), text...), '"')
	}
	buffer := bytes.NewBuffer(to)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(string(text)) // neither a string nor a buffer can fail
	return buffer.Bytes()[:buffer.Len()-len("\n")]
}
