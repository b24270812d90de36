package postgres_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"instep/internal/postgres"
	"instep/internal/schema"
)

type texts = *rapid.Generator[string]

func printing[T any](g *rapid.Generator[T]) texts {
	return rapid.Map(g, func(v T) string { return fmt.Sprint(v) })
}

func either(g texts, edges ...string) texts { return rapid.OneOf(g, g, rapid.SampledFrom(edges)) }

// inputs gives, for a type, texts that the server accepts and that a copy can hold.
func inputs() map[string]texts {
	first, last := time.Date(1, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
	moments := either(rapid.Map(rapid.Int64Range(first.UnixMicro(), last.UnixMicro()), func(micros int64) string {
		return time.UnixMicro(micros).UTC().Format("2006-01-02 15:04:05.999999")
	}), "0001-01-01", "9999-12-31 23:59:59", "1969-12-31 23:59:59.999999", "1582-10-10", "2000-02-29 00:00:00.1")
	words := either(rapid.StringMatching(`[a-c "\\,{}'é😀\t\n]{0,8}`), "", "NULL", "null")
	floats := []string{"NaN", "Infinity", "-Infinity", "-0", "1e-45", "3.4028235e38"}
	all := map[string]texts{
		"boolean": printing(rapid.Bool()), "oid": printing(rapid.Uint32()),
		"smallint": printing(rapid.Int16()), "integer": printing(rapid.Int32()),
		"bigint": either(printing(rapid.Int64()), "-9223372036854775808", "9223372036854775807", "999999999999999999", "-999999999999999999"),
		"real":   either(printing(rapid.Float32()), floats...), "float8": either(printing(rapid.Float64()), append(floats, "5e-324")...),
		"date": moments, "timestamp": moments, "timestamptz": moments, "timestamp(2)": moments,
		"uuid": rapid.StringMatching(`[0-9a-f]{32}`), "bytea": rapid.StringMatching(`\\x([0-9a-f]{2}){0,6}`),
		"text": words, "varchar(8)": words, "char(9)": words,
		"numeric": either(rapid.StringMatching(`-?[0-9]{1,90}\.[0-9]{0,9}`), "NaN", "Infinity"),
	}
	for _, d := range [][2]int{{1, 0}, {9, 9}, {9, 2}, {10, 0}, {18, 4}, {19, 1}, {38, 10}, {39, 0}, {76, 0}, {76, 38}, {76, 76}} {
		most := "0" + strings.Repeat("9", d[0]-d[1]) + "." + strings.Repeat("9", d[1])
		all[fmt.Sprintf("numeric(%d,%d)", d[0], d[1])] = either(rapid.StringMatching(fmt.Sprintf(`-?0[0-9]{0,%d}\.[0-9]{0,%d}`, d[0]-d[1], d[1])), most, "-"+most)
	}
	return all
}

func arrays(elements texts) texts {
	quoted := rapid.Map(elements, func(text string) string { return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"` })
	return rapid.Map(rapid.SliceOfN(either(quoted, "NULL"), 0, 5), func(parts []string) string { return "{" + strings.Join(parts, ",") + "}" })
}

// fromSent converts the server's binary format. It reports false for the types that it leaves to Format.
func fromSent(t schema.Type, sent []byte) (schema.Value, bool) {
	const daysTo2000 = 10957
	if t.Array || t.Kind == schema.Decimal || t.Kind == schema.Printed {
		return nil, false
	}
	switch t.Kind {
	case schema.Date:
		return binary.LittleEndian.AppendUint32(nil, binary.BigEndian.Uint32(sent)+daysTo2000), true
	case schema.Timestamp, schema.Instant:
		return binary.LittleEndian.AppendUint64(nil, binary.BigEndian.Uint64(sent)+daysTo2000*24*60*60*1e6), true
	case schema.Int, schema.Uint, schema.Float:
		v := slices.Clone(sent)
		slices.Reverse(v)
		return v, t.Size != 64 || t.Kind != schema.Float || !math.IsNaN(math.Float64frombits(binary.BigEndian.Uint64(sent))) // NaN has many encodings
	}
	return sent, true
}

func TestParseAgreesWithTheServer(t *testing.T) {
	s := connect(t)
	for scalar, input := range inputs() {
		for native, input := range map[string]texts{scalar: input, scalar + "[]": arrays(input)} {
			t.Run(native, rapid.MakeCheck(func(t *rapid.T) {
				c, err := s.cast(native, input.Draw(t, "input"))
				if err != nil {
					t.Fatal(err)
				}
				v, err := new(postgres.Parser).Parse(&c.logical, c.printed)
				if width := c.logical.Width(); err != nil || v == nil || width > 0 && len(v) != width {
					t.Fatalf("%q gives %x, %v", c.printed, v, err)
				}
				if want, known := fromSent(c.logical, c.sent); known && !bytes.Equal(v, want) {
					t.Fatalf("%q gives %x, and the server sends %x", c.printed, v, want)
				}
				if back, err := s.cast(native, c.logical.Format(v)); err != nil || !bytes.Equal(back.printed, c.printed) {
					t.Fatalf("%q comes back through %q as %q, %v", c.printed, c.logical.Format(v), back.printed, err)
				}
			}))
		}
	}
}

func TestParseNamesWhatACopyCannotHold(t *testing.T) {
	s := connect(t)
	for _, test := range []struct {
		why     string
		natives []string
		inputs  []string
	}{
		{"infinite, or too far", []string{"date", "timestamp", "timestamptz"}, []string{"infinity", "-infinity", "0001-12-31 BC", "10000-01-01"}},
		{"infinite, or too far", []string{"date[]", "timestamptz[]"}, []string{"{2020-01-01,infinity}", `{"0044-03-15 BC"}`}},
		{"no decimal type has", []string{"numeric(10,2)"}, []string{"NaN"}},
		{"no decimal type has", []string{"numeric(10,2)[]"}, []string{"{1,NaN}"}},
		{"one-dimensional array", []string{"integer[]", "text[]"}, []string{"{{1},{2}}", "[0:1]={1,2}"}},
	} {
		for _, native := range test.natives {
			for _, input := range test.inputs {
				c, err := s.cast(native, input)
				if err != nil {
					t.Fatal(err)
				}
				if v, err := new(postgres.Parser).Parse(&c.logical, c.printed); err == nil || !strings.Contains(err.Error(), test.why) {
					t.Errorf("%s %s gives %x, %v; want an error that says %q", native, c.printed, v, err, test.why)
				}
			}
		}
	}
}

func TestParseRefusesWhatItWouldMisread(t *testing.T) {
	moment := schema.Type{Kind: schema.Instant, Size: 6}
	for logical, inputs := range map[schema.Type][]string{
		{Kind: schema.Bool}:                       {"", "1", "yes"},
		{Kind: schema.Int, Size: 16}:              {"", "-", "32768", "-32769", "1.5", "1e3"},
		{Kind: schema.Int, Size: 64}:              {"9223372036854775808"},
		{Kind: schema.Decimal, Size: 4, Scale: 2}: {"100", "0.001", "1.x", "1x", " 1"},
		{Kind: schema.Date}:                       {"02/29/2024", "29-02-2024"},
		{Kind: schema.Bytes}:                      {"abcd", `\001`, `\x1`},
		{Kind: schema.Int, Size: 32, Array: true}: {"{12", "{1,,2}"},
		moment: {"2024-02-29 12:00:00+01", "2024-02-29 12:00:00+00:30", "Thu Feb 29 12:00:00 2024 UTC"},
	} {
		for _, input := range inputs {
			if v, err := new(postgres.Parser).Parse(&logical, []byte(input)); err == nil {
				t.Errorf("%+v reads %q as %s", logical, input, logical.Format(v))
			}
		}
	}
}

func TestMalformedTextNeverPanics(t *testing.T) {
	s := connect(t)
	for scalar, input := range inputs() {
		for native, input := range map[string]texts{scalar: input, scalar + "[]": arrays(input)} {
			c, err := s.cast(native, input.Example(0))
			if err != nil {
				t.Fatal(err)
			}
			t.Run(native, rapid.MakeCheck(func(t *rapid.T) {
				text := rapid.OneOf(input, rapid.Just(string(c.printed))).Draw(t, "text")
				junk := rapid.OneOf(rapid.StringMatching(`[-+.,:{}"\\ 0-9x]{0,4}`), rapid.String()).Draw(t, "junk")
				for cut := range len(text) + 1 {
					for _, damaged := range []string{text[:cut] + junk, junk + text[cut:], text[:cut] + junk + text[min(cut+len(junk), len(text)):]} {
						if v, err := new(postgres.Parser).Parse(&c.logical, slices.Clip([]byte(damaged))); err == nil {
							c.logical.Format(v)
						}
					}
				}
			}))
		}
	}
}

func TestValuesLastUntilReset(t *testing.T) {
	var parser postgres.Parser
	bigint := schema.Type{Kind: schema.Int, Size: 64}
	for range 2 {
		values := make([]schema.Value, 1000)
		for i := range values {
			var err error
			values[i], err = parser.Parse(&bigint, []byte(strconv.Itoa(i)))
			if err != nil {
				t.Fatal(err)
			}
		}
		for i, v := range values {
			if v.Int64() != int64(i) {
				t.Fatalf("value %d has become %d", i, v.Int64())
			}
		}
		parser.Reset()
	}
}
