package syntax_test

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/syntax"
)

func lex(t *testing.T, text string) syntax.Tokens {
	t.Helper()
	tokens, err := syntax.Lex(text)
	if err != nil {
		t.Fatal(err)
	}
	return tokens
}

func TestEndsOfStatements(t *testing.T) {
	const text = "\ufeff-- a;\r\nSELECT ';\\';'';', `;`;; /* ; /* ; */ ; */ # ;\n// ;\nSELECT $x$;$x$, \";\" ; "
	var got []string
	for _, statement := range lex(t, text).Split(";") {
		got = append(got, statement.In(text))
	}
	if want := []string{"SELECT ';\\';'';', `;`", `SELECT $x$;$x$, ";"`}; !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
	for _, open := range []string{"SELECT 'a\\'", "SELECT `a", "/* /* */"} {
		if _, err := syntax.Lex(open); err == nil {
			t.Errorf("%s is accepted", open)
		}
	}
}

func TestQuotesAreUndone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := string(rapid.SliceOf(rapid.SampledFrom([]byte("a'`\"\\x41\x00\n\xff"))).Draw(t, "value"))
		tokens, err := syntax.Lex(clickhouse.Ident(value) + " " + clickhouse.Literal(value))
		if err != nil || len(tokens) != 2 || tokens[0].Value != value || tokens[1].Value != value {
			t.Fatalf("got %+v and %v", tokens, err)
		}
	})
}

func TestUnreplicated(t *testing.T) {
	for engine, want := range map[string]string{
		"ReplicatedMergeTree('/ch/{shard}/t', '{replica}')":        "MergeTree()",
		"ReplicatedReplacingMergeTree('/p', 'r', version, gone)":   "ReplacingMergeTree(version, gone)",
		"ReplicatedSummingMergeTree('/p', 'r', (a, b))":            "SummingMergeTree((a, b))",
		"ReplicatedGraphiteMergeTree('/p', 'r', 'rollup')":         "GraphiteMergeTree('rollup')",
		"ReplicatedVersionedCollapsingMergeTree(sign, my_version)": "VersionedCollapsingMergeTree(sign, my_version)",
		"ReplicatedMergeTree":                                      "MergeTree",
		"ReplacingMergeTree(v)":                                    "ReplacingMergeTree(v)",
	} {
		const columns = "(`ENGINE` String DEFAULT 'ENGINE = Replicated') ENGINE = "
		d, err := syntax.ReadDefinition("CREATE TABLE d.t UUID 'x' " + columns + engine + " ORDER BY a")
		if got := d.Unreplicated().Body; err != nil || got != columns+want+" ORDER BY a" {
			t.Errorf("%s gives %s, %v", engine, got, err)
		}
	}
}

func TestMapNames(t *testing.T) {
	// In each text # is the old database where it must become the new one, and ~ where it must stay.
	for _, text := range []string{
		"TO `#`.t (x UInt8) AS SELECT `#`.t.x, ~.column, a.~.t, '~.t' FROM `#`.other JOIN `#`.t ARRAY JOIN ~.list WHERE x IN (`#`.t)",
		"DEFAULT dictGet('#.t', '~.t', joinGet('#.t', 'v', 1))",
		"ENGINE = Distributed('~', '#', 't', rand())", "ENGINE = Buffer('#', 't', 1)", "ENGINE = Merge('#', '^t')", "ENGINE = Dictionary('#.t')", "ENGINE = MySQL('h', '~', 't')",
		"SOURCE(CLICKHOUSE(TABLE 't' DB '#'))", "SOURCE(CLICKHOUSE(HOST 'far' TABLE 't' DB '~'))", "SOURCE(MYSQL(DB '~'))",
		"SOURCE(CLICKHOUSE(QUERY 'SELECT \\'~.t\\' FROM \\`#\\`.t'))",
	} {
		text = strings.ReplaceAll(text, "\\`", "`")
		got := syntax.MapNames(strings.NewReplacer("#", "old", "~", "old").Replace(text), func(name clickhouse.Name, sure bool) clickhouse.Name {
			if name.Database == "old" && (sure || name.Table == "t") {
				name.Database = "new"
			}
			return name
		})
		if want := strings.NewReplacer("#", "new", "~", "old").Replace(text); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestUnrepeatable(t *testing.T) {
	for command, want := range map[string]string{
		"(DELETE WHERE d < (today() - 7))":              "calls today()",
		"(UPDATE u = generateUUIDv4() WHERE 1)":         "calls generateUUIDv4()",
		"(DELETE WHERE id IN (d.gone))":                 "reads a table",
		"(UPDATE x = (SELECT max(x) FROM d.t) WHERE 1)": "reads a table",
		"(UPDATE now = 'rand()' WHERE x IN (1.5, 2))":   "",
		"(MATERIALIZE COLUMN a)":                        "",
		"(MATERIALIZE COLUMN b)":                        "calls today()",
		"(DELETE IN PARTITION 1 WHERE 1)":               "",
	} {
		if got := syntax.ReadCommand(lex(t, command)).Unrepeatable(syntax.Definition{Body: "(`a` Date DEFAULT 1, `b` Date DEFAULT today()) ENGINE = MergeTree"}); got != want {
			t.Errorf("%s: got %q", command, got)
		}
	}
}

func TestRedact(t *testing.T) {
	// Each '#' must be hidden.
	for _, text := range []string{
		"CREATE USER u IDENTIFIED WITH sha256_password BY '#'", "CREATE NAMED COLLECTION c AS k = '#'", "SET s3_secret_access_key = '#'",
		"INSERT INTO t SELECT 'a', * FROM url('#')", "SELECT * FROM icebergS3Cluster('#', '#')", "CREATE TABLE t (a Enum('a' = 1)) ENGINE = URL('#', CSV)",
		"CREATE TABLE t (a UInt8) ENGINE Kafka SETTINGS kafka_broker_list = '#'", "ALTER TABLE t MODIFY SETTING kafka_sasl_password = '#'",
		"ALTER TABLE t UPDATE url = 'a', s = tryDecrypt('#', s, '#') WHERE 1", "SOURCE(CLICKHOUSE(USER 'u' PASSWORD '#'))",
		"ALTER TABLE t MOVE PARTITION 1 TO DISK 'cold'", "CREATE TABLE t (url String DEFAULT 'a', password String COMMENT 'b')",
	} {
		if got, want := syntax.Redact(text+" -- #"), strings.ReplaceAll(text, "#", syntax.Hidden); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
