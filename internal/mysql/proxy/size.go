package proxy

import (
	"context"

	"instep/internal/migrate/batch"
	"instep/internal/mysql"
	"instep/internal/mysql/syntax"
)

// manyRows are more than a statement may handle while it holds locks, without being called large.
const manyRows = 10_000

// size says whether the server can rewrite a table in a moment.
type size int

const (
	empty size = iota // or missing
	small
	large
)

// measure counts rows first, since the statistics of a table that has just been filled are stale.
func measure(ctx context.Context, db *mysql.DB, table syntax.Name) (size, error) {
	count, err := db.CountUpTo(ctx, table, manyRows+1)
	switch {
	case mysql.Is(err, mysql.ErMissing...), mysql.Is(err, erBadName...):
		return empty, nil
	case mysql.IsRefusal(err):
		return large, nil // an apply says what is wrong with it
	case err != nil || count == 0:
		return empty, err
	case count > manyRows:
		return large, nil
	}
	rows, err := db.Query(ctx, "SELECT /*+ SET_VAR(information_schema_stats_expiry = 0) */ data_length + index_length FROM information_schema.tables"+
		" WHERE table_schema = "+syntax.Literal(table.Schema)+" AND table_name = "+syntax.Literal(table.Name))
	if len(rows) > 0 && rows[0].Int(0) > batch.LargeTable {
		return large, nil
	}
	return small, err
}

// erBadName means that no table or database can have the name.
var erBadName = []mysql.Code{1059, 1102, 1103, 1300}
