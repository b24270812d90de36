package postgres_test

import (
	"bytes"
	"testing"

	"instep/internal/postgres"
	"instep/internal/schema"
)

var fuzzedTypes = []schema.Type{
	{Kind: schema.Bool}, {Kind: schema.Int, Size: 16}, {Kind: schema.Int, Size: 64}, {Kind: schema.Uint, Size: 32}, {Kind: schema.Float, Size: 32},
	{Kind: schema.Decimal, Size: 9, Scale: 2}, {Kind: schema.Decimal, Size: 76, Scale: 38}, {Kind: schema.Date}, {Kind: schema.Timestamp, Size: 6},
	{Kind: schema.Instant, Size: 6}, {Kind: schema.UUID}, {Kind: schema.Bytes}, {Kind: schema.Text},
}

// FuzzValues checks that a value which is accepted has its type's width, and survives being printed.
func FuzzValues(f *testing.F) {
	for kind, seed := range []string{"t", "-32768", "9223372036854775807", "7", "1e-45", "-1234567.89", "0.5", "2000-02-29", "1969-12-31 23:59:59.9",
		"0001-01-01 00:00:00+00", "5e1c0a52-0000-4000-8000-000000000001", `\x00ff`, "é"} {
		f.Add(seed, uint8(kind), false)
		f.Add(`{"`+seed+`",NULL}`, uint8(kind), true)
	}
	f.Fuzz(func(t *testing.T, text string, kind uint8, array bool) {
		typ := fuzzedTypes[int(kind)%len(fuzzedTypes)]
		typ.Array = array
		var parser postgres.Parser
		v, err := parser.Parse(&typ, append([]byte{}, text...))
		if err != nil {
			return
		}
		if typ.Width() > 0 && len(v) != typ.Width() {
			t.Fatalf("%q has %d bytes as %v", text, len(v), typ)
		}
		if again, err := parser.Parse(&typ, append([]byte{}, typ.Format(v)...)); err == nil && !bytes.Equal(again, v) {
			t.Fatalf("%q prints as %s, and then as %s", text, typ.Format(v), typ.Format(again))
		}
	})
}
