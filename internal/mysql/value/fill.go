package value

import (
	"context"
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

// Occasion is how a column came to be added.
type Occasion struct {
	syntax.Mode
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
func (cs *Charsets) Fill(ctx context.Context, added shape.Added, o Occasion) (v schema.Value, known bool, err error) {
	c := &Codec{Type: added.Type, family: added.Family(), logical: added.Logical(), refusesZero: !added.NotNull}
	f := filler{Occasion: o, Encoder: Encoder{Charsets: cs}, c: c}
	ts := added.Default
	if c.LengthBytes() > 0 && ts.At(0).Kind == syntax.String && !o.MariaDB { // in a lax sql_mode MySQL ignores it
		ts = nil
	}
	if o.Lax && ts.HasPrefix("(") {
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
	case len(ts) == 0 && !added.NotNull, len(ts) == 1 && first.Is("NULL"):
		return nil, !added.NotNull, nil
	case len(ts) == 0:
		v, known = f.implicit()
		return v, known, nil
	case first.IsAny("CURRENT_TIMESTAMP", "NOW", "LOCALTIME", "LOCALTIMESTAMP"):
		if scale := strings.Trim(ts[1:].String(), "( )"); scale != strconv.Itoa(c.Scale) && (scale != "" || c.Scale > 0) {
			return nil, false, nil
		}
		return f.now(ctx)
	case len(ts) == 1 && first.Kind == syntax.String:
		return f.quoted(ctx, first.Unescaped(o.Mode))
	case len(ts) == 1 && first.IsAny("TRUE", "FALSE"):
		text = map[bool]string{true: "1", false: "0"}[first.Is("TRUE")]
	case len(ts) == 2 && first.Is("b") && ts[1].Kind == syntax.String && c.family == shape.Bit:
		n, err := strconv.ParseUint(ts[1].Value(), 2, 64)
		return f.integer(c, n), err == nil, nil
	default:
		text = ts.String()
	}
	v, known = f.number(text)
	return v, known, nil
}

type filler struct {
	Occasion
	Encoder
	c *Codec
}

// implicit is what a NOT NULL column without a default is given.
func (f *filler) implicit() (schema.Value, bool) {
	switch c := f.c; {
	case c.family == shape.Date:
		return nil, true
	case c.family == shape.Time:
		return moment{}.appendTime(nil, c.Scale), true
	case c.family == shape.JSON:
		return schema.Value("null"), true
	case c.family == shape.Opaque || c.family == shape.Fixed || c.family == shape.Unknown:
		return nil, false
	case c.Base == "enum":
		return schema.Value(c.Labels[0]), f.holds(c.Labels[0])
	case c.Base == "binary":
		return make(schema.Value, c.Size), true
	default:
		return make(schema.Value, c.logical.Width()), true
	}
}

func (f *filler) number(text string) (schema.Value, bool) {
	switch c := f.c; c.family {
	case shape.Integer, shape.Bit, shape.Year:
		n, err := strconv.ParseUint(strings.TrimPrefix(text, "-"), 10, 64)
		if strings.HasPrefix(text, "-") {
			n = -n
		}
		return f.integer(c, n), err == nil && (c.family != shape.Year || n > 1900)
	case shape.Decimal:
		return appendDecimal(nil, []byte(text), c.Scale, c.logical.Width())
	case shape.Float:
		n, err := strconv.ParseFloat(text, 64)
		plain := err == nil && strings.Trim(text, "0123456789+-.eE") == ""
		if n == 0 {
			return f.float(c, 0), plain && text[0] != '-'
		}
		return f.float(c, n), plain && c.Size == 0 && (!f.Listed || c.Base == "double")
	default:
		return nil, false
	}
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// holds reports whether the column surely stores a text as it is.
func (f *filler) holds(text string) bool {
	return utf8.ValidString(text) && (!f.Listed || !strings.Contains(text, "?")) && (isASCII(text) && f.c.Charset != "swe7" || f.c.Charset == "utf8mb4")
}

func (f *filler) quoted(ctx context.Context, text string) (v schema.Value, known bool, err error) {
	switch c := f.c; c.family {
	case shape.Text:
		if c.LengthBytes() > 0 && !isASCII(text) {
			return nil, false, nil
		}
		if c.Base == "char" {
			text = strings.TrimRight(text, " ")
		}
		return schema.Value(text), f.holds(text) && (c.Size == 0 || utf8.RuneCountInString(text) <= c.Size), nil
	case shape.Bytes:
		v = schema.Value(text)
		if c.Base == "binary" {
			v = f.padded(v, c.Size)
		}
		return v, f.holds(text) && (text == "" || !f.MariaDB), nil // MariaDB may put it in the table's character set
	case shape.Enum:
		chosen := strings.Split(text, ",")
		inOrder := slices.DeleteFunc(slices.Clone(c.Labels), func(label string) bool { return !slices.Contains(chosen, label) })
		return schema.Value(text), f.holds(text) && (c.Base == "set" && text == "" || slices.Equal(chosen, inOrder)), nil
	case shape.Time:
		m, ok := parseMoment([]byte("0000-00-00 "+text), c.Scale)
		return m.appendTime(nil, c.Scale), ok, nil
	case shape.Date:
		m, ok := parseMoment([]byte(text), c.Scale)
		ok = ok && (c.Base != "date" || len(text) == len(time.DateOnly))
		if ok && c.Base == "timestamp" && m != (moment{}) {
			m, ok, err = f.shift(ctx, m, f.LiteralZone, utc)
		}
		v, invalid := f.date(c, m)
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
	c := f.c
	if c.Base != "timestamp" && c.Base != "datetime" || c.Scale > 0 && !f.Precise {
		return nil, false, nil
	}
	m := momentOf(f.Now.UTC().Truncate(time.Duration(powers[9-c.Scale])))
	known = true
	if c.Base == "datetime" {
		m, known, err = f.shift(ctx, m, utc, f.TimeZone)
	}
	v, invalid := f.date(c, m)
	return v, known && invalid == nil, err
}

// shift has the server take a moment to another time zone.
func (f *filler) shift(ctx context.Context, m moment, from, to string) (_ moment, known bool, err error) {
	if from == "" || to == "" || from == to {
		return m, from == to, nil
	}
	row, err := mysql.QueryRow(ctx, f.Charsets.db, "SELECT CONVERT_TZ("+syntax.Literal(string(m.appendBoth(nil, 6)))+", "+syntax.Literal(from)+", "+syntax.Literal(to)+")")
	if err != nil {
		return m, false, err
	}
	m, known = parseMoment([]byte(row.Text(0)), 6)
	return m, known, nil
}
