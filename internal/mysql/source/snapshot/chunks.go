package snapshot

import (
	"context"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"strings"

	"instep/internal/mysql/shape"
	"instep/internal/mysql/syntax"
	"instep/internal/replicate/contract"
)

// span is a chunk: the keys after one and up to another, in the server's order. Each is its columns
// as the server prints them, in their own character sets, and either may be missing.
type span struct {
	After [][]byte `json:"after,omitempty"`
	UpTo  [][]byte `json:"up_to,omitempty"`
}

func (sn *snapshot) parseChunk(chunk contract.Chunk) (s span, err error) {
	if chunk != "" {
		if err := json.Unmarshal([]byte(chunk), &s); err != nil {
			return s, contract.ErrChanged
		}
	}
	fits := func(bound [][]byte) bool { return bound == nil || len(bound) == len(sn.live.Key) }
	if !fits(s.After) || !fits(s.UpTo) || !sn.Matches() {
		return s, contract.ErrChanged
	}
	return s, nil
}

func (sn *snapshot) keyColumn(i int) shape.Column {
	return sn.live.Columns[sn.live.Index(sn.live.Key[i])]
}

// sortsAsNumber reports whether a column is ordered by a number that it is not printed as.
func sortsAsNumber(c shape.Column) bool {
	return c.Family() == shape.Enum || c.Family() == shape.Bit || c.Family() == shape.Year
}

func boundLiteral(c shape.Column, printed []byte) string {
	switch text := string(printed); {
	case c.Family() == shape.Text:
		return fmt.Sprintf("_%s X'%x'", c.Charset, printed)
	case c.Family() == shape.Bytes:
		return fmt.Sprintf("X'%x'", printed)
	case c.Family() != shape.Date && strings.Trim(text, "0123456789+-.e") == "" && !strings.Contains(text, "--") && c.Family() != shape.Fixed:
		return text
	default:
		return syntax.Literal(text)
	}
}

// beyond is the condition that the key lies on one side of a bound. A comparison of rows would use no index.
func (sn *snapshot) beyond(bound [][]byte, side, last string) string {
	condition := ""
	for i := len(bound) - 1; i >= 0; i-- {
		c := sn.keyColumn(i)
		name := syntax.Ident(c.Name)
		literal := boundLiteral(c, bound[i])
		if condition == "" {
			condition = name + " " + last + " " + literal
		} else {
			condition = fmt.Sprintf("%s %s %s OR %[1]s = %[3]s AND (%s)", name, side, literal, condition)
		}
	}
	return "(" + condition + ")"
}

func (sn *snapshot) where(s span) string {
	condition := " WHERE TRUE"
	if s.After != nil {
		condition += " AND " + sn.beyond(s.After, ">", ">")
	}
	if s.UpTo != nil {
		condition += " AND " + sn.beyond(s.UpTo, "<", "<=")
	}
	return condition
}

// Next implements contract.Snapshot.
func (sn *snapshot) Next(ctx context.Context, after contract.Chunk, rows int) (next contract.Chunk, last bool, err error) {
	previous, err := sn.parseChunk(after)
	if err != nil {
		return "", false, err
	}
	if after != "" && previous.UpTo == nil { // the last one again: the load was killed just before it was shown
		return after, true, nil
	}
	s := span{After: previous.UpTo}
	var selected, order []string
	for i := range sn.live.Key {
		c := sn.keyColumn(i)
		name := syntax.Ident(c.Name)
		order = append(order, name)
		if sortsAsNumber(c) {
			name = "CAST(" + name + " AS UNSIGNED)"
		} else if c.Family() == shape.Float {
			name += " * 1e0"
		}
		selected = append(selected, name)
	}
	query := fmt.Sprintf("SELECT %s%s%s ORDER BY %s LIMIT 1 OFFSET %d",
		strings.Join(selected, ", "), sn.from(), sn.where(s), strings.Join(order, ", "), rows-1)
	err = sn.conn.Scan(ctx, query, func(values []driver.Value) error {
		for _, v := range values {
			switch v := v.(type) {
			case []byte:
				s.UpTo = append(s.UpTo, append([]byte{}, v...))
			case float64:
				s.UpTo = append(s.UpTo, fmt.Appendf(nil, "%.17e", v))
			default:
				s.UpTo = append(s.UpTo, fmt.Append(nil, v))
			}
		}
		return nil
	})
	text, _ := json.Marshal(s) // bytes
	return contract.Chunk(text), s.UpTo == nil, sn.classify(err)
}

// Scan implements contract.Snapshot.
func (sn *snapshot) Scan(ctx context.Context, chunk contract.Chunk, emit contract.Emit) error {
	s, err := sn.parseChunk(chunk)
	if err != nil {
		return err
	}
	return sn.read(ctx, sn.where(s), emit)
}
