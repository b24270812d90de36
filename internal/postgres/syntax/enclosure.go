package syntax

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	pgquery "github.com/wasilibs/go-pgquery"
)

// EndsInside reports whether SQL ends inside a quote, a block comment or a BEGIN ATOMIC body.
func EndsInside(sql string) bool {
	useCache()
	scan, err := pgquery.Scan(sql)
	if err != nil {
		return strings.HasPrefix(err.Error(), "unterminated ")
	}
	if !slices.ContainsFunc(scan.Tokens, func(t *pg.ScanToken) bool { return t.Token == pg.Token_ATOMIC }) {
		return false
	}
	_, err = pgquery.Parse(sql)
	return err != nil && strings.HasSuffix(err.Error(), "at end of input")
}
