package plan

import (
	"context"
	"slices"
	"strings"

	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
)

// resolve returns what unit i amounts to: for an EXECUTE whose text is certain, the ALTER or query that it runs.
func resolve(ctx context.Context, v *preview, s *script.Script, i int) (script.Unit, error) {
	expression := s.PreparedText(i)
	if expression == nil {
		return s.Units[i], nil
	}
	text, known, err := v.value(ctx, expression)
	if !known || v.stale && isVariable(expression[0]) {
		return s.Units[i], err
	}
	u := s.Executing(i, text)
	if u.Alter == nil && !isQuery(u.Parts[0].Tokens()) {
		return s.Units[i], nil
	}
	return u, nil
}

// choosesAlter reports whether unit i is an EXECUTE of a variable whose every branch is an ALTER or does nothing.
func choosesAlter(s *script.Script, i int) bool {
	expression := s.PreparedText(i)
	if expression == nil {
		return false
	}
	for _, u := range slices.Backward(s.Units[:i]) {
		if u.Kind != syntax.Session {
			return false
		}
		ts := u.Parts[0].Tokens()
		if ts.HasPrefix("SET") && strings.EqualFold(ts.At(1).Text, expression[0].Text) {
			return everyBranch(ts.From(2).Skip(":").Skip("="), func(text string, whole bool) bool {
				return isHarmless(s.Executing(i, text), whole)
			})
		}
	}
	return false
}

// isHarmless reports whether a statement, or its beginning, is an ALTER that can be online or a query of no table.
func isHarmless(u script.Unit, whole bool) bool {
	ts := u.Parts[0].Tokens()
	if u.Alter != nil {
		return !u.Alter.Has(syntax.Maintenance)
	}
	if whole {
		return isQuery(ts) && !ts.Contains("FROM")
	}
	return ts.HasPrefix("ALTER", "TABLE") || ts.HasPrefix("DROP", "INDEX") || ts.HasPrefix("CREATE") && ts.Contains("INDEX")
}

// everyBranch follows IF to the strings that an expression can give, and reports whether all pass the test.
// Of a CONCAT it has only the beginning.
func everyBranch(ts syntax.Tokens, test func(text string, whole bool) bool) bool {
	ts = ts.Skip("SELECT")
	if ts.HasPrefix("(") {
		inside, rest := ts.Parenthesised()
		return len(rest) == 0 && everyBranch(inside, test)
	}
	if len(ts) == 1 && ts[0].Kind == syntax.String {
		return test(ts[0].Unescaped(syntax.Mode{}), true)
	}
	inside, rest := ts.From(1).Parenthesised()
	arguments := inside.List()
	switch {
	case len(rest) > 0 && !rest.HasPrefix("FROM"):
		return false
	case ts.HasPrefix("IF", "(") && len(arguments) == 3:
		return everyBranch(arguments[1], test) && everyBranch(arguments[2], test)
	case ts.HasPrefix("CONCAT", "(") && inside.At(0).Kind == syntax.String:
		return test(inside[0].Unescaped(syntax.Mode{}), false)
	}
	return false
}
