package input

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"instep/internal/lake/evolution"
	"instep/internal/lake/values"
	"instep/internal/schema"
)

const longestLine = 64 << 20

func readLines(ctx context.Context, name string, from io.Reader, s *evolution.Schema, each func([]schema.Value) error) error {
	lines := bufio.NewScanner(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 1<<16), longestLine)
	searched := 0 // or a long line would be searched from its start after every read
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if !atEOF && bytes.IndexByte(data[searched:], '\n') < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		searched = 0
		return bufio.ScanLines(data, atEOF)
	})
	p := lineParser{s, places(s), make([]schema.Value, len(s.Columns)), make([]bool, len(s.Columns))}
	number := 1
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff"))) // joined files have several marks
		if len(line) == 0 {
			continue
		}
		if err := p.parse(line); err != nil {
			return fmt.Errorf("%s: line %d: %w", name, number, err)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := each(p.row); err != nil {
			return err
		}
	}
	err := lines.Err()
	if errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("%s: line %d: it is longer than the limit of %d MB", name, number, longestLine>>20)
	}
	if err != nil {
		return fmt.Errorf("cannot read %s: %w", name, err)
	}
	return nil
}

type lineParser struct {
	schema *evolution.Schema
	places map[string]int
	row    []schema.Value
	given  []bool
}

func notAnObject(why error) error {
	return fmt.Errorf("it is not one JSON object (%w); give JSON Lines, with an object on each line, or Parquet", why)
}

// parse goes by members, since a map would hide a column that is given twice.
func (p *lineParser) parse(line []byte) error {
	if !utf8.Valid(line) {
		return errors.New("it is not UTF-8 text; give JSON Lines in UTF-8 and not compressed, or Parquet")
	}
	if !json.Valid(line) {
		return notAnObject(json.Unmarshal(line, new(json.RawMessage)))
	}
	if line[0] != '{' {
		return notAnObject(errors.New("it does not begin with {"))
	}
	clear(p.row)
	clear(p.given)
	for rest := bytes.TrimSpace(line[1:]); len(rest) > len("}"); {
		var key, raw []byte
		key, rest = cutValue(rest)
		raw, rest = cutValue(rest)
		name, err := values.Unquote(key)
		if err != nil {
			return misfit(string(key), err)
		}
		i, known := p.places[name]
		switch {
		case !known:
			return unknown(p.schema, name)
		case p.given[i]:
			return misfit(name, errTwice)
		}
		p.row[i], err = values.ParseJSON(p.schema.Columns[i].Type, raw)
		if err != nil {
			return misfit(name, err)
		}
		p.given[i] = true
	}
	return checkNulls(p.schema, p.row)
}

// cutValue takes a key or a value, and the sign after it, off the inside of a valid JSON object. A
// json.Decoder takes several times as long as all the rest of an append.
func cutValue(text []byte) (value, rest []byte) {
	depth := 0
	quoted := false
	for i := 0; ; i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case depth == 0 && (c == ':' || c == ',' || c == '}'):
			return bytes.TrimSpace(text[:i]), text[i+1:]
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
}
