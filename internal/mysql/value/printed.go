package value

import (
	"context"
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"

	"instep/internal/mysql/shape"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// Selected is the expression that gives a column in full, for Printed.
func (c *Codec) Selected(column string) string {
	switch c.family {
	case shape.Float: // the server prints a FLOAT with six digits, and either type with those that it was declared with
		return syntax.Ident(column) + " * 1e0"
	case shape.Bit, shape.Year:
		return "CAST(" + syntax.Ident(column) + " AS UNSIGNED)"
	default:
		return syntax.Ident(column)
	}
}

// Printed encodes a value that was selected in a session with the UTC clock, and with results in
// their own character sets.
func (e *Encoder) Printed(ctx context.Context, c *Codec, printed driver.Value) (v schema.Value, err error) {
	switch printed := printed.(type) {
	case nil:
		return nil, nil
	case int64:
		v = e.integer(c, uint64(printed))
	case uint64:
		v = e.integer(c, printed)
	case float64:
		v = e.float(c, printed)
	case []byte:
		v, err = e.printed(ctx, c, printed)
	default:
		err = fmt.Errorf("%s was read as a %T", c.name, printed)
	}
	return e.finish(c, v, err)
}

func (e *Encoder) float(c *Codec, f float64) schema.Value {
	if c.logical.Size == 32 {
		return e.integer(c, uint64(math.Float32bits(float32(f))))
	}
	return e.integer(c, math.Float64bits(f))
}

func (e *Encoder) printed(ctx context.Context, c *Codec, text []byte) (schema.Value, error) {
	switch c.family {
	case shape.Text, shape.Enum:
		return e.text(ctx, c, text)
	case shape.JSON:
		return printedJSON(text), nil
	case shape.Bytes, shape.Opaque, shape.Time:
		return text, nil
	case shape.Integer, shape.Bit: // the driver leaves those above the range of int64 as text
		if n, err := strconv.ParseUint(string(text), 10, 64); err == nil {
			return e.integer(c, n), nil
		}
	case shape.Decimal:
		if longer, ok := appendDecimal(e.buffer, text, c.source.Scale, c.width); ok {
			return e.keep(longer), nil
		}
	case shape.Date:
		if m, ok := parseMoment(text, c.source.Scale); ok {
			return e.date(c, m)
		}
	case shape.Fixed:
		if address, err := netip.ParseAddr(string(text)); err == nil {
			return e.address(address), nil
		}
		longer, err := hex.AppendDecode(e.buffer, []byte(strings.ReplaceAll(string(text), "-", "")))
		if err == nil && len(longer)-len(e.buffer) == 16 {
			return e.keep(longer), nil
		}
	default:
	}
	return nil, fmt.Errorf("%s holds a value that is no %s", c.name, c.source)
}

// Literal writes an encoded value as SQL that equals it, and lets an index be used.
func (c *Codec) Literal(v schema.Value) string {
	text := string(v)
	if !c.asText {
		text = c.logical.Format(v)
	}
	switch c.family {
	case shape.Integer, shape.Decimal, shape.Bit, shape.Year, shape.Float:
		if c.logical.Size == 32 && c.family == shape.Float {
			return "CAST(" + syntax.Literal(text) + " AS FLOAT)"
		}
		if c.family == shape.Float && !strings.Contains(text, "e") {
			text += "e0"
		}
		if strings.Trim(text, "0123456789+-.e") == "" && !strings.Contains(text, "--") {
			return text
		}
	case shape.Bytes, shape.Opaque:
		if digits := strings.TrimPrefix(text, `\x`); strings.Trim(digits, "0123456789abcdef") == "" {
			return "X'" + digits + "'"
		}
	case shape.Date:
		text = strings.TrimSuffix(text, "+00")
	default:
	}
	return syntax.Literal(text)
}
