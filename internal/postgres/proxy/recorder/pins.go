package recorder

import (
	"context"
	_ "embed"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate/framework/resend"
	"instep/internal/postgres"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/syntax"
)

//go:embed sql/columns.sql
var columnsSQL string

// column is one that an INSERT can be given a value for.
type column struct {
	Name string
	// Varies says that its default would be another in a replay.
	Varies bool
	// LiveSequence is set for the identity column of a clone, whose own sequence nobody else draws from.
	LiveSequence uint32
}

func (c column) isPinned() bool { return c.Varies || c.LiveSequence != 0 }

// pins are the values that an INSERT has generated. A replay is given them, since the client may have seen them.
type pins struct {
	// listed are the columns for which the statement has values.
	listed  []string
	columns []column
	// rows have the pinned columns as text.
	rows [][][]byte
}

// pinner runs DML, and has an INSERT of VALUES return what it generates.
type pinner struct {
	conn *pgx.Conn
	// tables has the columns of those that have been looked up, by their written names.
	tables map[string][]column
	// histories, if not nil, has them for the framework's own tables. It outlasts the transaction, since each migration writes those.
	histories map[string][]column
}

// forget is called when a name may have got another meaning.
func (p *pinner) forget() { p.tables = nil }

// run runs q, which is the entry's statement or one like it, and gives the entry its answer and its pins.
func (p *pinner) run(ctx context.Context, e *entry, q query.Query, out query.Output) (tag pgconn.CommandTag, err error) {
	heard := listen(q, out)
	out = heard
	pins, err := p.plan(ctx, q.Statement)
	if err != nil {
		return tag, err
	}
	if pins != nil {
		q, err = p.drawLive(ctx, q, pins)
		if err != nil {
			return tag, err
		}
		out = &hider{Output: out, pins: pins, returns: q.Statement.Returns()}
		q = pins.returnedBy(q)
	}
	tag, err = q.Run(ctx, p.conn.PgConn(), out)
	if err != nil {
		return tag, err
	}
	heard.answer.End(tag)
	if query.Repeats(q.Statement) {
		e.answer = heard.answer
	}
	if pins != nil && len(pins.rows) == len(valuesOf(q.Statement)) { // a conflict may have left some out
		e.pins = pins
	}
	return tag, nil
}

// drawLive gives an INSERT into a clone the ids that the live table's sequence gives.
func (p *pinner) drawLive(ctx context.Context, q query.Query, planned *pins) (query.Query, error) {
	drawn := &pins{listed: planned.listed}
	for _, c := range planned.columns {
		if c.LiveSequence != 0 {
			drawn.columns = append(drawn.columns, c)
		}
	}
	if drawn.columns == nil {
		return q, nil
	}
	for _, values := range valuesOf(q.Statement) {
		row := make([][]byte, len(drawn.columns))
		for i, c := range drawn.columns {
			if !c.isGeneratedIn(values, planned.listed) {
				continue
			}
			if err := p.conn.QueryRow(ctx, "SELECT pg_catalog.nextval($1::oid::regclass)::text", c.LiveSequence).Scan(&row[i]); err != nil {
				return q, postgres.Explained(err)
			}
		}
		drawn.rows = append(drawn.rows, row)
	}
	return q.WithTree(drawn.writtenInto(q.Statement))
}

// valuesOf returns the rows of an INSERT of VALUES. DEFAULT VALUES is one row without any.
func valuesOf(st syntax.Statement) (rows []*pg.List) {
	insert := st.Node.GetInsertStmt()
	if insert != nil && insert.SelectStmt == nil {
		return []*pg.List{{}}
	}
	for _, row := range insert.GetSelectStmt().GetSelectStmt().GetValuesLists() {
		rows = append(rows, row.GetList())
	}
	return rows
}

// plan returns the pins of a statement without their rows, or nil if it generates nothing.
func (p *pinner) plan(ctx context.Context, st syntax.Statement) (*pins, error) {
	rows := valuesOf(st)
	if rows == nil {
		return nil, nil
	}
	insert := st.Node.GetInsertStmt()
	columns, err := p.columns(ctx, insert.Relation)
	if err != nil {
		return nil, err
	}
	planned := &pins{}
	for _, target := range insert.Cols {
		planned.listed = append(planned.listed, target.GetResTarget().Name)
	}
	if insert.Cols == nil {
		for _, c := range columns[:min(len(rows[0].Items), len(columns))] {
			planned.listed = append(planned.listed, c.Name)
		}
	}
	for _, c := range columns {
		if slices.ContainsFunc(rows, func(row *pg.List) bool { return c.isGeneratedIn(row, planned.listed) }) {
			planned.columns = append(planned.columns, c)
		}
	}
	if planned.columns == nil {
		return nil, nil
	}
	return planned, nil
}

// isGeneratedIn reports whether a row gives the column a default that is pinned, or a call such as now() or gen_random_uuid().
func (c column) isGeneratedIn(row *pg.List, listed []string) bool {
	place := slices.Index(listed, c.Name)
	if place < 0 || place >= len(row.Items) {
		return c.isPinned()
	}
	value := row.Items[place]
	return value.GetSetToDefault() != nil && c.isPinned() ||
		value.GetSqlvalueFunction() != nil ||
		value.GetFuncCall() != nil && len(value.GetFuncCall().Args) == 0
}

func (p *pinner) columns(ctx context.Context, table *pg.RangeVar) ([]column, error) {
	if p.tables == nil {
		p.tables = map[string][]column{}
	}
	known := p.tables
	if p.histories != nil && resend.IsHistoryTable(table.Relname) {
		known = p.histories
	}
	name := syntax.Written(table)
	if columns, found := known[name]; found {
		return columns, nil
	}
	columns, err := postgres.Rows[column](ctx, p.conn, columnsSQL, name)
	if err != nil {
		return nil, postgres.Explained(err)
	}
	known[name] = columns
	return columns, nil
}

// returnedBy makes a statement return the pinned columns after its own. RETURNING is always the last clause.
func (p *pins) returnedBy(q query.Query) query.Query {
	var list []string
	for _, c := range p.columns {
		name := postgres.Ident(c.Name)
		list = append(list, "CASE WHEN pg_catalog.num_nonnulls("+name+") = 1 THEN pg_catalog.concat("+name+") END")
	}
	joint := "\nRETURNING "
	if q.Statement.Returns() {
		joint = "\n, "
	}
	q.Statement.SQL += joint + strings.Join(list, ", ")
	switch {
	case !q.Statement.Returns():
		q.Formats = nil
	case len(q.Formats) > 1:
		q.Formats = slices.Concat(q.Formats, make([]int16, len(list)))
	}
	return q
}

// writtenInto returns an INSERT that has the pinned values as constants.
func (p *pins) writtenInto(st syntax.Statement) *pg.Node {
	st = st.Clone()
	insert := st.Node.GetInsertStmt()
	if insert.SelectStmt == nil {
		values := &pg.SelectStmt{ValuesLists: []*pg.Node{pg.MakeListNode(nil)}, Op: pg.SetOperation_SETOP_NONE, LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT}
		insert.SelectStmt = &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: values}}
	}
	if insert.Cols == nil {
		for _, name := range p.listed {
			insert.Cols = append(insert.Cols, pg.MakeResTargetNodeWithName(name, -1))
		}
	}
	insert.Override = pg.OverridingKind_OVERRIDING_SYSTEM_VALUE
	for i, c := range p.columns {
		place := slices.Index(p.listed, c.Name)
		if place < 0 {
			insert.Cols = append(insert.Cols, pg.MakeResTargetNodeWithName(c.Name, -1))
		}
		for r, row := range valuesOf(st) {
			switch value := constant(p.rows[r][i]); {
			case place < 0:
				row.Items = append(row.Items, value)
			case c.isGeneratedIn(row, p.listed):
				row.Items[place] = value
			}
		}
	}
	return st.Node
}

func constant(text []byte) *pg.Node {
	if text == nil {
		return &pg.Node{Node: &pg.Node_AConst{AConst: &pg.A_Const{Isnull: true}}}
	}
	return pg.MakeAConstStrNode(string(text), -1)
}

// hider is an Output that keeps the pinned columns to itself.
type hider struct {
	query.Output // embedded, to pass the rest of the interface on
	pins         *pins
	// returns says that the client has asked for columns of its own.
	returns bool
}

func (h *hider) Columns(fields []pgproto3.FieldDescription) error {
	if !h.returns {
		return nil
	}
	return h.Output.Columns(fields[:len(fields)-len(h.pins.columns)])
}

func (h *hider) Row(values [][]byte) error {
	own := len(values) - len(h.pins.columns)
	h.pins.rows = append(h.pins.rows, query.CloneRow(values[own:]))
	if !h.returns {
		return nil
	}
	return h.Output.Row(values[:own])
}
