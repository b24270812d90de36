package mask

import (
	"testing"

	"instep/internal/schema"
)

func TestPatterns(t *testing.T) {
	for _, test := range []struct {
		patterns      Patterns
		schema, table string
		want          bool
	}{
		{nil, "public", "orders", true},
		{Patterns{"p*"}, "public", "orders", false},
		{Patterns{"p*"}, "public", "parts", true},
		{Patterns{"!*log*"}, "catalog", "orders", true},
		{Patterns{"public.orders"}, "public", "orders", true},
		{Patterns{"public.orders"}, "sales", "orders", false},
		{Patterns{"public.order"}, "public", "orders", false},
		{Patterns{"orders"}, "sales", "orders", true},
		{Patterns{"sales"}, "sales", "orders", false},
		{Patterns{"public.*"}, "public", "orders", true},
		{Patterns{"public.*"}, "publications", "orders", false},
		{Patterns{"*.orders"}, "sales", "orders", true},
		{Patterns{"*"}, "sales", "orders", true},
		{Patterns{"users", "orders"}, "public", "orders", true},
		{Patterns{"order?"}, "public", "orders", true},
		{Patterns{"order?"}, "public", "order", false},
		{Patterns{"gr??e"}, "public", "größe", true},
		{Patterns{"PUBLIC.Ärger"}, "public", "äRGER", true},

		{Patterns{"!orders"}, "public", "orders", false},
		{Patterns{"!orders"}, "public", "users", true},
		{Patterns{"public.*", "!*_old"}, "public", "orders_old", false},
		{Patterns{"!*_old", "public.*"}, "public", "orders_old", false},
		{Patterns{"public.*", "!*_old"}, "public", "orders", true},
		{Patterns{"public.*", "!*_old"}, "sales", "orders", false},

		{Patterns{"a*"}, "public", "a/b", true},
		{Patterns{"a?b"}, "public", "a/b", true},
		{Patterns{"a/b"}, "public", "a/b", true},
		{Patterns{"public.a.b"}, "public", "a.b", true},
		{Patterns{"[ab]"}, "public", "a", false},
		{Patterns{"[ab]"}, "public", "[ab]", true},
		{Patterns{"a["}, "public", "a[", true},
		{Patterns{`a\*`}, "public", `a\b`, true},
	} {
		name := schema.Name{Schema: test.schema, Table: test.table}
		if got := test.patterns.Match(name); got != test.want {
			t.Errorf("%q matching %s: got %v, want %v", test.patterns, name, got, test.want)
		}
	}
}
