package sink_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"instep/internal/change"
	"instep/internal/clickhouse"
	"instep/internal/replicate/sinktest"
	"instep/internal/schema"
)

// Read implements sinktest.Copy over HTTP, in a format that the sink does not use.
func (c *testCopy) Read(ctx context.Context, name schema.Name) (view sinktest.View, err error) {
	table := name.Table
	if name.Schema != "public" {
		table = name.Schema + "_" + table
	}
	exists, err := server.Query(ctx, "EXISTS TABLE "+c.config.Address.Table(table))
	if exists == "0\n" {
		return view, sinktest.ErrNoTable
	}
	if err != nil {
		return view, err
	}
	body, err := server.Query(ctx, "SELECT * FROM "+c.config.Address.Table(table)+" FORMAT RowBinaryWithNamesAndTypes")
	if err != nil {
		return view, err
	}
	r := rowBinary{bytes.NewBufferString(body)}
	columns := r.length()
	header := make([]string, 2*columns)
	for i := range header {
		header[i] = string(r.value("String"))
	}
	names, types := header[:columns], header[columns:]
	if c.config.Log {
		ours := []string{"_instep_op", "_instep_position", "_instep_ordinal", "_instep_time", "_instep_unknown"}
		columns -= len(ours)
		if columns < 0 || !slices.Equal(names[columns:], ours) {
			return view, fmt.Errorf("the columns of a log are %q, and do not end with %q", names, ours)
		}
	}
	for view.Columns = names[:columns]; r.Len() > 0; {
		var values []schema.Value
		for _, t := range types {
			values = append(values, r.value(t))
		}
		row := sinktest.Row{Values: values[:columns]}
		if ours := values[columns:]; c.config.Log {
			row.Op, row.Version = change.Op(ours[0][0]), change.Version{Order: uint64(ours[1].Int64()), Ordinal: uint64(ours[2].Int64())}
		}
		view.Rows = append(view.Rows, row)
	}
	return view, nil
}

type rowBinary struct{ *bytes.Buffer }

func (r rowBinary) length() int {
	n, _ := binary.ReadUvarint(r) // the server's answer is whole
	return int(n)
}

func (r rowBinary) value(typeName string) schema.Value {
	kind, inner, _ := strings.Cut(strings.TrimSuffix(typeName, ")"), "(")
	switch kind {
	case "Nullable":
		if r.Next(1)[0] == 1 {
			return nil
		}
		return r.value(inner)
	case "Array":
		array := schema.Value{}
		for range r.length() {
			array = schema.AppendElement(array, r.value(inner))
		}
		return array
	case "String":
		return append(schema.Value{}, r.Next(r.length())...)
	case "UUID":
		halves := r.Next(16)
		return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, binary.LittleEndian.Uint64(halves)), binary.LittleEndian.Uint64(halves[8:]))
	case "Decimal":
		t := schema.Type{Kind: schema.Decimal}
		_, _ = fmt.Sscanf(inner, "%d,", &t.Size) // the server's answer is well formed
		return r.Next(t.Width())
	}
	width, known := map[string]int{
		"Bool": 1, "Enum8": 1, "Int16": 2, "Int32": 4, "UInt32": 4, "Float32": 4, "Date32": 4, "Int64": 8, "UInt64": 8, "Float64": 8, "DateTime64": 8,
	}[kind]
	if !known {
		panic("a view has the type " + clickhouse.Literal(typeName))
	}
	return r.Next(width)
}
