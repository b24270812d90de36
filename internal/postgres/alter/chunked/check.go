package chunked

import (
	"context"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate/batch"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// The events of rules, as in pg_rewrite.
const (
	updateRule = "2"
	deleteRule = "4"
)

// checkText refuses what is wrong with a statement whatever its table is like.
func checkText(ctx context.Context, q postgres.Querier, st syntax.Statement, t *table, r *reach) error {
	if len(writingQueries(st)) > 0 {
		return batch.Refuse(t.Name, "its WITH writes rows, and would do so for each chunk", "make that a statement of its own")
	}
	if len(syntax.Find[*pg.CurrentOfExpr](st.Node)) > 0 {
		return batch.Refuse(t.Name, "it has WHERE CURRENT OF", "")
	}
	if len(syntax.Find[*pg.RangeTableSample](st.Node)) > 0 {
		return batch.RefuseUnstable(t.Name, "TABLESAMPLE")
	}
	for _, read := range r.reads {
		if slices.Contains(t.Family, read.table) {
			return batch.RefuseSelfRead(t.Name, read.by, "that table")
		}
	}
	return checkStable(ctx, q, st, t)
}

// checkStable refuses a volatile function in a subquery, which the server may run once for many rows.
func checkStable(ctx context.Context, q postgres.Querier, st syntax.Statement, t *table) error {
	var calls []*pg.FuncCall
	for _, query := range syntax.Find[*pg.SelectStmt](st.Node) {
		calls = append(calls, syntax.Find[*pg.FuncCall](query)...)
	}
	for _, source := range syntax.Find[*pg.RangeFunction](st.Node) {
		calls = append(calls, syntax.Find[*pg.FuncCall](source)...)
	}
	for _, call := range calls {
		name := syntax.RelationOf(call.Funcname)
		functions, err := postgres.Rows[function](ctx, q, functionsSQL, name.Schemaname, name.Relname)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(functions, func(f function) bool { return f.Volatile }) {
			return batch.RefuseUnstable(t.Name, name.Relname+"()")
		}
	}
	return nil
}

// checkTable returns the key to cut by, or refuses what the table's definition makes wrong.
func checkTable(d *dml, t *table, keys []key, r *reach) (key, error) {
	event := updateRule
	if d.deletes {
		event = deleteRule
	}
	switch {
	case t.Inherited:
		return key{}, batch.Refuse(t.Name, "other tables inherit from it, and no key covers them all", "write one statement with ONLY for each table")
	case t.RowSecurity:
		return key{}, batch.Refuse(t.Name, "its row security would hide rows from the chunks", "use a role that is not subject to it")
	case slices.Contains(t.RuleEvents, event):
		return key{}, batch.Refuse(t.Name, "a rule rewrites the statement", "")
	}
	for _, k := range keys {
		if column := firstShared(k.Columns, d.assigned); k.Deferrable && column != "" {
			return key{}, batch.Refuse(t.Name, "a deferrable constraint on "+column+" would be checked after each chunk", "")
		}
	}
	for _, c := range r.changes {
		if err := checkChange(d, t, r.reads, c); err != nil {
			return key{}, err
		}
	}
	return chooseKey(d, t, keys)
}

// checkChange refuses a side effect of one chunk that a later one would meet.
func checkChange(d *dml, t *table, reads []read, c change) error {
	if slices.Contains(t.Family, c.table) {
		return checkOwnChange(d, t, c)
	}
	for _, read := range reads {
		ownChildren := d.deletes && c.direct && read.place != nil && d.readsOwnChildren(read.place, *c.key)
		if read.table == c.table && !c.onlyChecks() && !ownChildren {
			return batch.RefuseSelfRead(t.Name, read.by, read.name+", which "+c.by+" changes")
		}
	}
	return nil
}

// checkOwnChange is checkChange for a side effect on the statement's own table.
func checkOwnChange(d *dml, t *table, c change) error {
	switch {
	case c.onlyChecks():
		return batch.Refuse(t.Name, c.by+" ties its rows to each other, and would be checked after each chunk", "")
	case c.key == nil || !d.deletes:
	case c.action == cascade:
		return nil // such a row goes either way
	case firstShared(c.key.Columns, syntax.Columns(d.node)) == "":
		return nil // the condition does not see what is set
	}
	return batch.Refuse(t.Name, c.by+" writes other rows of that table, which later chunks would then meet", "")
}

func chooseKey(d *dml, t *table, keys []key) (key, error) {
	refusal := batch.RefuseKeyless(t.Name)
	for _, k := range keys {
		switch moved := firstShared(k.Columns, d.assigned); {
		case !k.Usable:
		case moved != "":
			refusal = batch.RefuseMovedKey(t.Name, "the statement", moved)
		case !k.Comparable:
			refusal = batch.Refuse(t.Name, "a type in its key has its operators outside the search path", "SET search_path to include that type's schema")
		default:
			return k, nil
		}
	}
	return key{}, refusal
}
