package value

import (
	"bytes"
	"fmt"
	"time"
)

// moment is a date, a time or both, in parts, any of which MySQL lets be zero.
type moment struct {
	negative                                       bool
	year, month, day, hour, minute, second, micros int
}

// fractionBits is the room for microseconds in a packed moment.
const fractionBits = 24

// unpack takes apart the number that the server makes of a DATETIME or, with only hours, a TIME.
func unpack(packed int64, hasDate bool) (m moment) {
	m.negative = packed < 0
	if m.negative {
		packed = -packed
	}
	whole := int(packed >> fractionBits)
	m.micros = int(packed & (1<<fractionBits - 1))
	m.second = whole & 63
	m.minute = whole >> 6 & 63
	m.hour = whole >> 12
	if hasDate {
		m.hour &= 31
		m.day = whole >> 17 & 31
		m.month = whole >> 22 % 13
		m.year = whole >> 22 / 13
	}
	return m
}

// storedMoment reads a DATETIME or a TIME, whose seconds take so many bytes.
func storedMoment(stored []byte, whole int, hasDate bool) moment {
	n := int64(bigEndian(stored) - 1<<(8*len(stored)-1))
	negative := n < 0
	fraction := 8 * (len(stored) - whole)
	if negative {
		n = -n
	}
	m := unpack(n>>fraction<<fractionBits, hasDate)
	m.negative = negative
	m.micros = int(n&(1<<fraction-1)) * int(powers[6-fraction/4])
	return m
}

func storedDate(stored []byte) moment {
	n := int(littleEndian(stored))
	return moment{year: n >> 9, month: n >> 5 & 15, day: n & 31}
}

// storedTimestamp returns microseconds since 1970, or 0 for the zero date.
func storedTimestamp(stored []byte) int64 {
	return int64(bigEndian(stored[:4])*1e6 + bigEndian(stored[4:])*powers[6-2*(len(stored)-4)])
}

func momentOf(t time.Time) (m moment) {
	year, month, day := t.Date()
	m.year = year
	m.month = int(month)
	m.day = day
	m.micros = t.Nanosecond() / 1000
	m.hour, m.minute, m.second = t.Clock()
	return m
}

// parseMoment reads YYYY-MM-DD, with or without HH:MM:SS and at most so many digits of a fraction.
func parseMoment(text []byte, scale int) (m moment, ok bool) {
	const layout = "0000-00-00 00:00:00"
	text, fraction, _ := bytes.Cut(text, []byte("."))
	ok = (len(text) == len(layout) || len(text) == len(time.DateOnly) && fraction == nil) && len(fraction) <= scale
	for i, part := range []*int{&m.year, &m.month, &m.day, &m.hour, &m.minute, &m.second} {
		if end := 4 + 3*i; ok && end <= len(text) {
			start := max(end-2, 0) * min(i, 1)
			*part, ok = number(text[start:end])
			ok = ok && (i == 0 || text[start-1] == layout[start-1])
		}
	}
	micros, digits := number(fraction)
	ok = ok && digits
	if ok {
		m.micros = micros * int(powers[6-len(fraction)])
	}
	return m, ok
}

// unixMicro fails for a date that no calendar has.
func (m moment) unixMicro() (int64, bool) {
	t := time.Date(m.year, time.Month(m.month), m.day, m.hour, m.minute, m.second, 1000*m.micros, time.UTC)
	return t.UnixMicro(), m.month > 0 && m.day > 0 && (m.day <= 28 || t.Day() == m.day)
}

func (m moment) appendDate(to []byte) []byte {
	return fmt.Appendf(to, "%04d-%02d-%02d", m.year, m.month, m.day)
}

func (m moment) appendTime(to []byte, scale int) []byte {
	if m.negative {
		to = append(to, '-')
	}
	to = fmt.Appendf(to, "%02d:%02d:%02d", m.hour, m.minute, m.second)
	if scale == 0 {
		return to
	}
	return fmt.Appendf(to, ".%0*d", scale, m.micros/int(powers[6-scale]))
}

func (m moment) appendBoth(to []byte, scale int) []byte {
	return m.appendTime(append(m.appendDate(to), ' '), scale)
}
