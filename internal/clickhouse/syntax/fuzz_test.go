package syntax_test

import (
	"testing"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

// FuzzStatements reads any text as a script, a command and a definition, and then as a name and a string.
func FuzzStatements(f *testing.F) {
	for _, seed := range []string{"CREATE TABLE a.b UUID 'x' (c Int8) ENGINE = ReplicatedMergeTree('/p', 'r', v) ORDER BY c", "UPDATE a = now(), b = $x$;$x$ WHERE 1; /* /* */ */",
		"CREATE MATERIALIZED VIEW v REFRESH EVERY 1 DAY TO INNER UUID 'x' AS SELECT dictGet('a.b', 1) FROM `a`.t", "RENAME COLUMN IF EXISTS a.b TO c",
		"CREATE DICTIONARY d (a Int8) SOURCE(CLICKHOUSE(DB 'a' TABLE 'b' PASSWORD '[HIDDEN]'))"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if same := syntax.MapNames(text, func(name clickhouse.Name, _ bool) clickhouse.Name { return name }); same != text {
			t.Errorf("with no name changed, it becomes %q", same)
		}
		syntax.MapNames(text, func(name clickhouse.Name, _ bool) clickhouse.Name { name.Database = "other"; return name })
		if ts, err := syntax.Lex(text); err == nil {
			for _, statement := range ts.Split(";") {
				statement.In(text)
				syntax.ReadCommand(statement).Unrepeatable(syntax.Definition{})
			}
		}
		if d, err := syntax.ReadDefinition(text); err == nil {
			d.Unreplicated().Unrefreshed().WithInner("u").Target()
			d.HidesSecret()
		}
		ts, err := syntax.Lex(clickhouse.Literal(text) + " " + clickhouse.Ident(text))
		if err != nil || len(ts) != 2 || ts[0].Value != text || ts[1].Value != text {
			t.Errorf("quoted, it reads as %v, %v", ts, err)
		}
	})
}
