package dryrun

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

//go:embed sql/lens.sql
var lensSQL string

// Lens shows the catalog without instep's own work: what an unfinished run has prepared, and the schemas of clones.
// A clone is seen under the name of its live table, which is not seen.
type Lens struct {
	Conn *pgx.Conn
	// Clones is nil outside a dry run.
	Clones *rehearsal.Clones
}

// Run runs a query of the catalog. Each table of the catalog that it reads is replaced by a query of that table.
func (l Lens) Run(ctx context.Context, q query.Query, out query.Output) (tag pgconn.CommandTag, err error) {
	q, err = q.Inline(ctx, l.Conn.PgConn())
	if err != nil {
		return tag, err
	}
	tree := q.Statement.Clone()
	if l.Clones != nil {
		if err := l.resolveNames(ctx, tree.Node); err != nil {
			return tag, err
		}
		if err := l.fixSchemas(ctx, tree.Node); err != nil {
			return tag, err
		}
	}
	if err := l.filterTables(ctx, tree); err != nil {
		return tag, err
	}
	q, err = q.WithTree(tree.Node)
	if err != nil {
		return tag, err
	}
	if l.Clones == nil {
		return q.Run(ctx, l.Conn.PgConn(), out)
	}
	err = undone(ctx, l.Conn, func() error {
		if err := l.putClonesFirst(ctx); err != nil {
			return err
		}
		tag, err = q.Run(ctx, l.Conn.PgConn(), &liveNames{Output: out, clones: l.Clones})
		return err
	})
	return tag, err
}

// undone takes back what do has done to the transaction, whether or not it fails.
func undone(ctx context.Context, conn *pgx.Conn, do func() error) error {
	if err := postgres.ExecAll(ctx, conn, "SAVEPOINT instep_undone"); err != nil {
		return err
	}
	failure := do()
	rollback := postgres.ExecAll(ctx, conn, "ROLLBACK TO instep_undone; RELEASE instep_undone")
	return cmp.Or(rollback, failure)
}

func (l Lens) putClonesFirst(ctx context.Context) error {
	const sql = `SELECT pg_catalog.set_config('search_path', coalesce(string_agg(concat($1::text || n.oid, ', ', quote_ident(name)), ', ' ORDER BY place), ''), true)
		FROM unnest(current_schemas(false)) WITH ORDINALITY path (name, place) JOIN pg_catalog.pg_namespace n ON n.nspname = name`
	_, err := l.Conn.Exec(ctx, sql, l.Clones.Prefix())
	return err
}

// filterTables replaces the catalog's tables.
func (l Lens) filterTables(ctx context.Context, st syntax.Statement) error {
	prefix, replaced := postgres.WorkPrefix+"none", []uint32{0}
	if l.Clones != nil {
		prefix, replaced = l.Clones.Prefix(), l.Clones.Replaced()
	}
	tables := query.Tables(st)
	for _, node := range syntax.Find[*pg.Node](st.Node) {
		name := node.GetRangeVar()
		if name == nil || !slices.Contains(tables, name) {
			continue
		}
		views, err := postgres.Texts(ctx, l.Conn, lensSQL, syntax.Written(name), prefix, replaced)
		if err != nil {
			return postgres.Explained(err)
		}
		if len(views) == 0 {
			continue
		}
		view, err := syntax.ParseQuery(views[0])
		if err != nil {
			return err
		}
		alias := cmp.Or(name.Alias, &pg.Alias{Aliasname: name.Relname})
		node.Node = &pg.Node_RangeSubselect{RangeSubselect: &pg.RangeSubselect{Subquery: view[0].Node, Alias: alias}}
	}
	withoutSchemas(st.Node)
	return nil
}

// takeRelation are the functions whose first argument is a relation's name.
var takeRelation = []string{"to_regclass", "regclass", "pg_get_serial_sequence"}

// resolveNames points the constants that name a relation at what that name means by now.
func (l Lens) resolveNames(ctx context.Context, tree *pg.Node) error {
	var arguments []*pg.Node
	for _, cast := range syntax.Find[*pg.TypeCast](tree) {
		if syntax.RelationOf(cast.TypeName.Names).Relname == "regclass" {
			arguments = append(arguments, cast.Arg)
		}
	}
	for _, call := range syntax.Find[*pg.FuncCall](tree) {
		if slices.Contains(takeRelation, syntax.RelationOf(call.Funcname).Relname) && len(call.Args) > 0 {
			arguments = append(arguments, call.Args[0])
		}
	}
	for _, argument := range arguments {
		for argument.GetTypeCast() != nil {
			argument = argument.GetTypeCast().Arg
		}
		if text := argument.GetAConst().GetSval(); text != nil {
			if err := l.resolveName(ctx, text); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l Lens) resolveName(ctx context.Context, text *pg.String) error {
	parsed, _ := syntax.ParseQuery("TABLE " + text.Sval) // it may be an oid, or no name at all
	if len(parsed) != 1 || len(query.Tables(parsed[0])) != 1 {
		return nil
	}
	name := query.Tables(parsed[0])[0]
	relation, err := l.Clones.Resolve(ctx, name)
	text.Sval = postgres.Ident(cmp.Or(relation.Schema, "pg_catalog"), name.Relname)
	return err
}

// fixSchemas replaces the functions that tell the search path, which is about to get the clones' schemas.
func (l Lens) fixSchemas(ctx context.Context, tree *pg.Node) error {
	for _, node := range syntax.Find[*pg.Node](tree) {
		call := node.GetFuncCall()
		name := syntax.RelationOf(call.GetFuncname()).Relname
		if name != "current_schema" && name != "current_schemas" && node.GetSqlvalueFunction().GetOp() != pg.SQLValueFunctionOp_SVFOP_CURRENT_SCHEMA {
			continue
		}
		expression, err := syntax.Expression(node)
		if err != nil {
			return err
		}
		constants, err := postgres.Texts(ctx, l.Conn, "SELECT format('SELECT %L::%s AS %I', v, pg_typeof(v), $1::text) FROM (SELECT "+expression+") now (v)", cmp.Or(name, "current_schema"))
		if err != nil {
			return err
		}
		parsed, err := syntax.ParseQuery(constants[0])
		if err != nil {
			return err
		}
		target := parsed[0].Node.GetSelectStmt().TargetList[0].GetResTarget()
		for _, column := range syntax.Find[*pg.ResTarget](tree) {
			if column.Val == node {
				column.Name = cmp.Or(column.Name, target.Name)
			}
		}
		node.Node = target.Val.Node
	}
	return nil
}

// liveNames is an Output that writes the live schemas for those of the clones, as in an index's definition.
type liveNames struct {
	query.Output // embedded, to pass the rest of the interface on
	clones       *rehearsal.Clones
	isText       []bool
}

func (o *liveNames) Columns(fields []pgproto3.FieldDescription) error {
	o.isText = nil
	for _, f := range fields {
		ofText := slices.Contains([]uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.NameOID}, f.DataTypeOID)
		o.isText = append(o.isText, ofText || f.Format == pgtype.TextFormatCode)
	}
	return o.Output.Columns(fields)
}

func (o *liveNames) Row(values [][]byte) error {
	values = slices.Clone(values)
	for i, value := range values {
		if !o.isText[i] {
			continue
		}
		for work, live := range o.clones.Schemas() {
			if bytes.Contains(value, []byte(work)) {
				values[i] = bytes.ReplaceAll(values[i], []byte(work), []byte(live))
			}
		}
	}
	return o.Output.Row(values)
}
