package dryrun

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

func (d *DryRun) paperOf(live uint32) *paper {
	if d.papers[live] == nil {
		d.papers[live] = newPaper()
	}
	return d.papers[live]
}

// columnsOf returns those of the table that a statement names, as the dry run has it by now.
func (d *DryRun) columnsOf(ctx context.Context, name *pg.RangeVar) (paperColumns, error) {
	relation, err := d.rehearsal.Clones.Resolve(ctx, name)
	if err != nil {
		return nil, err
	}
	return readColumns(ctx, d.rehearsal.Conn, relation.OID)
}

// Deferral is DML that is left to the commit without being run.
type Deferral struct {
	// Query has no parameters.
	Query query.Query
	// Bulk says that it goes through many rows.
	Bulk bool
	// matching is the FROM and the WHERE of a query of its rows.
	matching string
}

// Defer returns nil unless a statement is an UPDATE or a DELETE of a large table that returns nothing and reads
// no other rows, and whose rows are not to be had or are many.
func (d *DryRun) Defer(ctx context.Context, q query.Query, routed Routed) (*Deferral, error) {
	table := q.Statement.Modified()
	if routed.large == 0 || table == nil || q.Statement.Returns() || rowChangeOf(q.Statement) == nil {
		return nil, nil
	}
	conn := d.rehearsal.Conn
	bulk, err := routed.Query.IsBulk(ctx, conn.PgConn()) // which also finds any mistake in it
	if err != nil || !bulk && routed.lacking == "" {
		return nil, d.doubt(err)
	}
	deferral := &Deferral{Bulk: bulk}
	deferral.Query, err = q.Inline(ctx, conn.PgConn())
	if err != nil {
		return nil, err
	}
	const nameSQL = "SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_catalog.pg_class WHERE oid = $1"
	var live string
	if err := conn.QueryRow(ctx, nameSQL, routed.large).Scan(&live); err != nil {
		return nil, postgres.Explained(err)
	}
	columns, err := d.columnsOf(ctx, table)
	if err != nil {
		return nil, err
	}
	st := deferral.Query.Statement.Clone()
	withoutSchemas(st.Node)
	paper := d.paperOf(routed.large)
	deferral.matching, err = paper.matching(live, rowChangeOf(st))
	if err != nil {
		return nil, err
	}
	paper.followDML(rowChangeOf(st), columns)
	return deferral, d.noteChanged(ctx, table)
}

func rowChangeOf(st syntax.Statement) *syntax.RowChange {
	change, _ := st.RowChange() // nil if it is none
	return change
}

// Count answers deferred DML with the number of rows that it would find now. The query may change nothing, not even a sequence.
func (d *DryRun) Count(ctx context.Context, deferral *Deferral) (tag pgconn.CommandTag, err error) {
	conn := d.rehearsal.Conn
	var count int64
	err = undone(ctx, conn, func() error {
		if err := postgres.ExecAll(ctx, conn, "SET LOCAL transaction_read_only = on"); err != nil {
			return err
		}
		return conn.QueryRow(ctx, "SELECT pg_catalog.count(*) FROM "+deferral.matching).Scan(&count)
	})
	st := deferral.Query.Statement
	if postgres.Code(err) != "" && !postgres.Passing(err) {
		err = Unanswerable{"needs the rows of " + st.Modified().Relname + ", as this transaction has changed them or their table"}
	}
	return pgconn.NewCommandTag(fmt.Sprint(query.Tag(st), " ", count)), err
}
