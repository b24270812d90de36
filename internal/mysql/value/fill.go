package value

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"instep/internal/mysql"
	"instep/internal/mysql/shape"
	"instep/internal/mysql/syntax"
	"instep/internal/schema"
)

// DDLContext is how a column came to be added.
type DDLContext struct {
	Mode syntax.Mode
	// Now is the statement's clock, to the microsecond if Precise.
	Now     time.Time
	Precise bool
	// TimeZone is that of the statement, and LiteralZone that of its TIMESTAMP literals. Either may be unknown.
	TimeZone, LiteralZone string
	// Listed says that defaults are as the catalog prints them, which rounds floats and replaces some characters.
	Listed bool
	// Lax says that a default in parentheses is cut to fit its column. MySQL checks only a plain one.
	Lax bool
}

// Fill returns what the rows that were there before read as in a new column. It knows only literals
// that are stored as written, and CURRENT_TIMESTAMP: for anything else, known is false.
func (cs *Charsets) Fill(ctx context.Context, added shape.Added, ddl DDLContext) (v schema.Value, known bool, err error) {
	column := added.Column
	c := &Codec{source: column.Type, family: column.Family(), logical: column.Logical(), refusesZero: !column.NotNull}
	f := filler{ddl: ddl, encoder: Encoder{Charsets: cs}, codec: c}
	ts := added.Default
	if c.source.LengthBytes() > 0 && ts.At(0).Kind == syntax.String && !ddl.Mode.MariaDB { // in a lax sql_mode MySQL ignores it
		ts = nil
	}
	if ddl.Lax && ts.HasPrefix("(") {
		return nil, false, nil
	}
	for ts.HasPrefix("(") && ts.At(len(ts)-1).Is(")") {
		ts = ts[1 : len(ts)-1]
	}
	if ts.At(0).IsAny("_utf8mb4", "_utf8mb3", "_utf8") {
		ts = ts[1:]
	}
	var text string
	switch first := ts.At(0); {
	case len(ts) == 0 && !column.NotNull, len(ts) == 1 && first.Is("NULL"):
		return nil, !column.NotNull, nil
	case len(ts) == 0:
		v, known = f.implicit()
		return v, known, nil
	case first.IsAny("CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP"):
		if scale := strings.Trim(ts[1:].String(), "( )"); scale != strconv.Itoa(c.source.Scale) && (scale != "" || c.source.Scale > 0) {
			return nil, false, nil
		}
		return f.now(ctx)
	case len(ts) == 1 && first.Kind == syntax.String:
		return f.quoted(ctx, first.Unescaped(ddl.Mode))
	case len(ts) == 1 && first.Is("FALSE"):
		text = "0"
	case len(ts) == 1 && first.Is("TRUE"):
		text = "1"
	case len(ts) == 2 && first.Is("b") && ts[1].Kind == syntax.String && c.family == shape.Bit:
		n, err := strconv.ParseUint(ts[1].Value(), 2, 64)
		return f.encoder.integer(c, n), err == nil, nil
	default:
		text = ts.String()
	}
	v, known = f.number(text)
	return v, known, nil
}

// filler encodes the default of one new column.
type filler struct {
	ddl     DDLContext
	encoder Encoder
	codec   *Codec
}

// implicit is what a NOT NULL column without a default is given.
func (f *filler) implicit() (schema.Value, bool) {
	switch c := f.codec; {
	case c.family == shape.Date:
		return nil, true
	case c.family == shape.Time:
		return moment{}.appendTime(nil, c.source.Scale), true
	case c.family == shape.JSON:
		return schema.Value("null"), true
	case c.family == shape.Opaque || c.family == shape.Fixed || c.family == shape.Unknown:
		return nil, false
	case c.source.Base == "enum":
		return schema.Value(c.source.Labels[0]), f.holds(c.source.Labels[0])
	case c.source.Base == "binary":
		return make(schema.Value, c.source.Size), true
	default:
		return make(schema.Value, c.logical.Width()), true
	}
}

func (f *filler) number(text string) (schema.Value, bool) {
	switch c := f.codec; c.family {
	case shape.Integer, shape.Bit, shape.Year:
		n, err := strconv.ParseUint(strings.TrimPrefix(text, "-"), 10, 64)
		if strings.HasPrefix(text, "-") {
			n = -n
		}
		return f.encoder.integer(c, n), err == nil && (c.family != shape.Year || n > 1900)
	case shape.Decimal:
		return appendDecimal(nil, []byte(text), c.source.Scale, c.logical.Width())
	case shape.Float:
		n, err := strconv.ParseFloat(text, 64)
		plain := err == nil && strings.Trim(text, "0123456789+-.eE") == ""
		if n == 0 {
			return f.encoder.float(c, 0), plain && text[0] != '-'
		}
		return f.encoder.float(c, n), plain && c.source.Size == 0 && (!f.ddl.Listed || c.source.Base == "double")
	default:
		return nil, false
	}
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// holds reports whether the column surely stores a text as it is.
func (f *filler) holds(text string) bool {
	if !utf8.ValidString(text) || f.ddl.Listed && strings.Contains(text, "?") {
		return false
	}
	charset := f.codec.source.Charset
	return isASCII(text) && charset != "swe7" || charset == "utf8mb4"
}

func (f *filler) quoted(ctx context.Context, text string) (v schema.Value, known bool, err error) {
	switch c := f.codec; c.family {
	case shape.Text:
		if c.source.LengthBytes() > 0 && !isASCII(text) {
			return nil, false, nil
		}
		if c.source.Base == "char" {
			text = strings.TrimRight(text, " ")
		}
		return schema.Value(text), f.holds(text) && (c.source.Size == 0 || utf8.RuneCountInString(text) <= c.source.Size), nil
	case shape.Bytes:
		v = schema.Value(text)
		if c.source.Base == "binary" {
			v = f.encoder.padded(v, c.source.Size)
		}
		return v, f.holds(text) && (text == "" || !f.ddl.Mode.MariaDB), nil // MariaDB may put it in the table's character set
	case shape.Enum:
		chosen := strings.Split(text, ",")
		inOrder := slices.DeleteFunc(slices.Clone(c.source.Labels), func(label string) bool { return !slices.Contains(chosen, label) })
		return schema.Value(text), f.holds(text) && (c.source.Base == "set" && text == "" || slices.Equal(chosen, inOrder)), nil
	case shape.Time:
		m, ok := parseMoment([]byte("0000-00-00 "+text), c.source.Scale)
		return m.appendTime(nil, c.source.Scale), ok, nil
	case shape.Date:
		m, ok := parseMoment([]byte(text), c.source.Scale)
		ok = ok && (c.source.Base != "date" || len(text) == len(time.DateOnly))
		if ok && c.source.Base == "timestamp" && m != (moment{}) {
			m, ok, err = f.shift(ctx, m, f.ddl.LiteralZone, utc)
		}
		v, invalid := f.encoder.date(c, m)
		return v, ok && invalid == nil, err
	case shape.Bit:
		return nil, false, nil
	default:
		v, known = f.number(text)
		return v, known, nil
	}
}

const utc = "+00:00"

func (f *filler) now(ctx context.Context) (v schema.Value, known bool, err error) {
	c := f.codec
	if c.source.Base != "timestamp" && c.source.Base != "datetime" || c.source.Scale > 0 && !f.ddl.Precise {
		return nil, false, nil
	}
	m := momentOf(f.ddl.Now.UTC().Truncate(time.Duration(powers[9-c.source.Scale])))
	known = true
	if c.source.Base == "datetime" {
		m, known, err = f.shift(ctx, m, utc, f.ddl.TimeZone)
	}
	v, invalid := f.encoder.date(c, m)
	return v, known && invalid == nil, err
}

// shift has the server take a moment to another time zone.
func (f *filler) shift(ctx context.Context, m moment, from, to string) (_ moment, known bool, err error) {
	if from == "" || to == "" || from == to {
		return m, from == to, nil
	}
	query := fmt.Sprintf("SELECT CONVERT_TZ(%s, %s, %s)", syntax.Literal(string(m.appendBoth(nil, 6))), syntax.Literal(from), syntax.Literal(to))
	row, err := mysql.QueryRow(ctx, f.encoder.Charsets.db, query)
	if err != nil {
		return m, false, err
	}
	m, known = parseMoment([]byte(row.Text(0)), 6)
	return m, known, nil
}
