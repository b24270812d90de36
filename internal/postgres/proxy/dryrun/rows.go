package dryrun

import (
	"context"
	"errors"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

// Routed is DML whose names lead to the right rows.
type Routed struct {
	Query query.Query
	// lacking is a table whose rows are not to be had, or "".
	lacking string
	// large is the live table of an UPDATE or a DELETE, if that is large.
	large uint32
}

// Route points each name in DML at a clone or at a live table.
func (d *DryRun) Route(ctx context.Context, q query.Query) (routed Routed, err error) {
	st := q.Statement.Clone()
	for _, name := range query.Tables(st) {
		if query.OfCatalog(name) {
			continue
		}
		written := name.Relname
		large, lacksRows, err := d.route(ctx, name)
		if err != nil {
			return routed, err
		}
		if lacksRows || slices.Contains(d.lacking, written) {
			routed.lacking = written
		}
		if name == st.Modified() {
			routed.large = large
		}
	}
	withoutSchemas(st.Node)
	routed.Query, err = q.WithTree(st.Node)
	return routed, err
}

// route changes one name, and returns its live table if that is large.
func (d *DryRun) route(ctx context.Context, name *pg.RangeVar) (large uint32, lacksRows bool, err error) {
	clones := d.rehearsal.Clones
	relation, err := clones.Resolve(ctx, name)
	if err != nil {
		return 0, false, err
	}
	name.Catalogname = ""
	name.Schemaname = relation.Schema
	live := clones.Live(relation)
	switch {
	case relation.OID == 0: // a table that has been dropped or renamed is still there
		name.Schemaname = "pg_catalog"
		return 0, false, nil
	case relation.Kind == "v": // it reads the live tables
		return 0, len(d.changed) > 0, nil
	case live == 0 || clones.Filled(live):
		return 0, false, nil
	}
	size, err := d.rehearsal.Measure(ctx, live)
	if err != nil {
		return 0, false, err
	}
	if size.Bytes > rehearsal.SmallTable {
		large = live
	}
	origin, isClone := clones.Origin(relation.OID)
	if d.changed[live] != "" {
		return large, large != 0 || isClone, nil
	}
	if isClone {
		name.Schemaname = origin.Schema
	}
	return large, false, nil
}

// withoutSchemas shortens the references to columns that name their table's schema.
func withoutSchemas(tree *pg.Node) {
	for _, ref := range syntax.Find[*pg.ColumnRef](tree) {
		ref.Fields = ref.Fields[max(0, len(ref.Fields)-2):]
	}
}

// Check fails as Unanswerable unless routed DML can be run.
func (d *DryRun) Check(ctx context.Context, routed Routed) error {
	if routed.lacking != "" {
		return Unanswerable{"needs the rows of " + routed.lacking + ", as this transaction has changed them or their table"}
	}
	node := routed.Query.Statement.Node
	called := syntax.Find[*pg.FuncCall](node)
	if len(called) == 0 {
		return nil
	}
	for _, call := range called {
		if name := syntax.RelationOf(call.Funcname).Relname; slices.Contains(d.redefined, name) {
			return Unanswerable{"calls " + name + ", which this transaction has changed"}
		}
	}
	calls, err := d.rehearsal.Calls(ctx, node)
	if err == nil && calls.UsesRows != "" {
		return Unanswerable{"needs the live tables: " + calls.UsesRows}
	}
	return err
}

// Outcome is given the error of routed DML, and returns the one for the client.
func (d *DryRun) Outcome(err error) error { return d.doubt(err) }

// Repeat takes DML that has been answered before. If it cannot be run here, its table's rows are from then on not to be had.
func (d *DryRun) Repeat(ctx context.Context, q query.Query, routed Routed) error {
	deferral, err := d.Defer(ctx, q, routed)
	if deferral != nil || err != nil {
		return err
	}
	err = d.Check(ctx, routed)
	if err == nil {
		err = d.doubt(rehearsal.InSavepoint(ctx, d.rehearsal.Conn, func() error {
			_, err := routed.Query.Run(ctx, d.rehearsal.Conn.PgConn(), query.Discard)
			return err
		}))
	}
	if _, unanswerable := errors.AsType[Unanswerable](err); !unanswerable {
		return err
	}
	d.rehearsal.Skip()
	if written := query.Written(q.Statement); written != nil {
		return d.noteLacking(ctx, written)
	}
	return nil
}

// noteLacking marks a table whose rows miss a write, be they a clone's or the live ones.
func (d *DryRun) noteLacking(ctx context.Context, name *pg.RangeVar) error {
	d.lacking = append(d.lacking, name.Relname)
	return d.noteChanged(ctx, name)
}
