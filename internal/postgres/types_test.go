package postgres_test

import (
	"testing"

	"instep/internal/schema"
)

func TestTypeOf(t *testing.T) {
	s, printed := connect(t), schema.Type{Kind: schema.Printed}
	const day = "2024-02-29"
	for _, test := range []struct {
		native, value string
		want          schema.Type
	}{
		{"boolean", "t", schema.Type{Kind: schema.Bool}},
		{"smallint", "0", schema.Type{Kind: schema.Int, Size: 16}},
		{"integer", "0", schema.Type{Kind: schema.Int, Size: 32}},
		{"bigint", "0", schema.Type{Kind: schema.Int, Size: 64}},
		{"oid", "0", schema.Type{Kind: schema.Uint, Size: 32}},
		{"real", "0", schema.Type{Kind: schema.Float, Size: 32}},
		{"double precision", "0", schema.Type{Kind: schema.Float, Size: 64}},
		{"numeric(1)", "0", schema.Type{Kind: schema.Decimal, Size: 1}},
		{"numeric(12, 2)", "0", schema.Type{Kind: schema.Decimal, Size: 12, Scale: 2}},
		{"numeric(76, 76)", "0", schema.Type{Kind: schema.Decimal, Size: 76, Scale: 76}},
		{"numeric(77, 2)", "0", printed},
		{"numeric(3, 5)", "0", printed},
		{"numeric(5, -2)", "0", printed},
		{"numeric(76, -1000)", "0", printed},
		{"numeric", "0", printed},
		{"date", day, schema.Type{Kind: schema.Date}},
		{"timestamp", day, schema.Type{Kind: schema.Timestamp, Size: 6}},
		{"timestamp(0)", day, schema.Type{Kind: schema.Timestamp}},
		{"timestamptz", day, schema.Type{Kind: schema.Instant, Size: 6}},
		{"timestamptz(3)", day, schema.Type{Kind: schema.Instant, Size: 3}},
		{"uuid", "00112233-4455-6677-8899-aabbccddeeff", schema.Type{Kind: schema.UUID}},
		{"bytea", "a", schema.Type{Kind: schema.Bytes}},
		{"text", "a", schema.Type{Kind: schema.Text}},
		{"varchar", "a", schema.Type{Kind: schema.Text}},
		{"varchar(1)", "a", schema.Type{Kind: schema.Text, Size: 1}},
		{"char(3)", "a", printed},
		{"jsonb", "1", printed},
		{"interval", "1 day", printed},
		{"time(3)", "12:00", printed},
		{"money", "1", printed},
	} {
		for _, array := range []bool{false, true} {
			if array {
				test.native += "[]"
				test.value = "{}"
				test.want.Array = true
			}
			if got, err := s.cast(test.native, test.value); err != nil || got.logical != test.want {
				t.Errorf("%s: got %+v, %v; want %+v", test.native, got.logical, err, test.want)
			}
		}
	}
}
