package syntax

import (
	"slices"
	"strings"

	"instep/internal/clickhouse"
)

// Mapping gives the name to write in place of one that a text has. Sure is false where the two words
// might be a table's alias and its column. The table is empty where only a database is named.
type Mapping func(name clickhouse.Name, sure bool) clickhouse.Name

// MapNames passes each full name in a definition or a mutation through a mapping. It finds those in
// queries, in the arguments of dictGet, joinGet and the engines that read other tables, and in the
// source of a dictionary that reads this server. A text that cannot be read stays as it is.
func MapNames(text string, mapping Mapping) string {
	ts, _ := Lex(text)
	m := mapper{mapping: mapping}
	for i, t := range ts {
		name := strings.ToLower(t.Value)
		var arguments Tokens
		if t.Kind == Word && ts.At(i+1).Is("(") && readsTables(name) {
			arguments = ts[i+1:].Inside()
		}
		switch {
		case t.IsName() && !ts.At(i-1).Is(".") && ts.At(i+1).Is(".") && ts.At(i+2).IsName():
			sure := i > 0 && ts[i-1:].Begins("FROM", "TO", "JOIN") && !ts.At(i-2).Is("ARRAY") && !ts.At(i-2).Is("DISTINCT")
			m.pair(t, ts[i+2], sure)
		case len(arguments) == 0:
		case name == "clickhouse":
			m.source(arguments)
		case name == "merge":
			m.pair(arguments[0], Token{}, true)
		case name == "distributed" || name == "cluster" || name == "clusterallreplicas":
			m.argumentPair(arguments[min(2, len(arguments)):])
		case name == "buffer" || name == "alias":
			m.argumentPair(arguments)
		case arguments[0].Kind == String:
			m.dotted(arguments[0])
		}
	}
	slices.SortFunc(m.edits, func(a, b edit) int { return b.at.Start - a.at.Start })
	for _, e := range m.edits {
		text = text[:e.at.Start] + e.text + text[e.at.End:]
	}
	return text
}

func readsTables(function string) bool {
	return strings.HasPrefix(function, "dict") || strings.HasPrefix(function, "joinget") ||
		slices.Contains([]string{"clickhouse", "merge", "distributed", "cluster", "clusterallreplicas", "buffer", "alias"}, function)
}

type mapper struct {
	mapping Mapping
	edits   []edit
}

type edit struct {
	at   Token
	text string
}

// set gives a token another value, in the same kind of quotes.
func (m *mapper) set(t Token, value string) {
	switch {
	case value == t.Value || slices.ContainsFunc(m.edits, func(e edit) bool { return e.at == t }):
	case t.Kind == String:
		m.edits = append(m.edits, edit{t, clickhouse.Literal(value)})
	case t.IsName():
		m.edits = append(m.edits, edit{t, clickhouse.Ident(value)})
	}
}

func (m *mapper) pair(database, table Token, sure bool) {
	to := m.mapping(clickhouse.Name{Database: database.Value, Table: table.Value}, sure)
	m.set(database, to.Database)
	m.set(table, to.Table)
}

// argumentPair maps 'database', 'table'.
func (m *mapper) argumentPair(ts Tokens) {
	if ts.At(1).Is(",") {
		m.pair(ts[0], ts.At(2), true)
	} else if ts.At(0).Kind == String {
		m.dotted(ts[0])
	}
}

// dotted maps 'database.table', in which each part may be quoted or not.
func (m *mapper) dotted(t Token) {
	ts, _ := Lex(t.Value)
	if name, rest, _ := ts.Name(""); name.Database != "" && len(rest) == 0 {
		if to := m.mapping(name, true); to != name {
			m.set(t, bare(to.Database)+"."+bare(to.Table))
		}
	} else if database, table, found := strings.Cut(t.Value, "."); found {
		to := m.mapping(clickhouse.Name{Database: database, Table: table}, true)
		m.set(t, to.Database+"."+to.Table)
	}
}

// bare quotes a name only if a dot would make it ambiguous, since dictGet splits its argument there.
func bare(name string) string {
	if strings.Contains(name, ".") {
		return clickhouse.Ident(name)
	}
	return name
}

// source maps the keys and values of a dictionary's SOURCE(CLICKHOUSE(...)).
func (m *mapper) source(ts Tokens) {
	value := func(key string) Token {
		if at := ts.Index(key); at >= 0 {
			return ts.At(at + 1)
		}
		return Token{}
	}
	if !slices.Contains([]string{"", "localhost", "127.0.0.1", "::1"}, value("HOST").Value) {
		return
	}
	m.pair(value("DB"), value("TABLE"), true)
	for _, query := range []Token{value("QUERY"), value("INVALIDATE_QUERY")} {
		m.set(query, MapNames(query.Value, m.mapping))
	}
}
