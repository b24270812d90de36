package syntax

import (
	"cmp"
	"errors"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// Modified returns the table of an UPDATE or a DELETE, or nil.
func (s Statement) Modified() *pg.RangeVar {
	return cmp.Or(s.Node.GetUpdateStmt().GetRelation(), s.Node.GetDeleteStmt().GetRelation())
}

// RowChange is an UPDATE or a DELETE that names no other table.
type RowChange struct {
	// Alias is the name by which its expressions know the table.
	Alias   string
	Deletes bool
	// Where is nil if it changes every row.
	Where       *pg.Node
	Assignments []Assignment
}

// Assignment gives a column a value. That is nil for DEFAULT.
type Assignment struct {
	Column string
	Value  *pg.Node
}

// RowChange reads an UPDATE or a DELETE. Its error says why the statement is no RowChange.
func (s Statement) RowChange() (*RowChange, error) {
	update, remove, table := s.Node.GetUpdateStmt(), s.Node.GetDeleteStmt(), s.Modified()
	c := &RowChange{
		Alias:   cmp.Or(table.GetAlias().GetAliasname(), table.Relname),
		Deletes: remove != nil,
		Where:   cmp.Or(update.GetWhereClause(), remove.GetWhereClause()),
	}
	switch {
	case len(Find[*pg.RangeVar](s.Node)) > 1, len(update.GetFromClause())+len(remove.GetUsingClause()) > 0,
		cmp.Or(update.GetWithClause(), remove.GetWithClause()) != nil:
		return nil, errors.New("it reads other rows")
	case !table.Inh || c.Where.GetCurrentOfExpr() != nil:
		return nil, errors.New("it has ONLY or CURRENT OF")
	}
	for _, n := range update.GetTargetList() {
		target := n.GetResTarget()
		value := target.Val
		if multiple := value.GetMultiAssignRef(); multiple != nil {
			values := multiple.Source.GetRowExpr().GetArgs()
			if len(values) < int(multiple.Colno) {
				return nil, errors.New("it assigns several columns from one query")
			}
			value = values[multiple.Colno-1]
		}
		if len(target.Indirection) > 0 {
			return nil, errors.New("it assigns a part of a column")
		}
		if value.GetSetToDefault() != nil {
			value = nil
		}
		c.Assignments = append(c.Assignments, Assignment{Column: target.Name, Value: value})
	}
	return c, nil
}

// Assigned returns the columns that it gives a value.
func (c *RowChange) Assigned() (columns []string) {
	for _, a := range c.Assignments {
		columns = append(columns, a.Column)
	}
	return columns
}

// Expressions returns its condition and its values.
func (c *RowChange) Expressions() []*pg.Node {
	all := []*pg.Node{c.Where}
	for _, a := range c.Assignments {
		all = append(all, a.Value)
	}
	return slices.DeleteFunc(all, func(n *pg.Node) bool { return n == nil })
}

// AsQuery returns a statement that reads what DML does, and has a row for each that it writes, or nil.
// It shares the statement's tree.
func (s Statement) AsQuery() *pg.Node {
	n := s.Node
	update, remove, insert := n.GetUpdateStmt(), n.GetDeleteStmt(), n.GetInsertStmt()
	query := &pg.SelectStmt{Op: pg.SetOperation_SETOP_NONE, LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT}
	switch {
	case n.GetSelectStmt() != nil, n.GetMergeStmt() != nil:
		return n
	case n.GetCreateTableAsStmt() != nil:
		return n.GetCreateTableAsStmt().Query
	case insert.GetSelectStmt() != nil:
		source := insert.SelectStmt.GetSelectStmt()
		source.WithClause = cmp.Or(source.WithClause, insert.WithClause)
		return insert.SelectStmt
	case s.Modified() == nil:
		return nil
	}
	query.WithClause = cmp.Or(update.GetWithClause(), remove.GetWithClause())
	query.FromClause = slices.Concat([]*pg.Node{{Node: &pg.Node_RangeVar{RangeVar: s.Modified()}}}, update.GetFromClause(), remove.GetUsingClause())
	query.WhereClause = cmp.Or(update.GetWhereClause(), remove.GetWhereClause())
	for _, target := range update.GetTargetList() {
		for _, subquery := range Find[*pg.SubLink](target) {
			exists := &pg.SubLink{SubLinkType: pg.SubLinkType_EXISTS_SUBLINK, Subselect: subquery.Subselect}
			query.TargetList = append(query.TargetList, pg.MakeResTargetNodeWithVal(&pg.Node{Node: &pg.Node_SubLink{SubLink: exists}}, 0))
		}
	}
	return &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: query}}
}
