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
