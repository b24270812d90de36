package dryrun

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

// drift is how a large table's live rows differ from those that the transaction would see.
type drift struct {
	// columns have other values, or are new.
	columns []string
	// deleted says that some rows would be gone.
	deleted bool
}

// followDDL takes a statement that alters the table.
func (d *drift) followDDL(st syntax.Statement) {
	rename := st.Node.GetRenameStmt()
	d.columns = append(d.columns, rename.GetSubname(), rename.GetNewname())
	for _, c := range st.Commands() {
		switch definition := c.Def.GetColumnDef(); {
		case c.Subtype == pg.AlterTableType_AT_AddColumn:
			d.columns = append(d.columns, definition.Colname)
		case c.Subtype == pg.AlterTableType_AT_AlterColumnType && definition.RawDefault != nil: // which is its USING
			d.columns = append(d.columns, c.Name)
		}
	}
}

func (d *drift) followDML(change *syntax.RowChange) {
	d.columns = append(d.columns, change.Assigned()...)
	d.deleted = d.deleted || change.Deletes
}

// hides reports whether other live rows may meet a condition than the transaction's would.
func (d *drift) hides(where *pg.Node) bool {
	differs := func(column string) bool { return slices.Contains(d.columns, column) }
	return d.deleted || where != nil && slices.ContainsFunc(syntax.Columns(where), differs)
}

func (d *DryRun) driftOf(live uint32) *drift {
	if d.drifts[live] == nil {
		d.drifts[live] = &drift{}
	}
	return d.drifts[live]
}

// Deferral is DML that is left to the commit without being run.
type Deferral struct {
	// Bulk says that it goes through many rows.
	Bulk bool
	// drifted says that the live rows cannot tell how many it changes.
	drifted bool
}

// Defer returns nil unless a statement is an UPDATE or a DELETE of a large table that returns nothing and reads
// no other rows, and whose rows are not to be had or are many.
func (d *DryRun) Defer(ctx context.Context, q query.Query, routed Routed) (*Deferral, error) {
	st := q.Statement
	if routed.large == 0 || st.Modified() == nil || st.Returns() {
		return nil, nil
	}
	change, _ := st.RowChange() // nil if it is none
	if change == nil {
		return nil, nil
	}
	bulk, err := routed.Query.IsBulk(ctx, d.rehearsal.Conn.PgConn()) // which also finds any mistake in it
	if err != nil || !bulk && routed.lacking == "" {
		return nil, d.doubt(err)
	}
	drift := d.driftOf(routed.large)
	deferral := &Deferral{Bulk: bulk, drifted: drift.hides(change.Where)}
	drift.followDML(change)
	return deferral, d.noteChanged(ctx, st.Modified())
}

// Count answers deferred DML, which has no parameters, with the number of live rows that meet its condition. Where
// those cannot tell, a backfill gets the number of all rows. Code acts on the count of a narrower statement, so that gets none.
func (d *DryRun) Count(ctx context.Context, q query.Query, routed Routed, deferral *Deferral) (tag pgconn.CommandTag, err error) {
	st := q.Statement.Clone()
	table := st.Modified()
	repeated := d.deferred[st.SQL] // a loop that waits for no row to be left would never end
	if deferral.drifted && (repeated || !deferral.Bulk) {
		return tag, Unanswerable{"needs the rows of " + table.Relname + ", as this transaction has changed them or their table"}
	}
	d.deferred[st.SQL] = true
	if table.Alias == nil {
		table.Alias = &pg.Alias{Aliasname: table.Relname}
	}
	const nameSQL = "SELECT nspname::text, relname::text FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1"
	if err := d.rehearsal.Conn.QueryRow(ctx, nameSQL, routed.large).Scan(&table.Schemaname, &table.Relname); err != nil {
		return tag, postgres.Explained(err)
	}
	withoutSchemas(st.Node)
	matching, err := syntax.Deparse(st.AsQuery())
	if err != nil {
		return tag, err
	}
	var count int64
	if !deferral.drifted {
		count, err = d.count(ctx, "("+matching+") matching")
	}
	if deferral.drifted || deferral.Bulk && postgres.Code(err) != "" && !postgres.Passing(err) { // as for a column of a new type
		count, err = d.count(ctx, syntax.Written(table))
	}
	if postgres.Code(err) != "" && !postgres.Passing(err) {
		err = Unanswerable{"needs the rows of " + table.Relname + " with their new types"}
	}
	return pgconn.NewCommandTag(fmt.Sprint(query.Tag(st), " ", count)), err
}

func (d *DryRun) count(ctx context.Context, rows string) (count int64, err error) {
	conn := d.rehearsal.Conn
	err = undone(ctx, conn, func() error { return conn.QueryRow(ctx, "SELECT pg_catalog.count(*) FROM "+rows).Scan(&count) })
	return count, err
}
