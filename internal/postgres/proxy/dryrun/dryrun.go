// Package dryrun answers a client's transaction from a rehearsal, so that it takes no lock on a live table.
//
// DDL runs on clones. The clone of a small table has its rows, and that of a large one has none. DML goes to
// whichever has the right rows: a clone, or the live table while the transaction has left that as it is. Queries of
// the catalog go through a Lens, which shows each clone in the place of its table. All of it is rolled back.
package dryrun

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

// Unanswerable is the error for a statement whose answer only the real transaction could give.
type Unanswerable struct {
	// Why completes a sentence that begins with the statement.
	Why string
}

func (u Unanswerable) Error() string { return u.Why }

// DryRun is one open transaction. After an error it must be rolled back.
type DryRun struct {
	rehearsal *rehearsal.Rehearsal
	// changed names the live tables that the transaction has altered, or whose rows it has changed only on paper.
	changed map[uint32]string
	// lacking names the tables that miss a write, whatever their size.
	lacking []string
	// skipped are the statements whose effect the catalog lacks.
	skipped []string
	// redefined are the functions that it has replaced or dropped, which are still as they were.
	redefined []string
	// papers are by live table.
	papers map[uint32]*paper
}

// Open begins a dry run on a client's own session.
func Open(ctx context.Context, conn *pgx.Conn) (*DryRun, error) {
	r, err := rehearsal.Open(ctx, conn, rehearsal.Config{ID: strings.ToLower(rand.Text()), IdleLimit: rehearsal.IdleLimit(0, 0), Fill: true})
	if err != nil {
		return nil, err
	}
	return &DryRun{rehearsal: r, changed: map[uint32]string{}, papers: map[uint32]*paper{}}, nil
}

// Define takes DDL. What it cannot judge passes, and the commit has the last word on it.
func (d *DryRun) Define(ctx context.Context, st syntax.Statement) error {
	if constraints := st.Node.GetConstraintsSetStmt(); constraints != nil {
		return d.setConstraints(ctx, constraints)
	}
	if !keepsRows(st) {
		if err := d.noteChanged(ctx, st.Changed()...); err != nil {
			return err
		}
	}
	r := d.rehearsal
	exact, skips := !r.Inexact(), r.Skips()
	if exact {
		if err := d.checkNames(ctx, st); err != nil {
			return err
		}
	}
	target, err := r.Next(ctx, st)
	if err != nil {
		return err
	}
	if failure := r.LastFailure(); exact && postgres.Code(failure) == postgres.DuplicateObject {
		return d.inServersWords(failure)
	}
	if target.Kind == rehearsal.LiveTable {
		failure := d.alter(ctx, st, target)
		_, refused := errors.AsType[rehearsal.Refusal](failure)
		if refused && exact && postgres.Code(failure) != postgres.ForeignKeyViolation || postgres.Code(failure) != "" && postgres.Passing(failure) {
			return d.inServersWords(failure)
		}
		if failure != nil {
			r.Skip()
		}
		columns, err := d.columnsOf(ctx, st.Altered())
		if err != nil {
			return err
		}
		d.paperOf(target.OID).followDDL(st, columns)
	}
	isSkipped := r.Skips() > skips || target.Kind == rehearsal.UnknownTable && !exact
	if isSkipped && !keepsRows(st) && st.Node.GetAlterSeqStmt() == nil {
		d.skipped = append(d.skipped, st.SQL)
		d.redefined = append(d.redefined, functionsOf(st)...)
	}
	return nil
}

// functionsOf returns the names of those that a statement defines, changes or drops.
func functionsOf(st syntax.Statement) []string {
	names := syntax.Words(st.Node.GetCreateFunctionStmt().GetFuncname())
	for _, function := range syntax.Find[*pg.ObjectWithArgs](st.Node) {
		names = append(names, syntax.Words(function.Objname)...)
	}
	return names
}

// checkNames refuses to make a table that exists, or to drop a relation that does not. A rehearsal leaves that to the commit.
func (d *DryRun) checkNames(ctx context.Context, st syntax.Statement) error {
	clones := d.rehearsal.Clones
	if create := st.Node.GetCreateStmt(); create != nil && !create.IfNotExists && create.Relation.Relpersistence != "t" {
		name := &pg.RangeVar{Schemaname: create.Relation.Schemaname, Relname: create.Relation.Relname}
		if name.Schemaname == "" {
			if err := d.rehearsal.Conn.QueryRow(ctx, "SELECT coalesce(current_schema, '')").Scan(&name.Schemaname); err != nil {
				return err
			}
		}
		found, err := clones.Resolve(ctx, name)
		if found.OID != 0 {
			return postgres.Foreseen(postgres.DuplicateTable, fmt.Errorf("relation %q already exists", name.Relname))
		}
		return err
	}
	drop := st.Node.GetDropStmt()
	for _, name := range st.Dropped() {
		found, err := clones.Resolve(ctx, name)
		switch {
		case err != nil || drop.MissingOk:
			return err
		case found.OID != 0:
		case drop.RemoveType == pg.ObjectType_OBJECT_INDEX:
			return postgres.Foreseen(postgres.UndefinedObject, fmt.Errorf("index %q does not exist", name.Relname))
		default:
			return postgres.Foreseen(postgres.UndefinedTable, fmt.Errorf("table %q does not exist", name.Relname))
		}
	}
	return nil
}

// inServersWords returns the server's own error, if there is one, without what tells of clones or of a rewritten text.
func (d *DryRun) inServersWords(err error) error {
	e, fromServer := errors.AsType[*pgconn.PgError](err)
	if !fromServer {
		return err
	}
	plain := *e
	plain.Position = 0
	plain.Message = strings.Replace(e.Message, `relation "pg_catalog.`, `relation "`, 1) // see route
	for work, live := range d.rehearsal.Clones.Schemas() {
		plain.Message = strings.ReplaceAll(plain.Message, work, live)
	}
	return &plain
}

// keepsRows reports whether DDL leaves a table's rows, columns and constraints as they are.
func keepsRows(st syntax.Statement) bool {
	n := st.Node
	return n.GetGrantStmt() != nil || n.GetCommentStmt() != nil || n.GetLockStmt() != nil || n.GetVacuumStmt() != nil ||
		st.Only(pg.AlterTableType_AT_ChangeOwner)
}

// alter leaves a foreign key unchecked if it fails, since its parent's clone may lack the rows.
func (d *DryRun) alter(ctx context.Context, st syntax.Statement, target rehearsal.Target) error {
	_, err := d.rehearsal.Run(ctx, st, target)
	if postgres.Code(err) != postgres.ForeignKeyViolation {
		return err
	}
	st = st.Clone()
	for _, c := range st.Constraints() {
		c.SkipValidation = c.SkipValidation || c.Pktable != nil
	}
	_, err = d.rehearsal.Run(ctx, st, target)
	return err
}

// setConstraints runs the checks that are pending, which a later ALTER needs. A name would not find a clone's constraint.
func (d *DryRun) setConstraints(ctx context.Context, set *pg.ConstraintsSetStmt) error {
	sql := "SET CONSTRAINTS ALL IMMEDIATE"
	switch {
	case set.Deferred:
		sql = "SET CONSTRAINTS ALL DEFERRED"
	case len(set.Constraints) > 0:
		sql += "; SET CONSTRAINTS ALL DEFERRED"
	}
	return d.doubt(postgres.ExecAll(ctx, d.rehearsal.Conn, sql))
}

func (d *DryRun) noteChanged(ctx context.Context, names ...*pg.RangeVar) error {
	const familySQL = `SELECT ARRAY(SELECT relid::oid FROM pg_catalog.pg_partition_tree(pg_catalog.pg_partition_root($1::oid))) || $1::oid`
	for _, name := range names {
		relation, err := d.rehearsal.Clones.Resolve(ctx, name)
		if err != nil {
			return err
		}
		live := d.rehearsal.Clones.Live(relation)
		if live == 0 || d.changed[live] != "" {
			continue
		}
		var family []uint32
		if err := d.rehearsal.Conn.QueryRow(ctx, familySQL, live).Scan(&family); err != nil {
			return postgres.Explained(err)
		}
		for _, oid := range family {
			d.changed[oid] = name.Relname
		}
	}
	return nil
}

// doubt turns an error of the server's into Unanswerable, if the dry run itself may be its cause.
func (d *DryRun) doubt(err error) error {
	err = d.inServersWords(err)
	code := postgres.Code(err)
	if code != "" && !postgres.Passing(err) && (d.rehearsal.Inexact() || code == postgres.ForeignKeyViolation) {
		return Unanswerable{"fails on the empty copies of the tables, with: " + postgres.Message(err)}
	}
	return err
}

// Catalog answers a query of the catalog.
func (d *DryRun) Catalog(ctx context.Context, q query.Query, out query.Output) (tag pgconn.CommandTag, err error) {
	q, err = q.Inline(ctx, d.rehearsal.Conn.PgConn())
	if err != nil {
		return tag, err
	}
	for _, name := range namesIn(q.Statement) {
		if slices.ContainsFunc(d.skipped, func(sql string) bool { return syntax.Mentions(sql, name) }) {
			return tag, Unanswerable{"asks the catalog about " + name + ", which an earlier statement changes in a way that instep cannot try out"}
		}
	}
	return Lens{Conn: d.rehearsal.Conn, Clones: d.rehearsal.Clones}.Run(ctx, q, out)
}

// namesIn returns the string constants of a query that may be the name of a user's object.
func namesIn(st syntax.Statement) (names []string) {
	for _, constant := range syntax.Find[*pg.A_Const](st.Node) {
		text := constant.GetSval().GetSval()
		name := strings.Trim(text[strings.LastIndex(text, ".")+1:], `"`)
		if len(name) > 1 && name != "public" && !strings.HasPrefix(name, "pg_") {
			names = append(names, name)
		}
	}
	return names
}
