package value

import (
	"context"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"

	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// Charsets turns a server's text into UTF-8. It learns each character from the server when it first
// meets it, since the server's tables differ from the standard ones: its latin1 is not ISO 8859-1.
type Charsets struct {
	db *mysql.DB

	mu    sync.RWMutex
	pages map[pageName]*page
}

// A page has the characters that differ only in their last byte.
type (
	page     [256]string
	pageName struct{ charset, lead string }
)

// NewCharsets asks the server nothing yet.
func NewCharsets(db *mysql.DB) *Charsets { return &Charsets{db: db, pages: map[pageName]*page{}} }

// Unreachable is a failure to ask the server, which says nothing of the value.
type Unreachable struct{ Err error }

func (u Unreachable) Error() string { return u.Err.Error() }
func (u Unreachable) Unwrap() error { return u.Err }

func isUTF8(charset string) bool {
	return charset == "utf8mb4" || charset == "utf8mb3" || charset == "binary"
}

// Append appends text of a character set as UTF-8.
func (cs *Charsets) Append(ctx context.Context, to, text []byte, charset string) ([]byte, error) {
	switch {
	case isUTF8(charset):
		return append(to, text...), nil
	case charset == "ucs2" || strings.HasPrefix(charset, "utf"):
		return appendUnicode(to, text, charset), nil
	}
	var last *page
	var lead []byte
	keepsASCII := charset != "swe7"
	for len(text) > 0 {
		if text[0] < utf8.RuneSelf && keepsASCII {
			to, text = append(to, text[0]), text[1:]
			continue
		}
		n := min(charLength(charset, text), len(text))
		if last == nil || string(lead) != string(text[:n-1]) {
			var err error
			last, err = cs.page(ctx, charset, text[:n-1])
			if err != nil {
				return to, Unreachable{err}
			}
			lead = text[:n-1]
		}
		to, text = append(to, last[text[n-1]]...), text[n:]
	}
	return to, nil
}

func appendUnicode(to, text []byte, charset string) []byte {
	if charset == "utf32" {
		for ; len(text) >= 4; text = text[4:] {
			to = utf8.AppendRune(to, rune(binary.BigEndian.Uint32(text)))
		}
		return to
	}
	var order binary.ByteOrder = binary.BigEndian
	if charset == "utf16le" {
		order = binary.LittleEndian
	}
	for ; len(text) >= 2; text = text[2:] {
		r := rune(order.Uint16(text))
		if utf16.IsSurrogate(r) && len(text) >= 4 && charset != "ucs2" {
			text = text[2:]
			r = utf16.DecodeRune(r, rune(order.Uint16(text)))
		}
		to = utf8.AppendRune(to, r)
	}
	return to
}

// charLength is the length of the first character, which is not ASCII.
func charLength(charset string, text []byte) int {
	switch first := text[0]; charset {
	case "sjis", "cp932":
		if first >= 0xa0 && first < 0xe0 {
			return 1
		}
	case "ujis", "eucjpms":
		if first == 0x8f {
			return 3
		}
	case "gb18030":
		if len(text) > 1 && text[1] >= '0' && text[1] <= '9' {
			return 4
		}
	case "gbk", "gb2312", "big5", "euckr":
	default:
		return 1
	}
	return 2
}

func (cs *Charsets) page(ctx context.Context, charset string, lead []byte) (*page, error) {
	const mostPages = 2048 // gb18030 has 150,000
	name := pageName{charset, string(lead)}
	cs.mu.RLock()
	p := cs.pages[name]
	cs.mu.RUnlock()
	if p != nil {
		return p, nil
	}
	p = new(page)
	columns := make([]string, len(p))
	for last := range columns {
		columns[last] = fmt.Sprintf("CONVERT(CONVERT(X'%x%02x' USING %s) USING utf8mb4)", lead, last, syntax.Ident(charset))
	}
	row, err := mysql.QueryRow(ctx, cs.db, "SELECT "+strings.Join(columns, ", "))
	if err != nil {
		return nil, fmt.Errorf("cannot read the character set %s: %w", charset, err)
	}
	for last := range p {
		p[last] = row.Text(last)
		if p[last] == "" {
			p[last] = "?"
		}
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if len(cs.pages) == mostPages {
		clear(cs.pages)
	}
	cs.pages[name] = p
	return p, nil
}
