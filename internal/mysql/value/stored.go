package value

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"instep/internal/mysql/shape"
	"instep/internal/schema"
)

// Stored appends the values at some indexes of a row of the log, which Split has found in fields
// that hold the codecs' types.
func (e *Encoder) Stored(ctx context.Context, to []schema.Value, row [][]byte, indexes []int, codecs []Codec) ([]schema.Value, error) {
	for i, at := range indexes {
		v, c := schema.Value(row[at]), &codecs[i]
		if v != nil && !c.verbatim {
			var err error
			v, err = e.stored(ctx, c, v)
			v, err = e.finish(c, v, err)
			if err != nil {
				return to, err
			}
		}
		to = append(to, v)
	}
	return to, nil
}

func (e *Encoder) stored(ctx context.Context, c *Codec, stored []byte) (schema.Value, error) {
	switch c.family {
	case shape.Integer:
		if len(stored) != 3 {
			return stored, nil
		}
		if c.source.Unsigned {
			return e.integer(c, littleEndian(stored)), nil
		}
		return e.integer(c, uint64(int64(littleEndian(stored))<<40>>40)), nil // a MEDIUMINT, with its sign
	case shape.Decimal:
		return e.keep(appendStoredDecimal(e.buffer, stored, c.source.Size, c.source.Scale, c.width)), nil
	case shape.Bit:
		return e.integer(c, bigEndian(stored)), nil
	case shape.Year:
		if stored[0] == 0 {
			return e.integer(c, 0), nil
		}
		return e.integer(c, 1900+uint64(stored[0])), nil
	case shape.Date:
		return e.storedDate(c, stored)
	case shape.Time:
		return e.keep(storedMoment(stored, 3, false).appendTime(e.buffer, c.source.Scale)), nil
	case shape.Text:
		return e.text(ctx, c, stored)
	case shape.Bytes:
		if c.source.Base == "binary" { // the log leaves out its trailing zeros
			return e.padded(stored, c.source.Size), nil
		}
	case shape.Enum:
		return e.labels(c, littleEndian(stored))
	case shape.JSON:
		longer, err := appendJSON(e.buffer, stored)
		if err != nil {
			return nil, fmt.Errorf("%s holds %w", c.name, err)
		}
		return e.keep(longer), nil
	case shape.Fixed:
		return e.fixed(c, stored), nil
	default:
	}
	return stored, nil
}

func (e *Encoder) storedDate(c *Codec, stored []byte) (schema.Value, error) {
	switch c.logical.Kind {
	case schema.Date:
		return e.date(c, storedDate(stored))
	case schema.Timestamp:
		return e.date(c, storedMoment(stored, 5, true))
	default:
	}
	micros := storedTimestamp(stored)
	if micros == 0 {
		return e.date(c, moment{})
	}
	if c.asText {
		return e.date(c, momentOf(time.UnixMicro(micros).UTC()))
	}
	return e.keep(appendInt(e.buffer, uint64(micros), 8)), nil
}

func (e *Encoder) labels(c *Codec, n uint64) (schema.Value, error) {
	longer := e.buffer
	if c.source.Base == "enum" {
		if n > uint64(len(c.source.Labels)) {
			return nil, fmt.Errorf("%s holds label %d of %d", c.name, n, len(c.source.Labels))
		}
		if n > 0 {
			longer = append(longer, c.source.Labels[n-1]...)
		}
		return e.keep(longer), nil
	}
	for i, label := range c.source.Labels {
		if n>>i&1 == 0 {
			continue
		}
		if len(longer) > len(e.buffer) {
			longer = append(longer, ',')
		}
		longer = append(longer, label...)
	}
	return e.keep(longer), nil
}

func (e *Encoder) fixed(c *Codec, stored []byte) schema.Value {
	switch c.source.Base {
	case "inet4":
		return e.address(netip.AddrFrom4([4]byte(e.padded(stored, 4))))
	case "inet6":
		return e.address(netip.AddrFrom16([16]byte(e.padded(stored, 16))))
	}
	return e.padded(stored, 16)
}

func (e *Encoder) address(a netip.Addr) schema.Value { return e.keep(a.AppendTo(e.buffer)) }
