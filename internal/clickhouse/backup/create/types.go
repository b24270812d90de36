package create

import (
	"slices"
	"strings"

	"instep/internal/clickhouse/syntax"
)

// agree reports whether values of a stored type mean the same in the table's.
func agree(stored, table string) bool {
	if stored == table {
		return true
	}
	a, _ := syntax.Lex(stored) // the server has printed both
	b, _ := syntax.Lex(table)
	return typesAgree(a, b)
}

// storedAs gives the types that the server changes to a number without rewriting anything.
var storedAs = map[string]string{"Enum8": "Int8", "Enum16": "Int16", "Date": "UInt16", "DateTime": "UInt32", "Bool": "UInt8"}

func typesAgree(stored, table syntax.Tokens) bool {
	a, as := unwrap(stored)
	b, bs := unwrap(table)
	switch {
	case a != b:
		return storedAs[a] == b || storedAs[b] == a
	case a == "JSON" || a == "Object" || a == "Dynamic" || a == "DateTime":
		return true
	case a == "DateTime64":
		return len(as) > 0 && len(bs) > 0 && sameTokens(as[0], bs[0])
	case a == "Enum8" || a == "Enum16": // each number must still have a name
		return !slices.ContainsFunc(as, func(element syntax.Tokens) bool {
			return !slices.ContainsFunc(bs, func(other syntax.Tokens) bool { return sameTokens(element[1:], other[1:]) })
		})
	case a == "Array" || a == "Map" || a == "Tuple" || a == "Nested" || a == "Variant" || a == "AggregateFunction":
		return slices.EqualFunc(as, bs, typesAgree)
	}
	return slices.EqualFunc(as, bs, sameTokens)
}

// unwrap gives a type's name and arguments, without what does not change its values.
func unwrap(ts syntax.Tokens) (name string, arguments []syntax.Tokens) {
	if ts.At(1).IsName() { // an element of a tuple, after its name
		ts = ts[1:]
	}
	if len(ts) == 0 {
		return "", nil
	}
	name = ts[0].Value
	arguments = ts[1:].Inside().Split(",")
	switch {
	case len(arguments) == 0:
	case name == "Nullable" || name == "LowCardinality" || name == "SimpleAggregateFunction":
		return unwrap(arguments[len(arguments)-1])
	case name == "AggregateFunction" && isDigits(arguments[0][0].Value): // the version of its state
		arguments = arguments[1:]
	}
	return name, arguments
}

func sameTokens(a, b syntax.Tokens) bool {
	return slices.EqualFunc(a, b, func(x, y syntax.Token) bool { return x.Value == y.Value })
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
