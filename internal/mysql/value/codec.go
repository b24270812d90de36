package value

import (
	"context"
	"fmt"

	"instep/internal/mysql/shape"
	"instep/internal/schema"
)

// Codec encodes the values of one column.
type Codec struct {
	source  shape.Type
	family  shape.Family
	logical schema.Type
	// asText says that the copy wants text in place of the logical type.
	asText bool
	// asNumber says that this text is that of a schema.Number.
	asNumber bool
	// inKey says that the column is in the key, so that a zero date cannot be NULL.
	inKey bool
	// refusesZero says that a zero date must not pass for one of the column's own NULLs.
	refusesZero bool
	name        string // in full, for errors
	// verbatim says that the log stores a value just as it is encoded, and width is the logical type's.
	verbatim bool
	width    int
}

// NewCodec makes a codec for the column at an index in a copy's version of a table. The type is the source's.
func NewCodec(t shape.Type, table *schema.Table, index int) Codec {
	c := table.Columns[index]
	family, logical := t.Family(), t.Logical()
	asText := c.Type != logical
	storedAsEncoded := family == shape.Integer && t.Base != "mediumint" || family == shape.Float || family == shape.Text && isUTF8(t.Charset)
	return Codec{
		source: t, family: family, logical: logical, width: logical.Width(), name: table.Name.String() + "." + c.Name,
		asText: asText, asNumber: c.Type.Kind == schema.Number, inKey: table.IsKey(c.ID), verbatim: storedAsEncoded && !asText,
	}
}

// RefusingZeroDates returns a codec that fails for a zero date if refuse is set, where it would give NULL.
func (c Codec) RefusingZeroDates(refuse bool) Codec {
	c.refusesZero = refuse
	return c
}

// Encoder holds the memory of encoded values. They last until Reset, or as long as what they were made from.
type Encoder struct {
	Charsets *Charsets
	buffer   []byte
}

// Reset frees the values for reuse.
func (e *Encoder) Reset() {
	const kept = 1 << 20
	e.buffer = e.buffer[:0]
	if cap(e.buffer) > kept || e.buffer == nil {
		e.buffer = make([]byte, 0, 256)
	}
}

// keep takes the buffer with a value appended, and returns the value.
func (e *Encoder) keep(longer []byte) schema.Value {
	v := longer[len(e.buffer):len(longer):len(longer)]
	e.buffer = longer
	if v == nil {
		return schema.Value{}
	}
	return v
}

func (e *Encoder) integer(c *Codec, n uint64) schema.Value {
	return e.keep(appendInt(e.buffer, n, c.logical.Size/8))
}

func (e *Encoder) text(ctx context.Context, c *Codec, text []byte) (schema.Value, error) {
	if isUTF8(c.source.Charset) {
		return text, nil
	}
	longer, err := e.Charsets.Append(ctx, e.buffer, text, c.source.Charset)
	return e.keep(longer), err
}

func (e *Encoder) padded(data []byte, size int) schema.Value {
	if len(data) >= size {
		return data
	}
	return e.keep(append(append(e.buffer, data...), make([]byte, size-len(data))...))
}

func (e *Encoder) date(c *Codec, m moment) (schema.Value, error) {
	const microsPerDay = 24 * 60 * 60 * 1e6
	if c.asText {
		return e.keep(c.appendMoment(e.buffer, m)), nil
	}
	micros, exists := m.unixMicro()
	switch {
	case m == moment{} && c.refusesZero && !c.inKey:
		return nil, fmt.Errorf("%s holds a zero date, which the copy could not tell from NULL; change the value, "+
			"give the copy zero_dates: as_null, or list %[1]s in text_columns", c.name)
	case m == moment{} && !c.inKey:
		return nil, nil
	case !exists:
		return nil, fmt.Errorf("%s holds %s, which is no date; change the value, or list %[1]s in text_columns", c.name, c.appendMoment(nil, m))
	case c.logical.Kind == schema.Date:
		return e.keep(appendInt(e.buffer, uint64(micros/microsPerDay), 4)), nil
	}
	return e.keep(appendInt(e.buffer, uint64(micros), 8)), nil
}

func (c *Codec) appendMoment(to []byte, m moment) []byte {
	if c.logical.Kind == schema.Date {
		return m.appendDate(to)
	}
	return m.appendBoth(to, c.source.Scale)
}

// finish prints a value if the copy wants it as text.
func (e *Encoder) finish(c *Codec, v schema.Value, err error) (schema.Value, error) {
	if !c.asText || err != nil || c.family == shape.Date {
		return v, err
	}
	if c.asNumber {
		return e.keep(schema.AppendDecimalAsNumber(e.buffer, v, c.logical.Scale)), nil
	}
	return e.keep(append(e.buffer, c.logical.Format(v)...)), nil
}
