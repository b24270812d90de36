package recorder

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/postgres"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

//go:embed sql/tables.sql
var tablesSQL string

// table is one that a statement locks, and that was there before the transaction.
type table struct {
	// Name is quoted, and has its schema.
	Name    string
	IsLarge bool
	// IsAltered is false if a foreign key only refers to it.
	IsAltered bool
}

// tablesOf returns those in which DDL may hold the application up.
func (s *Session) tablesOf(ctx context.Context, st syntax.Statement) ([]table, error) {
	var referred []*pg.RangeVar
	for _, c := range syntax.Find[*pg.Constraint](st.Node) {
		if c.Pktable != nil {
			referred = append(referred, c.Pktable)
		}
	}
	return s.measure(ctx, altered(st), referred, st.Has(pg.AlterTableType_AT_AlterColumnType))
}

// altered returns the relations of DDL, without those that it only reads or makes.
func altered(st syntax.Statement) []*pg.RangeVar {
	n := st.Node
	switch {
	case n.GetViewStmt() != nil, n.GetCreateTableAsStmt() != nil, n.GetSelectStmt() != nil, n.GetCreateFunctionStmt() != nil,
		n.GetGrantStmt() != nil, n.GetVacuumStmt() != nil, n.GetConstraintsSetStmt() != nil:
		return nil
	case n.GetCreateStmt() != nil:
		return slices.DeleteFunc(st.Changed(), func(name *pg.RangeVar) bool {
			isParent := func(parent *pg.Node) bool { return parent.GetRangeVar() == name }
			return !slices.ContainsFunc(n.GetCreateStmt().InhRelations, isParent)
		})
	}
	return st.Changed()
}

// measure may leave small tables out. With withChildren, those whose foreign keys refer to an altered one count as altered.
func (s *Session) measure(ctx context.Context, altered, referred []*pg.RangeVar, withChildren bool) ([]table, error) {
	var names []string
	for _, name := range slices.Concat(altered, referred) {
		names = append(names, syntax.Written(name))
	}
	if names == nil {
		return nil, nil
	}
	opts := s.db.setup.Options
	if !withChildren && !opts.Hold && !opts.Rebuild {
		small, err := s.areSmall(ctx, names)
		if small || err != nil {
			return nil, err
		}
	}
	tables, err := postgres.Rows[table](ctx, s.conn, tablesSQL, names, len(altered), withChildren, rehearsal.SmallTable)
	return tables, postgres.Explained(err)
}

// areSmall is a quick test for small, plain tables, which nearly all DDL of a long history is about.
func (s *Session) areSmall(ctx context.Context, names []string) (bool, error) {
	var oids []string
	for _, name := range names {
		oids = append(oids, "to_regclass("+postgres.EscapedLiteral(name)+")")
	}
	const sql = "SELECT FROM pg_catalog.pg_class WHERE oid IN (%s) AND (relkind <> 'r' OR relhassubclass OR pg_total_relation_size(oid) > %d)"
	others, err := s.conn.Exec(ctx, fmt.Sprintf(sql, strings.Join(oids, ", "), rehearsal.SmallTable))
	return others.RowsAffected() == 0, postgres.Explained(err)
}

// isBulk reports whether a statement is an UPDATE or a DELETE that goes through many rows of a large table.
func (s *Session) isBulk(ctx context.Context, q query.Query) (bool, error) {
	modified := q.Statement.Modified()
	if modified == nil || writesHistory(q) {
		return false, nil
	}
	tables, err := s.measure(ctx, []*pg.RangeVar{modified}, nil, false)
	if err != nil || len(tables) == 0 || !tables[0].IsLarge {
		return false, err
	}
	return q.IsBulk(ctx, s.conn.PgConn())
}
