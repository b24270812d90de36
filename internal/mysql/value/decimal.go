package value

import (
	"bytes"
	"math/bits"
)

// A stored decimal is groups of nine digits in four bytes, with a shorter one at either end.
const groupDigits = 9

var powers = [...]uint64{1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9}

func decimalBytes(digits int) int { return digits/groupDigits*4 + (digits%groupDigits+1)/2 }

// uint256 is an unsigned number of 256 bits, low word first.
type uint256 [4]uint64

// push puts some digits at the end.
func (u *uint256) push(digits int, value uint64) {
	if u[0]>>32|u[1]|u[2]|u[3] == 0 { // nothing can carry
		u[0] = u[0]*powers[digits] + value
		return
	}
	for i, word := range u {
		high, low := bits.Mul64(word, powers[digits])
		var carry uint64
		u[i], carry = bits.Add64(low, value, 0)
		value = high + carry
	}
}

func (u *uint256) appendTo(to []byte, negative bool, width int) []byte {
	var borrow uint64
	for _, word := range u[:(width+7)/8] {
		if negative {
			word, borrow = bits.Sub64(0, word, borrow)
		}
		to = appendInt(to, word, min(width, 8))
	}
	return to
}

// appendStoredDecimal encodes a decimal as the server stores it.
func appendStoredDecimal(to, stored []byte, precision, scale, width int) []byte {
	var u uint256
	negative := stored[0]&0x80 == 0
	first := true
	group := func(digits int) {
		n := decimalBytes(digits)
		if n == 0 {
			return
		}
		value := bigEndian(stored[:n])
		if first {
			value ^= 0x80 << (8 * (n - 1)) // the sign
			first = false
		}
		stored = stored[n:]
		if negative {
			value ^= 1<<(8*n) - 1
		}
		u.push(digits, value)
	}
	group((precision - scale) % groupDigits)
	for range (precision-scale)/groupDigits + scale/groupDigits {
		group(groupDigits)
	}
	group(scale % groupDigits)
	return u.appendTo(to, negative, width)
}

// appendDecimal encodes a decimal's text, unless that is no plain number or would have to be rounded.
func appendDecimal(to, text []byte, scale, width int) ([]byte, bool) {
	var u uint256
	text, negative := bytes.CutPrefix(text, []byte("-"))
	whole, fraction, _ := bytes.Cut(text, []byte("."))
	if len(fraction) > scale || len(whole)+len(fraction) == 0 {
		return to, false
	}
	for _, part := range [][]byte{whole, fraction} {
		for len(part) > 0 {
			n := min(len(part), groupDigits)
			value, ok := number(part[:n])
			if !ok {
				return to, false
			}
			u.push(n, uint64(value))
			part = part[n:]
		}
	}
	for range scale - len(fraction) {
		u.push(1, 0)
	}
	return u.appendTo(to, negative, width), true
}

// number parses a few digits.
func number(digits []byte) (n int, ok bool) {
	for _, c := range digits {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = 10*n + int(c-'0')
	}
	return n, true
}
