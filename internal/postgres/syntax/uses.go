package syntax

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	pgquery "github.com/wasilibs/go-pgquery"
)

// Uses are the names that the text of a view or a function may use, by what it would do with them.
// PL/pgSQL has no grammar here, so they are read from its tokens, and some are not what they seem.
type Uses struct {
	Read, Called               []*pg.RangeVar
	Inserted, Updated, Deleted []*pg.RangeVar
}

// UsesOf reads a body or a query.
func UsesOf(text string) (m Uses) {
	useCache()
	scan, err := pgquery.Scan(text)
	if err != nil {
		return m // the server cannot read it either
	}
	tokens := slices.DeleteFunc(scan.Tokens, func(t *pg.ScanToken) bool {
		return t.Token == pg.Token_SQL_COMMENT || t.Token == pg.Token_C_COMMENT || t.Token == pg.Token_ONLY
	})
	at := func(i int) pg.Token {
		if i < 0 || i >= len(tokens) {
			return pg.Token_NUL
		}
		return tokens[i].Token
	}
	for i, t := range tokens {
		isName := t.Token == pg.Token_IDENT || t.KeywordKind != pg.KeywordKind_NO_KEYWORD && t.KeywordKind != pg.KeywordKind_RESERVED_KEYWORD
		if !isName || at(i+1) == pg.Token_ASCII_46 {
			continue
		}
		name := &pg.RangeVar{Relname: identifier(text, t)}
		before := i - 1
		if at(before) == pg.Token_ASCII_46 && i >= 2 {
			name.Schemaname = identifier(text, tokens[i-2])
			before = i - 3
		}
		switch {
		case at(before) == pg.Token_UPDATE:
			m.Updated = append(m.Updated, name)
		case at(before) == pg.Token_FROM && at(before-1) == pg.Token_DELETE_P:
			m.Deleted = append(m.Deleted, name)
		case at(before) == pg.Token_INTO && at(before-1) == pg.Token_INSERT:
			m.Inserted = append(m.Inserted, name)
		case at(before) == pg.Token_INTO && at(before-1) == pg.Token_MERGE:
			m.Updated = append(m.Updated, name)
		case at(i+1) == pg.Token_ASCII_40:
			m.Called = append(m.Called, name)
		case slices.Contains(beforeTables, at(before)):
			m.Read = append(m.Read, name)
		}
	}
	return m
}

// beforeTables are the tokens after which a query may name a table.
var beforeTables = []pg.Token{pg.Token_FROM, pg.Token_JOIN, pg.Token_USING, pg.Token_TABLE, pg.Token_ASCII_44, pg.Token_ASCII_40}

func identifier(text string, t *pg.ScanToken) string {
	word := text[t.Start:max(t.Start, t.End)]
	if quoted, is := strings.CutPrefix(word, `"`); is {
		return strings.ReplaceAll(strings.TrimSuffix(quoted, `"`), `""`, `"`)
	}
	return strings.ToLower(word)
}
