package sinktest

import (
	"strconv"
	"strings"

	"instep/internal/change"
	"instep/internal/schema"
)

// sample is a type and values at its edges. Dates keep to the years that every sink must have.
type sample struct {
	t      schema.Type
	values []string
}

func samples() []sample {
	moments := []string{"1900-01-01 00:00:00", "2299-12-31 23:59:59.999999", "1969-12-31 23:59:59.999999", "1970-01-01 00:00:00"}
	scalars := []sample{
		{schema.Type{Kind: schema.Bool}, []string{"1", "0"}},
		{int16Type, []string{"-32768", "32767", "0"}},
		{int32Type, []string{"-2147483648", "2147483647", "0"}},
		{int64Type, []string{"-9223372036854775808", "9223372036854775807", "0"}},
		{schema.Type{Kind: schema.Uint, Size: 32}, []string{"4294967295", "0"}},
		{schema.Type{Kind: schema.Uint, Size: 64}, []string{"18446744073709551615", "0"}},
		{schema.Type{Kind: schema.Float, Size: 32}, []string{"NaN", "-0", "1e-45", "3.4028235e38", "Inf", "-Inf", "0.1"}},
		{schema.Type{Kind: schema.Float, Size: 64}, []string{"-0", "NaN", "5e-324", "1.7976931348623157e308", "Inf", "-Inf", "0.1"}},
		{schema.Type{Kind: schema.Date}, []string{"1900-01-01", "2299-12-31", "1969-12-31", "1970-01-01"}},
		{schema.Type{Kind: schema.Timestamp, Size: 6}, moments},
		{schema.Type{Kind: schema.Instant, Size: 6}, moments},
		{schema.Type{Kind: schema.UUID}, []string{"00112233-4455-6677-8899-aabbccddeeff", "00000000-0000-0000-0000-000000000000"}},
		{schema.Type{Kind: schema.Bytes}, []string{"\x00\xff\xfe'\\", "", "\x00"}},
		{textType, []string{"", "'\"`\\ \n\t? $1 {a:String} é 😀 ", "NULL", `\N`, strings.Repeat("long ", 2000)}},
		{schema.Type{Kind: schema.Printed}, []string{`{"a": [1, null]}`, ""}},
	}
	for _, t := range []schema.Type{decimal(1, 0), decimal(9, 9), decimal(18, 2), decimal(38, 10), decimal(schema.MaxDecimalDigits, 38)} {
		most := "0" + strings.Repeat("9", t.Size-t.Scale) + "." + strings.Repeat("9", t.Scale)
		scalars = append(scalars, sample{t, []string{"-" + most, most, "0"}})
	}
	all := scalars
	for _, scalar := range scalars {
		all = append(all, sample{arrayOf(scalar.t), []string{array(append([]string{null}, scalar.values...)...), array(), array(null), array(scalar.values[0])}})
	}
	return all
}

func valuesRoundTrip(s *subject) {
	t := table("t", 1, column("id", int32Type))
	rows := make([]row, 8)
	for i := range rows {
		rows[i] = row{strconv.Itoa(i)}
	}
	for n, sample := range samples() {
		t = added(t, column(numbered(string(sample.t.Kind), n), sample.t))
		for i := range rows {
			value := null
			if i < len(sample.values) {
				value = sample.values[i]
			}
			rows[i] = append(rows[i], value)
		}
	}
	s.shows(s.create(t, rows...), rows...)

	// In a keyless table every value takes part in telling which row a deletion means.
	keyless := clone(t)
	keyless.ID = "keyless"
	keyless.Name.Table = "keyless"
	keyless.Key = nil
	g := s.create(keyless, append(rows, rows...)...)
	var deletions []event
	for _, r := range rows {
		deletions = append(deletions, s.next(change.Delete, r...))
	}
	s.write(g, deletions...)
	s.shows(g, rows...)
}

func fillsRoundTrip(s *subject) {
	g := s.create(table("t", 1, column("id", int32Type)), row{"1"})
	t := g.Table
	fill := fills{}
	want := row{"1"}
	for _, sample := range samples() {
		values := sample.values
		if sample.t.Array && sample.t.Kind != schema.Text {
			values = values[:1]
		}
		for _, value := range values {
			t = added(t, column(numbered(string(sample.t.Kind), len(want)), sample.t))
			want = append(want, value)
			fill[t.LastID] = value
		}
	}
	g = s.evolve(g, t, fill)
	s.write(g, s.next(change.Insert, "2"))
	s.shows(g, want, row{"2"})
}
