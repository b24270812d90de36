package syntax

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// Commands returns the clauses of an ALTER TABLE.
func (s Statement) Commands() []*pg.AlterTableCmd {
	var commands []*pg.AlterTableCmd
	if a := s.Node.GetAlterTableStmt(); a.GetObjtype() == pg.ObjectType_OBJECT_TABLE {
		for _, c := range a.Cmds {
			commands = append(commands, c.GetAlterTableCmd())
		}
	}
	return commands
}

// Has reports whether the statement is an ALTER TABLE with one of these clauses.
func (s Statement) Has(types ...pg.AlterTableType) bool {
	return slices.ContainsFunc(s.Commands(), func(c *pg.AlterTableCmd) bool { return slices.Contains(types, c.Subtype) })
}

// Only reports whether the statement is an ALTER TABLE with no other clauses than these.
func (s Statement) Only(types ...pg.AlterTableType) bool {
	isOther := func(c *pg.AlterTableCmd) bool { return !slices.Contains(types, c.Subtype) }
	return len(s.Commands()) > 0 && !slices.ContainsFunc(s.Commands(), isOther)
}

// Constraints returns those that an ALTER TABLE or a CREATE TABLE adds, to the table or to a column.
func (s Statement) Constraints() []*pg.Constraint {
	definitions := s.Node.GetCreateStmt().GetTableElts()
	for _, c := range s.Commands() {
		definitions = append(definitions, c.Def)
	}
	var constraints []*pg.Constraint
	for _, d := range definitions {
		for _, n := range append([]*pg.Node{d}, d.GetColumnDef().GetConstraints()...) {
			if c := n.GetConstraint(); c != nil {
				constraints = append(constraints, c)
			}
		}
	}
	return constraints
}
