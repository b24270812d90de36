package schema_test

import (
	"errors"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"instep/internal/schema"
)

func TestNumbersSurviveEncoding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, schema.MaxDecimalDigits).Draw(t, "size")
		scale := rapid.IntRange(0, size).Draw(t, "scale")
		text := rapid.StringMatching(fmt.Sprintf(`-?0[0-9]{0,%d}\.[0-9]{0,%d}0{0,3}`, size-scale, scale)).Draw(t, "text")
		exact, _ := new(big.Rat).SetString(text)
		padded := exact.FloatString(scale)
		shortest := strings.TrimSuffix(strings.TrimRight(exact.FloatString(scale+1), "0"), ".")

		v, err := schema.AppendNumber(nil, &schema.Type{Kind: schema.Decimal, Size: size, Scale: scale}, []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if got := string(schema.AppendDecimalText(nil, v, scale)); got != padded {
			t.Fatalf("it prints as %s, want %s", got, padded)
		}
		if got := string(schema.AppendDecimalAsNumber([]byte("10"), v, scale)); got != "10"+shortest {
			t.Fatalf("the Decimal as a Number after 10 is %s, want %s", got, shortest)
		}
		if got, _ := schema.AppendNumber(nil, &schema.Type{Kind: schema.Number}, []byte(text)); string(got) != shortest {
			t.Fatalf("as a Number it is %s, want %s", got, shortest)
		}
	})
}

func TestNumbersAreNeverRounded(t *testing.T) {
	decimal := &schema.Type{Kind: schema.Decimal, Size: 6, Scale: 2}
	for text, want := range map[string]error{"0.001": schema.ErrDigits, "10000": schema.ErrDigits, "NaN": schema.ErrNotFinite, "-Infinity": schema.ErrNotFinite, "-$1,234.50": nil} {
		if _, err := schema.AppendNumber(nil, decimal, []byte(text)); !errors.Is(err, want) {
			t.Errorf("%s gives %v, want %v", text, err, want)
		}
	}
}

func TestMoneyCountsInTheLastPlace(t *testing.T) {
	for scale, want := range map[int]string{0: "-123450", 2: "-1234.50", 3: "-123.450"} {
		money := schema.Type{Kind: schema.Decimal, Size: 19, Scale: scale}
		v, err := schema.AppendNumber(nil, &money, []byte("-$1,234.50"))
		if got := money.Format(v); err != nil || got != want {
			t.Errorf("with scale %d it is %s (%v), want %s", scale, got, err, want)
		}
	}
}

func TestNumbersCostNoAllocation(t *testing.T) {
	decimal, number := &schema.Type{Kind: schema.Decimal, Size: 76, Scale: 38}, &schema.Type{Kind: schema.Number}
	text := []byte("-1234.50")
	encoded := make([]byte, 0, 100)
	printed := make([]byte, 0, 100)
	allocations := testing.AllocsPerRun(10, func() {
		encoded, _ = schema.AppendNumber(encoded[:0], decimal, text)
		printed, _ = schema.AppendNumber(printed[:0], number, text)
		printed = schema.AppendDecimalAsNumber(printed, encoded, decimal.Scale)
	})
	if allocations > 0 || string(printed) != "-1234.5-1234.5" {
		t.Errorf("%v allocations give %s", allocations, printed)
	}
}
