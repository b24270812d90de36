package catalog

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// Repeatable reports whether an expression gives the same for a row at any time and on any server, under
// the same settings. It goes by the functions' names, so an overload that does not counts against the others.
func Repeatable(ctx context.Context, q postgres.Querier, expression *pg.Node) (bool, error) {
	if len(syntax.Find[*pg.SQLValueFunction](expression)) > 0 || slices.ContainsFunc(syntax.Find[*pg.A_Const](expression), syntax.IsClock) {
		return false, nil
	}
	var names []string
	for _, call := range syntax.Find[*pg.FuncCall](expression) {
		names = append(names, syntax.RelationOf(call.Funcname).Relname)
	}
	if names == nil {
		return true, nil
	}
	return postgres.Holds(ctx, q, `SELECT bool_and(coalesce(provolatile = 'i'
		  OR provolatile = 's' AND pronamespace = 'pg_catalog'::regnamespace
		  AND proname !~ '^(now|age|version|(transaction|statement)_timestamp|(current|pg|txid|inet|has|to_reg).*)$', false))
		FROM unnest($1::text[]) name LEFT JOIN pg_catalog.pg_proc ON proname = name`, names)
}
