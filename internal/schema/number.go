package schema

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"
)

// These errors continue the sentence "the column holds this value,".
var (
	ErrNotFinite = errors.New("which no decimal type has")
	ErrDigits    = errors.New("which has more digits than the copy's decimal type")
	errNotNumber = errors.New("which is not a number")
)

// Digits is a decimal number, without the zeros at either end.
type Digits struct {
	Negative        bool
	Whole, Fraction []byte
}

// ParseDigits reads a number in plain notation. The result shares the text's memory.
func ParseDigits(text []byte) (Digits, error) {
	unsigned, negative := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(unsigned, []byte("."))
	if len(whole) == 0 || whole[0] > '9' {
		return Digits{}, ErrNotFinite
	}
	if !allDigits(whole) || !allDigits(fraction) {
		return Digits{}, errNotNumber
	}
	for len(whole) > 0 && whole[0] == '0' {
		whole = whole[1:]
	}
	for len(fraction) > 0 && fraction[len(fraction)-1] == '0' {
		fraction = fraction[:len(fraction)-1]
	}
	return Digits{negative && len(whole)+len(fraction) > 0, whole, fraction}, nil
}

func allDigits(text []byte) bool {
	for _, c := range text {
		if c-'0' > 9 {
			return false
		}
	}
	return true
}

// AppendNumber encodes a number's text as a Decimal or a Number, without rounding. The text is in
// plain notation, or is money such as -$1,234.50. That counts in the last place of the Decimal,
// wherever its point is printed.
func AppendNumber(to []byte, t *Type, text []byte) ([]byte, error) {
	var plain [32]byte
	if len(text) > 1 && (text[0] == '$' || text[1] == '$') {
		text = appendAmount(plain[:0], text)
		t = &Type{Kind: t.Kind, Size: t.Size}
	}
	d, err := ParseDigits(text)
	switch {
	case err != nil:
		return to, err
	case t.Kind == Number:
		return d.appendText(to), nil
	case len(d.Whole) > t.Size-t.Scale || len(d.Fraction) > t.Scale:
		return to, ErrDigits
	}
	var n wide
	n.pushDigits(d.Whole)
	n.pushDigits(d.Fraction)
	for zeros := t.Scale - len(d.Fraction); zeros > 0; zeros -= wordDigits {
		n.push(min(zeros, wordDigits), 0)
	}
	if d.Negative {
		n.negate()
	}
	var encoded [32]byte
	for i, word := range n {
		binary.LittleEndian.PutUint64(encoded[8*i:], word)
	}
	return append(to, encoded[:t.Element().Width()]...), nil
}

func appendAmount(to, money []byte) []byte {
	for _, c := range money {
		if c != '$' && c != ',' && c != '.' {
			to = append(to, c)
		}
	}
	return to
}

func (d Digits) appendText(to []byte) []byte {
	if d.Negative {
		to = append(to, '-')
	}
	if len(d.Whole) == 0 {
		to = append(to, '0')
	}
	to = append(to, d.Whole...)
	if len(d.Fraction) > 0 {
		to = append(append(to, '.'), d.Fraction...)
	}
	return to
}

// AppendDecimalText prints a Decimal with all the digits of its scale.
func AppendDecimalText(to []byte, v Value, scale int) []byte {
	var encoded [32]byte
	negative := v[len(v)-1] >= 0x80
	for i := copy(encoded[:], v); negative && i < len(encoded); i++ {
		encoded[i] = 0xff
	}
	var n wide
	for i := range n {
		n[i] = binary.LittleEndian.Uint64(encoded[8*i:])
	}
	if negative {
		n.negate()
		to = append(to, '-')
	}
	// The digits come last first.
	start := len(to)
	for n != (wide{}) {
		word := n.pop()
		last := n == wide{}
		for i := 0; i < wordDigits && (word > 0 || !last); i++ {
			to = append(to, '0'+byte(word%10))
			word /= 10
		}
	}
	for len(to)-start <= scale {
		to = append(to, '0')
	}
	slices.Reverse(to[start:])
	if scale == 0 {
		return to
	}
	return slices.Insert(to, len(to)-scale, '.')
}

// AppendDecimalAsNumber encodes a Decimal as a Number.
func AppendDecimalAsNumber(to []byte, v Value, scale int) []byte {
	to = AppendDecimalText(to, v, scale)
	if scale == 0 {
		return to
	}
	return bytes.TrimSuffix(bytes.TrimRight(to, "0"), []byte("."))
}

// wide is a number of 256 bits, low word first.
type wide [4]uint64

// wordDigits is how many decimal digits a word always holds.
const wordDigits = 19

var powersOfTen = [wordDigits + 1]uint64{1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19}

// push puts a value of so many digits at the end.
func (n *wide) push(digits int, value uint64) {
	for i, word := range n {
		high, low := bits.Mul64(word, powersOfTen[digits])
		var carry uint64
		n[i], carry = bits.Add64(low, value, 0)
		value = high + carry
	}
}

func (n *wide) pushDigits(digits []byte) {
	for len(digits) > 0 {
		count := min(len(digits), wordDigits)
		var value uint64
		for _, c := range digits[:count] {
			value = 10*value + uint64(c-'0')
		}
		n.push(count, value)
		digits = digits[count:]
	}
}

// pop removes the last wordDigits digits, and returns them.
func (n *wide) pop() (remainder uint64) {
	for i := len(n) - 1; i >= 0; i-- {
		if remainder > 0 || n[i] > 0 {
			n[i], remainder = bits.Div64(remainder, n[i], powersOfTen[wordDigits])
		}
	}
	return remainder
}

func (n *wide) negate() {
	var borrow uint64
	for i, word := range n {
		n[i], borrow = bits.Sub64(0, word, borrow)
	}
}
