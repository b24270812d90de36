package alter

import (
	"context"
	"slices"
	"strings"

	"instep/internal/clickhouse/syntax"
)

// EndsInside implements migrate.Lexer. ClickHouse has no routines with statements in them.
func (d *Database) EndsInside(_ context.Context, sql string) (bool, error) {
	tokens, unclosed := syntax.Lex(sql)
	return unclosed != nil || slices.ContainsFunc(tokens, opensHeredoc), nil //nolint:nilerr // the lexer fails only at a quote or comment with no end
}

// opensHeredoc reports whether a token begins with $tag$. The lexer takes that for a word if it finds no end.
func opensHeredoc(t syntax.Token) bool {
	rest, found := strings.CutPrefix(t.Value, "$")
	return t.Kind == syntax.Word && found && strings.Contains(rest, "$")
}
