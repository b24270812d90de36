package sink

import (
	"encoding/binary"
	"slices"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/change"
	"instep/internal/schema"
)

// encoded is a column in ClickHouse's native format, ready to send.
type encoded struct {
	typeName string
	rows     int
	parts    [][]byte
}

func (e encoded) Type() proto.ColumnType { return proto.ColumnType(e.typeName) }

func (e encoded) Rows() int { return e.rows }

func (e encoded) EncodeColumn(b *proto.Buffer) {
	for _, part := range e.parts {
		b.PutRaw(part)
	}
}

func (e encoded) WriteColumn(w *proto.Writer) {
	for _, part := range e.parts {
		w.ChainWrite(part)
	}
}

// swapUUIDs turns UUIDs between written order and ClickHouse's two little-endian halves.
func swapUUIDs(data []byte) []byte {
	for half := range slices.Chunk(data, 8) {
		slices.Reverse(half)
	}
	return data
}

func appendScalar(to []byte, width int, v schema.Value) []byte {
	switch {
	case width == 0:
		return append(binary.AppendUvarint(to, uint64(len(v))), v...)
	case v == nil:
		return append(to, make([]byte, width)...)
	}
	return append(to, v...)
}

func encode(t schema.Type, nullable bool, v *change.Vector) encoded {
	rows := len(v.Nulls)
	width := t.Element().Width()
	var offsets []byte
	nulls, data := v.Nulls, v.Data // the layout of a fixed width is the same
	switch {
	case t.Array:
		nulls = nil
		data = make([]byte, 0, len(v.Data))
		for row := range rows {
			for element := range schema.Elements(v.At(row)) {
				data = appendScalar(data, width, element)
				nulls = append(nulls, 0)
				if element == nil {
					nulls[len(nulls)-1] = 1
				}
			}
			offsets = binary.LittleEndian.AppendUint64(offsets, uint64(len(nulls)))
		}
	case width == 0:
		data = make([]byte, 0, len(v.Data)+2*rows)
		for row := range rows {
			data = appendScalar(data, 0, v.At(row))
		}
	}
	if t.Kind == schema.UUID {
		data = swapUUIDs(slices.Clone(data))
	}
	if !nullable && !t.Array {
		nulls = nil
	}
	return encoded{typeName(t, nullable), rows, [][]byte{offsets, nulls, data}}
}

// decoded receives a column of type typeName(t, true).
type decoded struct {
	t      schema.Type
	values []schema.Value
}

func (d *decoded) Type() proto.ColumnType { return proto.ColumnType(typeName(d.t, true)) }

func (d *decoded) Rows() int { return len(d.values) }

func (d *decoded) Reset() { d.values = nil }

func (d *decoded) DecodeColumn(r *proto.Reader, rows int) (err error) {
	if !d.t.Array {
		d.values, err = decodeScalars(r, d.t, rows)
		return err
	}
	var ends proto.ColUInt64
	if err := ends.DecodeColumn(r, rows); err != nil {
		return err
	}
	elements, err := decodeScalars(r, d.t.Element(), int(ends[rows-1]))
	if err != nil {
		return err
	}
	start := uint64(0)
	for _, end := range ends {
		array := []byte{}
		for _, element := range elements[start:end] {
			array = schema.AppendElement(array, element)
		}
		d.values = append(d.values, array)
		start = end
	}
	return nil
}

func decodeScalars(r *proto.Reader, t schema.Type, rows int) ([]schema.Value, error) {
	width := t.Width()
	data := make([]byte, rows+rows*width)
	if err := r.ReadFull(data); err != nil {
		return nil, err
	}
	nulls, data := data[:rows], data[rows:]
	var texts proto.ColStr
	if width == 0 {
		if err := texts.DecodeColumn(r, rows); err != nil {
			return nil, err
		}
	} else if t.Kind == schema.UUID {
		swapUUIDs(data)
	}
	values := make([]schema.Value, rows)
	for i := range values {
		switch {
		case nulls[i] != 0:
		case width > 0:
			values[i] = data[i*width : (i+1)*width]
		case len(texts.Buf) == 0:
			values[i] = schema.Value{}
		default:
			values[i] = texts.RowBytes(i)
		}
	}
	return values, nil
}
