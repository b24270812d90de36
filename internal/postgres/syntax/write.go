package syntax

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
	pgquery "github.com/wasilibs/go-pgquery"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres"
)

// Written quotes a relation's name, with its schema if it was given one.
func Written(relation *pg.RangeVar) string {
	if relation.Schemaname == "" {
		return postgres.Ident(relation.Relname)
	}
	return postgres.Ident(relation.Schemaname, relation.Relname)
}

// Alter writes an ALTER TABLE statement with other clauses.
func (s Statement) Alter(clauses ...*pg.AlterTableCmd) (string, error) {
	node := s.Clone().Node
	alter := node.GetAlterTableStmt()
	alter.Cmds = nil
	for _, c := range clauses {
		alter.Cmds = append(alter.Cmds, &pg.Node{Node: &pg.Node_AlterTableCmd{AlterTableCmd: c}})
	}
	return Deparse(node)
}

// Clause reads one clause of ALTER TABLE.
func Clause(text string) (*pg.AlterTableCmd, error) {
	parsed, err := Parse("ALTER TABLE t " + text)
	if err != nil {
		return nil, err
	}
	return parsed[0].Commands()[0], nil
}

// WithoutConstraints returns a list of a column's constraints, or of a table's elements, less some
// constraints and the DEFERRABLE clauses that follow them.
func WithoutConstraints(list []*pg.Node, drop func(*pg.Constraint) bool) []*pg.Node {
	dropping := false
	return slices.DeleteFunc(slices.Clone(list), func(n *pg.Node) bool {
		if c := n.GetConstraint(); !IsAttribute(c) {
			dropping = c != nil && drop(c)
		}
		return dropping
	})
}

// IsAttribute reports whether a column's constraint only says when the one before it is checked.
func IsAttribute(c *pg.Constraint) bool {
	return c.GetContype() >= pg.ConstrType_CONSTR_ATTR_DEFERRABLE && c.GetContype() <= pg.ConstrType_CONSTR_ATTR_IMMEDIATE
}

// DropForeignKeys takes out of a CREATE TABLE or an added column the foreign keys to some tables.
func DropForeignKeys(tree *pg.Node, to func(*pg.RangeVar) bool) {
	drop := func(c *pg.Constraint) bool { return c.Pktable != nil && to(c.Pktable) }
	for _, create := range Find[*pg.CreateStmt](tree) {
		create.TableElts = WithoutConstraints(create.TableElts, drop)
	}
	for _, column := range Find[*pg.ColumnDef](tree) {
		column.Constraints = WithoutConstraints(column.Constraints, drop)
	}
}

// Clone returns a statement whose tree may be changed.
func (s Statement) Clone() Statement {
	s.Node = proto.CloneOf(s.Node)
	return s
}

// Deparse writes a statement.
func Deparse(node *pg.Node) (string, error) {
	useCache()
	tree, err := pgquery.Parse("SELECT") // for its version
	if err != nil {
		return "", err
	}
	tree.Stmts[0].Stmt = node
	return pgquery.Deparse(tree)
}

// Expression writes an expression.
func Expression(node *pg.Node) (string, error) {
	text, err := Deparse(&pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: &pg.SelectStmt{
		TargetList: []*pg.Node{{Node: &pg.Node_ResTarget{ResTarget: &pg.ResTarget{Val: node}}}},
		Op:         pg.SetOperation_SETOP_NONE, LimitOption: pg.LimitOption_LIMIT_OPTION_DEFAULT,
	}}})
	return "(" + strings.TrimPrefix(text, "SELECT ") + ")", err
}
