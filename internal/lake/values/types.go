// Package values turns logical types and values into the text that users read and write, and back.
// Reading is strict: nothing is rounded, cut short or guessed.
package values

import (
	"fmt"
	"strconv"
	"strings"

	"instep/internal/schema"
)

// names are the types without arguments. A type's first name is the one that is shown.
var names = []struct {
	t     schema.Type
	names []string
}{
	{schema.Type{Kind: schema.Bool}, []string{"boolean", "bool"}},
	{schema.Type{Kind: schema.Int, Size: 8}, []string{"tinyint"}},
	{schema.Type{Kind: schema.Int, Size: 16}, []string{"smallint"}},
	{schema.Type{Kind: schema.Int, Size: 32}, []string{"int", "integer"}},
	{schema.Type{Kind: schema.Int, Size: 64}, []string{"bigint", "long"}},
	{schema.Type{Kind: schema.Uint, Size: 8}, []string{"tinyint unsigned"}},
	{schema.Type{Kind: schema.Uint, Size: 16}, []string{"smallint unsigned"}},
	{schema.Type{Kind: schema.Uint, Size: 32}, []string{"int unsigned"}},
	{schema.Type{Kind: schema.Uint, Size: 64}, []string{"bigint unsigned"}},
	{schema.Type{Kind: schema.Float, Size: 32}, []string{"real", "float"}},
	{schema.Type{Kind: schema.Float, Size: 64}, []string{"double", "double precision"}},
	{schema.Type{Kind: schema.Date}, []string{"date"}},
	{schema.Type{Kind: schema.Timestamp, Size: 6}, []string{"timestamp"}},
	{schema.Type{Kind: schema.Instant, Size: 6}, []string{"timestamptz"}},
	{schema.Type{Kind: schema.UUID}, []string{"uuid"}},
	{schema.Type{Kind: schema.Bytes}, []string{"binary", "bytea"}},
	{schema.Type{Kind: schema.Text}, []string{"text", "string", "varchar"}},
}

// TypeName writes a type.
func TypeName(t schema.Type) string {
	if t.Array {
		return TypeName(t.Element()) + "[]"
	}
	for _, n := range names {
		if n.t == t {
			return n.names[0]
		}
	}
	switch t.Kind {
	case schema.Decimal:
		return fmt.Sprintf("decimal(%d,%d)", t.Size, t.Scale)
	case schema.Text:
		return fmt.Sprintf("varchar(%d)", t.Size)
	case schema.Timestamp, schema.Instant:
		return fmt.Sprintf("%s(%d)", TypeName(schema.Type{Kind: t.Kind, Size: 6}), t.Size)
	case schema.Number:
		return "numeric"
	case schema.Printed:
		return "text"
	}
	return string(t.Kind)
}

// ParseType reads a type's name, in any letter case.
func ParseType(text string) (schema.Type, error) {
	name, array := strings.CutSuffix(strings.ToLower(strings.Join(strings.Fields(text), " ")), "[]")
	name, arguments, hasArguments := strings.Cut(name, "(")
	t, ok := typeOf(strings.TrimSpace(name), strings.TrimSpace(arguments), hasArguments)
	t.Array = array
	if !ok {
		return t, fmt.Errorf("%q is not a type\n  use boolean, smallint, int, bigint, real, double, decimal(P,S), date, timestamp, "+
			"timestamptz, uuid, binary, text or varchar(N), with [] for a list", text)
	}
	return t, nil
}

func typeOf(name, arguments string, hasArguments bool) (t schema.Type, ok bool) {
	for _, n := range names {
		for _, spelling := range n.names {
			if spelling == name {
				t = n.t
				ok = true
			}
		}
	}
	if !hasArguments {
		return t, ok
	}
	arguments, closed := strings.CutSuffix(arguments, ")")
	first, second, two := strings.Cut(arguments, ",")
	size, err := strconv.Atoi(strings.TrimSpace(first))
	t.Size = size
	if err == nil && two {
		t.Scale, err = strconv.Atoi(strings.TrimSpace(second))
	}
	switch name {
	case "decimal", "numeric":
		t.Kind = schema.Decimal
		ok = size >= 1 && size <= schema.MaxDecimalDigits && t.Scale >= 0 && t.Scale <= size
	case "varchar":
		ok = !two && size >= 1
	case "timestamp", "timestamptz":
		ok = !two && size >= 0 && size <= 6
	default:
		ok = false
	}
	return t, ok && closed && err == nil
}
