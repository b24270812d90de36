package syntax

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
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
		case pg.TransactionStmtKind_TRANS_STMT_SAVEPOINT, pg.TransactionStmtKind_TRANS_STMT_RELEASE,
			pg.TransactionStmtKind_TRANS_STMT_ROLLBACK_TO:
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
		if n.CopyStmt.Filename == "" && s.Rows == nil {
			return Unsupported
		}
		return Data
	case *pg.Node_InsertStmt, *pg.Node_UpdateStmt, *pg.Node_DeleteStmt, *pg.Node_MergeStmt, *pg.Node_SelectStmt,
		*pg.Node_DoStmt, *pg.Node_CallStmt, *pg.Node_CreateTableAsStmt:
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
	n := s.Node
	return n.GetIndexStmt().GetConcurrent() || n.GetDropStmt().GetConcurrent() ||
		hasOption(n.GetReindexStmt().GetParams(), "concurrently") ||
		slices.ContainsFunc(s.Commands(), func(c *pg.AlterTableCmd) bool { return c.Def.GetPartitionCmd().GetConcurrent() })
}

func hasOption(options []*pg.Node, name string) bool {
	return slices.ContainsFunc(options, func(n *pg.Node) bool { return n.GetDefElem().GetDefname() == name })
}

// Blocks reports whether the statement keeps others out of a table for as long as it reads it, and
// has no online form here.
func (s Statement) Blocks() bool {
	n := s.Node
	domain := n.GetAlterDomainStmt()
	constrainsDomain := domain.GetSubtype() == "C" || domain.GetSubtype() == "O" // ADD CONSTRAINT, or SET NOT NULL
	return n.GetLockStmt() != nil ||
		n.GetRefreshMatViewStmt() != nil && !n.GetRefreshMatViewStmt().Concurrent ||
		constrainsDomain && !domain.GetDef().GetConstraint().GetSkipValidation() ||
		s.Has(pg.AlterTableType_AT_AttachPartition)
}

// Repacks reports whether the statement is a VACUUM FULL or a CLUSTER.
func (s Statement) Repacks() bool {
	isFull := func(n *pg.Node) bool {
		option := n.GetDefElem()
		value := strings.ToLower(option.GetArg().GetString_().GetSval())
		isZero := option.GetArg().GetInteger() != nil && option.Arg.GetInteger().Ival == 0
		return option.GetDefname() == "full" && value != "false" && value != "off" && !isZero
	}
	return s.Node.GetClusterStmt() != nil || slices.ContainsFunc(s.Node.GetVacuumStmt().GetOptions(), isFull)
}

// Repacked returns the tables that such a statement names.
func (s Statement) Repacked() []*pg.RangeVar { return Find[*pg.RangeVar](s.Node) }

// Renames reports whether the statement gives something another name or schema.
func (s Statement) Renames() bool {
	return s.Node.GetRenameStmt() != nil || s.Node.GetAlterObjectSchemaStmt() != nil
}

// RunsCode reports whether the statement is a DO or a CALL.
func (s Statement) RunsCode() bool { return s.Node.GetDoStmt() != nil || s.Node.GetCallStmt() != nil }

// Opaque reports whether the statement runs code that may itself change a table's definition, as a SELECT of a function may too.
func (s Statement) Opaque() bool {
	return s.RunsCode() || s.Node.GetSelectStmt() != nil && s.Kind() == Data
}
