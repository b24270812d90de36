package create

import "testing"

func TestTypesAgree(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"Array(Enum8('a' = -1))", "Array(Nullable(Enum8('b' = -1, 'c' = 2)))"}: true,
		{"Tuple(a DateTime64(3))", "Tuple(a DateTime64(3, 'UTC'))"}:             true,
		{"AggregateFunction(1, sum, UInt8)", "AggregateFunction(sum, UInt8)"}:   true,
		{"UInt64", "SimpleAggregateFunction(sum, UInt64)"}:                      true,
		{"Enum8('a' = 1, 'b' = 2)", "Enum8('a' = 1)"}:                           false,
		{"DateTime64(3)", "DateTime64(6)"}:                                      false,
		{"Map(String, UInt8)", "Map(String, UInt16)"}:                           false,
		{"Decimal(9, 2)", "Decimal(9, 3)"}:                                      false,
		{"Nullable(UInt8)", "Nullable(String)"}:                                 false,
		{"AggregateFunction(sum, UInt8)", "AggregateFunction(quantile, UInt8)"}: false,
	} {
		if agree(pair[0], pair[1]) != want {
			t.Errorf("%s in a part and %s in the table: want %t", pair[0], pair[1], want)
		}
	}
}
