package subscribers

import (
	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"instep/internal/postgres/syntax"
)

func addColumnClause(definition *pg.ColumnDef) *pg.AlterTableCmd {
	return &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_AddColumn, Def: &pg.Node{Node: &pg.Node_ColumnDef{ColumnDef: definition}}}
}

func addConstraintClause(c *pg.Constraint) *pg.AlterTableCmd {
	return &pg.AlterTableCmd{Subtype: pg.AlterTableType_AT_AddConstraint, Def: constraintNode(c)}
}

func constraintNode(c *pg.Constraint) *pg.Node {
	return &pg.Node{Node: &pg.Node_Constraint{Constraint: c}}
}

// hasConstraint reports whether a column's definition has a constraint of any of some types.
func hasConstraint(definition *pg.ColumnDef, types ...pg.ConstrType) bool {
	return syntax.ConstraintOf(definition, types...) != nil
}

// withDefault returns a column's definition with a constant for its default, as its last constraint. Nil is NULL.
func withDefault(definition *pg.ColumnDef, value *string) *pg.ColumnDef {
	constant := &pg.A_Const{Isnull: value == nil}
	if value != nil {
		constant.Val = &pg.A_Const_Sval{Sval: &pg.String{Sval: *value}}
	}
	byDefault := &pg.Constraint{Contype: pg.ConstrType_CONSTR_DEFAULT, RawExpr: &pg.Node{Node: &pg.Node_AConst{AConst: constant}}}
	isDefault := func(c *pg.Constraint) bool { return c.Contype == pg.ConstrType_CONSTR_DEFAULT }
	definition = proto.CloneOf(definition)
	definition.Constraints = append(syntax.WithoutConstraints(definition.Constraints, isDefault), constraintNode(byDefault))
	return definition
}

// tableConstraints returns a column's keys and checks as constraints of its table.
func tableConstraints(definition *pg.ColumnDef) (constraints []*pg.Constraint) {
	column := []*pg.Node{pg.MakeStrNode(definition.Colname)}
	for _, n := range definition.Constraints {
		c := proto.CloneOf(n.GetConstraint())
		switch c.Contype {
		case pg.ConstrType_CONSTR_UNIQUE, pg.ConstrType_CONSTR_PRIMARY:
			c.Keys = column
			constraints = append(constraints, c)
		case pg.ConstrType_CONSTR_FOREIGN:
			c.FkAttrs = column
			constraints = append(constraints, c)
		case pg.ConstrType_CONSTR_CHECK:
			constraints = append(constraints, c)
		case pg.ConstrType_CONSTR_ATTR_DEFERRABLE, pg.ConstrType_CONSTR_ATTR_DEFERRED:
			if len(constraints) > 0 {
				last := constraints[len(constraints)-1]
				last.Deferrable = true
				last.Initdeferred = last.Initdeferred || c.Contype == pg.ConstrType_CONSTR_ATTR_DEFERRED
			}
		}
	}
	return constraints
}
