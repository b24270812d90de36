package sink_test

import (
	"context"
	"database/sql"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"instep/internal/lake"
	"instep/internal/lake/sink"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/sinktest"
	"instep/internal/schema"
	"instep/internal/testdb"
)

var reader *testdb.PyIceberg

func TestMain(m *testing.M) {
	var err error
	reader, err = testdb.StartPyIceberg(context.Background())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer reader.Close()
	m.Run()
}

func TestContract(t *testing.T) {
	sinktest.Run(t, func(t *testing.T) sinktest.Copy { return folder(filepath.Join(t.TempDir(), "lake")) })
}

type folder string

// Open implements sinktest.Copy.
func (f folder) Open(ctx context.Context) (contract.Sink, error) {
	at, err := lake.Locate(string(f), "", "")
	if err != nil {
		return nil, err
	}
	return sink.Open(ctx, sink.Config{Location: at, Owner: "shop/archive"})
}

func (f folder) location(ctx context.Context, name schema.Name) (location string, err error) {
	path := filepath.Join(string(f), "instep-catalog.db")
	if _, err := os.Stat(path); err != nil {
		return "", sinktest.ErrNoTable
	}
	db, err := sql.Open("sqlite", path)
	if err != nil {
		return "", err
	}
	defer db.Close()
	err = db.QueryRowContext(ctx, "SELECT metadata_location FROM iceberg_tables WHERE table_namespace = ? AND table_name = ?", name.Schema, name.Table).Scan(&location)
	if errors.Is(err, sql.ErrNoRows) {
		err = sinktest.ErrNoTable
	}
	return location, err
}

// Read implements sinktest.Copy with PyIceberg.
func (f folder) Read(ctx context.Context, name schema.Name) (view sinktest.View, err error) {
	location, err := f.location(ctx, name)
	if err != nil {
		return view, err
	}
	read, err := reader.Read(testdb.IcebergScan{Location: location})
	if err != nil {
		return view, err
	}
	var logical struct{ Columns []struct{ Type schema.Type } }
	if err := json.Unmarshal([]byte(read.Properties[fmt.Sprint("instep.schema.", read.Version)]), &logical); err != nil {
		return view, err
	}
	view.Columns = read.Columns
	for _, texts := range read.Rows {
		var row sinktest.Row
		for i, text := range texts {
			row.Values = append(row.Values, encoded(logical.Columns[i].Type, text))
		}
		view.Rows = append(view.Rows, row)
	}
	return view, nil
}

// encoded trusts that the reader's answer is well formed.
func encoded(t schema.Type, raw json.RawMessage) schema.Value {
	if string(raw) == "null" {
		return nil
	}
	if t.Array {
		var elements []json.RawMessage
		_ = json.Unmarshal(raw, &elements)
		list := schema.Value{}
		for _, element := range elements {
			list = schema.AppendElement(list, encoded(t.Element(), element))
		}
		return list
	}
	var text string
	_ = json.Unmarshal(raw, &text)
	switch t.Kind {
	case schema.Text, schema.Printed:
		return append(schema.Value{}, text...)
	case schema.Bytes, schema.UUID:
		v, _ := hex.AppendDecode([]byte{}, []byte(text))
		return v
	}
	n, _ := new(big.Int).SetString(strings.Replace(text, ".", "", 1), 10)
	if t.Kind == schema.Float && t.Size == 32 {
		return binary.LittleEndian.AppendUint32(nil, math.Float32bits(float32(math.Float64frombits(n.Uint64()))))
	}
	v := n.Mod(n, new(big.Int).Lsh(big.NewInt(1), uint(8*t.Width()))).FillBytes(make([]byte, t.Width()))
	slices.Reverse(v)
	return v
}
