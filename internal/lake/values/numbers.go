package values

import (
	"encoding/binary"

	"instep/internal/schema"
)

// Integer reads a number of at most 8 bytes.
func Integer(v schema.Value, signed bool) int64 {
	var n uint64
	switch len(v) {
	case 8:
		return int64(binary.LittleEndian.Uint64(v))
	case 4:
		n = uint64(binary.LittleEndian.Uint32(v))
	default:
		for i, b := range v {
			n |= uint64(b) << (8 * i)
		}
	}
	if unused := 64 - 8*len(v); signed {
		return int64(n<<unused) >> unused
	}
	return int64(n)
}

// AppendResized appends a number in another width, which it must fit.
func AppendResized(to, number []byte, width int, signed bool) []byte {
	if len(number) >= width {
		return append(to, number[:width]...)
	}
	var sign byte
	if signed && len(number) > 0 && number[len(number)-1] >= 0x80 {
		sign = 0xff
	}
	to = append(to, number...)
	for range width - len(number) {
		to = append(to, sign)
	}
	return to
}

// Rescaler converts among the kinds Decimal and Number without allocating. Its results last until Reset.
type Rescaler struct{ values, element, text []byte }

// Reset frees the results for reuse.
func (r *Rescaler) Reset() { r.values = r.values[:0] }

func isDecimal(t *schema.Type) bool { return t.Kind == schema.Decimal || t.Kind == schema.Number }

// Rescale converts a value or an array. It returns nil if that does not fit, or the types are of other kinds.
func (r *Rescaler) Rescale(from, to *schema.Type, v schema.Value) schema.Value {
	if !isDecimal(from) || !isDecimal(to) || from.Array != to.Array {
		return nil
	}
	if len(v) == 0 || *from == *to {
		return v
	}
	start := len(r.values)
	var err error
	if !from.Array {
		r.values, err = r.appendScalar(r.values, from, to, v)
	}
	for rest := v; from.Array && len(rest) > 0 && err == nil; {
		var element schema.Value
		element, rest = schema.CutElement(rest)
		if element != nil {
			r.element, err = r.appendScalar(r.element[:0], from, to, element)
			element = r.element
		}
		r.values = schema.AppendElement(r.values, element)
	}
	if err != nil {
		return nil
	}
	return r.values[start:]
}

func (r *Rescaler) appendScalar(into []byte, from, to *schema.Type, v schema.Value) ([]byte, error) {
	if from.Kind == schema.Decimal {
		r.text = schema.AppendDecimalText(r.text[:0], v, from.Scale)
		v = r.text
	}
	return schema.AppendNumber(into, to, v)
}
