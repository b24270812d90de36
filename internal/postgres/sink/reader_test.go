package sink_test

import (
	"context"
	"encoding/binary"
	"math/big"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"instep/internal/postgres"
	"instep/internal/replicate/sinktest"
	"instep/internal/schema"
)

// Read implements sinktest.Copy with the driver's own decoders, which the sink does not use.
func (d *database) Read(ctx context.Context, name schema.Name) (view sinktest.View, err error) {
	conn, err := d.connect(ctx)
	if err != nil {
		return view, err
	}
	defer func() { _ = conn.Close(ctx) }()
	rows, err := conn.Query(ctx, "SELECT * FROM "+postgres.Ident(name.Schema, name.Table))
	if postgres.Code(err) == postgres.UndefinedTable {
		return view, sinktest.ErrNoTable
	}
	if err != nil {
		return view, err
	}
	fields := slices.Clone(rows.FieldDescriptions())
	for _, f := range fields {
		view.Columns = append(view.Columns, f.Name)
	}
	view.Rows, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (r sinktest.Row, err error) {
		values, err := row.Values()
		for i, v := range values {
			r.Values = append(r.Values, encoded(fields[i], v))
		}
		return r, err
	})
	return view, err
}

func encoded(f pgconn.FieldDescription, value any) schema.Value {
	switch v := value.(type) {
	case nil:
		return nil
	case []any:
		array := schema.Value{}
		for _, element := range v {
			array = schema.AppendElement(array, encoded(f, element))
		}
		return array
	case string:
		return append(schema.Value{}, v...)
	case []byte:
		return append(schema.Value{}, v...)
	case time.Time:
		value = v.UnixMicro()
		if f.DataTypeOID == pgtype.DateOID || f.DataTypeOID == pgtype.DateArrayOID {
			value = int32(v.Unix() / (24 * 60 * 60))
		}
	case pgtype.Numeric:
		const width = 32
		scale := int64(f.TypeModifier-4) & 0x7ff
		n := new(big.Int).Exp(big.NewInt(10), big.NewInt(scale+int64(v.Exp)), nil)
		bytes := n.Mod(n.Mul(n, v.Int), new(big.Int).Lsh(big.NewInt(1), 8*width)).FillBytes(make([]byte, width))
		slices.Reverse(bytes)
		return bytes
	}
	bytes, err := binary.Append(nil, binary.LittleEndian, value)
	if err != nil {
		panic(err)
	}
	return bytes
}
