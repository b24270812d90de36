package syntax

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// Kind is how a statement must be run.
type Kind int

// The kinds.
const (
	Definition Kind = iota // DDL that can be in a transaction
	Data                   // DML, queries, DO and CALL
	Setting                // SET and RESET
	Begin
	Commit
	Alone       // cannot be in a transaction
	Unsupported // ends or outlives a transaction in another way, or needs the client
)

// Kind classifies the statement.
func (s Statement) Kind() Kind {
	if s.setConfig() != nil {
		return Setting
	}
	switch n := s.Node.Node.(type) {
	case *pg.Node_TransactionStmt:
		switch t := n.TransactionStmt; t.Kind {
		case pg.TransactionStmtKind_TRANS_STMT_BEGIN, pg.TransactionStmtKind_TRANS_STMT_START:
			return Begin
		case pg.TransactionStmtKind_TRANS_STMT_SAVEPOINT, pg.TransactionStmtKind_TRANS_STMT_RELEASE, pg.TransactionStmtKind_TRANS_STMT_ROLLBACK_TO:
			return Data
		case pg.TransactionStmtKind_TRANS_STMT_COMMIT:
			if !t.Chain {
				return Commit
			}
		}
		return Unsupported
	case *pg.Node_VariableSetStmt:
		return Setting
	case *pg.Node_CopyStmt:
		if n.CopyStmt.Filename == "" {
			return Unsupported
		}
		return Data
	case *pg.Node_InsertStmt, *pg.Node_UpdateStmt, *pg.Node_DeleteStmt, *pg.Node_MergeStmt, *pg.Node_SelectStmt, *pg.Node_DoStmt, *pg.Node_CallStmt,
		*pg.Node_CreateTableAsStmt:
		return Data
	case *pg.Node_DiscardStmt:
		return Unsupported
	case *pg.Node_CreatedbStmt, *pg.Node_DropdbStmt, *pg.Node_AlterSystemStmt, *pg.Node_CreateTableSpaceStmt, *pg.Node_DropTableSpaceStmt,
		*pg.Node_CreateSubscriptionStmt, *pg.Node_AlterSubscriptionStmt, *pg.Node_DropSubscriptionStmt:
		return Alone
	}
	if s.Concurrently() || s.Node.GetVacuumStmt().GetIsVacuumcmd() {
		return Alone
	}
	return Definition
}

// Concurrently reports whether the statement is written with CONCURRENTLY, and takes several transactions.
func (s Statement) Concurrently() bool {
	return s.Node.GetIndexStmt().GetConcurrent() || s.Node.GetDropStmt().GetConcurrent() || hasOption(s.Node.GetReindexStmt().GetParams(), "concurrently") ||
		slices.ContainsFunc(s.Commands(), func(c *pg.AlterTableCmd) bool { return c.Def.GetPartitionCmd().GetConcurrent() })
}

func hasOption(options []*pg.Node, name string) bool {
	return slices.ContainsFunc(options, func(n *pg.Node) bool { return n.GetDefElem().GetDefname() == name })
}

// Blocks reports whether the statement keeps others out of a table for as long as it reads it, and
// has no online form here.
func (s Statement) Blocks() bool {
	n := s.Node
	return n.GetClusterStmt() != nil || hasOption(n.GetVacuumStmt().GetOptions(), "full") || n.GetReindexStmt() != nil && !s.Concurrently() ||
		n.GetRefreshMatViewStmt() != nil && !n.GetRefreshMatViewStmt().Concurrent || n.GetLockStmt() != nil ||
		slices.Contains([]string{"C", "O"}, n.GetAlterDomainStmt().GetSubtype()) && !n.GetAlterDomainStmt().GetDef().GetConstraint().GetSkipValidation() ||
		s.Has(pg.AlterTableType_AT_AttachPartition)
}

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
	return len(s.Commands()) > 0 && !slices.ContainsFunc(s.Commands(), func(c *pg.AlterTableCmd) bool { return !slices.Contains(types, c.Subtype) })
}

// Altered returns the table of an ALTER TABLE, a RENAME or a CREATE INDEX, or nil.
func (s Statement) Altered() *pg.RangeVar {
	switch n := s.Node; {
	case len(s.Commands()) > 0:
		return n.GetAlterTableStmt().Relation
	case n.GetIndexStmt() != nil:
		return n.GetIndexStmt().Relation
	case slices.Contains([]pg.ObjectType{pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_COLUMN, pg.ObjectType_OBJECT_TABCONSTRAINT}, n.GetRenameStmt().GetRenameType()):
		return n.GetRenameStmt().Relation
	}
	return nil
}

// Touched returns the tables that the statement makes, alters or writes, as far as it names them.
func (s Statement) Touched() []*pg.RangeVar {
	n := s.Node
	touched := []*pg.RangeVar{s.Altered(), n.GetCreateStmt().GetRelation(), n.GetViewStmt().GetView(), n.GetInsertStmt().GetRelation(),
		n.GetUpdateStmt().GetRelation(), n.GetDeleteStmt().GetRelation(), n.GetCreateTrigStmt().GetRelation(), n.GetCreateTableAsStmt().GetInto().GetRel()}
	return slices.DeleteFunc(append(touched, s.Dropped()...), func(r *pg.RangeVar) bool { return r == nil })
}

// Dropped returns the tables, views and indexes of a DROP.
func (s Statement) Dropped() []*pg.RangeVar {
	d := s.Node.GetDropStmt()
	if !slices.Contains([]pg.ObjectType{pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_VIEW, pg.ObjectType_OBJECT_MATVIEW, pg.ObjectType_OBJECT_INDEX}, d.GetRemoveType()) {
		return nil
	}
	var dropped []*pg.RangeVar
	for _, object := range d.Objects {
		dropped = append(dropped, RelationOf(object.GetList().GetItems()))
	}
	return dropped
}

// Clone returns a statement whose tree may be changed.
func (s Statement) Clone() Statement {
	s.Node = proto.CloneOf(s.Node)
	return s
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

// Renames reports whether the statement gives something another name or schema.
func (s Statement) Renames() bool {
	return s.Node.GetRenameStmt() != nil || s.Node.GetAlterObjectSchemaStmt() != nil
}
