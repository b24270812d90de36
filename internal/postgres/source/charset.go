package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"instep/internal/postgres"
)

// errNoCharacter marks a text that has no form in UTF-8.
var errNoCharacter = errors.New("which is no character")

// charset turns the stream's text into UTF-8. If the server did that, one value that it cannot convert would end
// the stream of every table, at the same record each time. The server still says what each character is, once.
type charset struct {
	// name is the database's encoding.
	name string
	// isEUC says that a character outside ASCII has several bytes.
	isEUC bool
	pool  postgres.Querier
	known map[string]string
}

// readCharset returns nil for a database in UTF-8.
func readCharset(ctx context.Context, pool postgres.Querier) (*charset, error) {
	c := &charset{pool: pool, known: map[string]string{}}
	const sql = "SELECT name, pg_encoding_max_length(pg_char_to_encoding(name)) > 1 FROM getdatabaseencoding() name"
	if err := pool.QueryRow(ctx, sql).Scan(&c.name, &c.isEUC); err != nil || c.name == "UTF8" {
		return nil, err
	}
	return c, nil
}

// encode gives names as the database stores them.
func (c *charset) encode(ctx context.Context, names []string) ([]string, error) {
	encoded := make([]string, len(names))
	for i, name := range names {
		var raw []byte
		if err := c.pool.QueryRow(ctx, "SELECT convert_to($1, $2)", name, c.name).Scan(&raw); err != nil {
			return nil, err
		}
		encoded[i] = string(raw)
	}
	return encoded, nil
}

// decode may return its argument. Like the server, it takes the bytes of a SQL_ASCII database for UTF-8.
func (c *charset) decode(ctx context.Context, raw []byte) ([]byte, error) {
	if c == nil || !slices.ContainsFunc(raw, func(b byte) bool { return b >= utf8.RuneSelf }) {
		return raw, nil
	}
	if c.name == "SQL_ASCII" {
		return raw, checkUTF8(raw)
	}
	text := make([]byte, 0, 2*len(raw))
	for len(raw) > 0 {
		if raw[0] < utf8.RuneSelf {
			text = append(text, raw[0])
			raw = raw[1:]
			continue
		}
		length := min(c.lengthOf(raw[0]), len(raw))
		character, err := c.lookUp(ctx, raw[:length])
		if err != nil {
			return nil, err
		}
		text = append(text, character...)
		raw = raw[length:]
	}
	return text, nil
}

func checkUTF8(raw []byte) error {
	for len(raw) > 0 {
		r, length := utf8.DecodeRune(raw)
		if r == utf8.RuneError && length == 1 {
			return fmt.Errorf("the byte %#x, %w in UTF-8", raw[0], errNoCharacter)
		}
		raw = raw[length:]
	}
	return nil
}

// lengthOf is that of the character which a byte outside ASCII begins.
func (c *charset) lengthOf(first byte) int {
	const secondSet, thirdSet = 0x8e, 0x8f
	switch {
	case !c.isEUC:
		return 1
	case first == secondSet && c.name == "EUC_TW":
		return 4
	case first == thirdSet:
		return 3
	}
	return 2
}

func (c *charset) lookUp(ctx context.Context, raw []byte) (string, error) {
	if character, found := c.known[string(raw)]; found {
		return character, nil
	}
	var character []byte
	err := c.pool.QueryRow(ctx, "SELECT convert($1, $2, 'UTF8')", raw, c.name).Scan(&character)
	if postgres.Class(err) == postgres.ClassData {
		return "", fmt.Errorf("%#x, %w that %s shares with UTF-8", raw, errNoCharacter, c.name)
	}
	if err == nil {
		c.known[string(raw)] = string(character)
	}
	return string(character), err
}
