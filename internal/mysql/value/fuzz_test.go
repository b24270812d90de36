package value

import (
	"math/big"
	"testing"

	"instep/internal/schema"
)

// FuzzJSON reads damaged documents. It must neither run out of stack nor print without bound.
func FuzzJSON(f *testing.F) {
	f.Add([]byte("\x00\x01\x00\x0c\x00\x0b\x00\x01\x00\x05\x07\x00a"))                             // {"a": 7}
	f.Add([]byte("\x02\x02\x00\x13\x00\x0c\x0a\x00\x02\x0c\x00\x01a\x01\x00\x07\x00\x04\x01\x00")) // ["a", [true]]
	f.Add([]byte("\x02\x01\x00\x07\x00\x02\x00\x00"))                                              // an array that is its own element
	f.Add([]byte("\x00\x01\x00\x0c\x00\x0b\x00\x01\x8c\x05\x08\x00s"))                             // a key that ends outside it
	f.Fuzz(func(t *testing.T, stored []byte) {
		if text, _ := appendJSON(nil, stored); len(text) > 1000+100*len(stored) {
			t.Fatalf("%d bytes print as %d", len(stored), len(text))
		}
	})
}

// FuzzDecimal has math/big as its oracle.
func FuzzDecimal(f *testing.F) {
	f.Add("-12345678901234567890.5", uint8(4))
	f.Add("0.000000001", uint8(9))
	f.Fuzz(func(t *testing.T, text string, scale uint8) {
		decimal := schema.Type{Kind: schema.Decimal, Size: schema.MaxDecimalDigits, Scale: int(scale % 31)}
		v, ok := appendDecimal(nil, []byte(text), decimal.Scale, decimal.Width())
		if !ok || len(text) > decimal.Size-decimal.Scale {
			return
		}
		if want, ok := new(big.Rat).SetString(text); !ok || want.FloatString(decimal.Scale) != decimal.Format(v) {
			t.Fatalf("%q reads as %s", text, decimal.Format(v))
		}
	})
}
