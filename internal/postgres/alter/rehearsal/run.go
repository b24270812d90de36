package rehearsal

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/syntax"
)

//go:embed sql/column_users.sql
var columnUsersSQL string

// unrehearsable are the clauses that must not run on a clone, because they act on other tables or say nothing about the cost.
var unrehearsable = []pg.AlterTableType{
	pg.AlterTableType_AT_AttachPartition, pg.AlterTableType_AT_DetachPartition, pg.AlterTableType_AT_DetachPartitionFinalize,
	pg.AlterTableType_AT_AddInherit, pg.AlterTableType_AT_DropInherit, pg.AlterTableType_AT_ChangeOwner,
	pg.AlterTableType_AT_AddOf, pg.AlterTableType_AT_DropOf,
	pg.AlterTableType_AT_EnableRule, pg.AlterTableType_AT_DisableRule,
	pg.AlterTableType_AT_EnableAlwaysRule, pg.AlterTableType_AT_EnableReplicaRule,
}

var errUnrehearsable = errors.New("instep cannot rehearse a change of the owner, inheritance or partitions " +
	"together with one that may be slow; use two statements")

// touchingForeignKeys are the clauses whose outcome can depend on the table's foreign keys.
var touchingForeignKeys = []pg.AlterTableType{
	pg.AlterTableType_AT_AlterColumnType, pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_AddConstraint,
	pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_AlterConstraint, pg.AlterTableType_AT_ValidateConstraint,
}

// Result is what a statement has done to the clone of its table.
type Result struct {
	Statement syntax.Statement
	// Table is the live table.
	Table catalog.Tree
	// Before is the clone as the statement found it. Clones.Definition reads it as it is now.
	Before catalog.Definition
	Work   Work
	// Losses are the digits that a change of type loses, and Notes what it leaves narrow.
	Losses, Notes []string
	// Changes are what copies will see if the statement runs on the table itself. See also ChangesOfRebuild.
	Changes []migrate.Change

	baseline *baseline // nil if nothing is predicted
}

// Refusal is the server's own objection to a statement.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }
func (r Refusal) Unwrap() error { return r.Err }

// Try calls do, which is to Run a statement on a LiveTable and read what it needs from the clones.
// If do fails, the clones are as they were before, and the rehearsal can go on.
func (r *Rehearsal) Try(ctx context.Context, st syntax.Statement, target Target, do func() error) error {
	if st.Has(unrehearsable...) {
		return errUnrehearsable
	}
	if err := r.published.watch(ctx, target.OID); err != nil {
		r.published.giveUp(target.OID)
		return err
	}
	if err := r.Clones.savepoint(ctx, do); err != nil {
		r.published.giveUp(target.OID)
		return err
	}
	return nil
}

// Run runs a statement on the clone of its target, within Try. With forRebuild the clone has its
// foreign keys even if the statement does not touch them, since a rebuild makes them again.
func (r *Rehearsal) Run(ctx context.Context, st syntax.Statement, target Target, forRebuild bool) (*Result, error) {
	table, err := r.Clones.clone(ctx, target.OID)
	if err != nil {
		return nil, err
	}
	if forRebuild || st.Has(touchingForeignKeys...) || st.Node.GetRenameStmt() != nil {
		if err := r.Clones.addForeignKeys(ctx, table); err != nil {
			return nil, err
		}
	}
	if err := r.checkColumnUsers(ctx, table, st); err != nil {
		return nil, err
	}
	result := &Result{Statement: st, Table: table}
	result.Before, err = r.Clones.Definition(ctx, table)
	if err != nil {
		return nil, err
	}
	if r.predictor != nil {
		result.baseline, err = r.predictor.baseline(ctx, table.Root(), result.Before, target.Rows)
		if err != nil {
			return nil, err
		}
	}
	result.Work, err = r.Clones.run(ctx, st)
	if err != nil {
		return nil, err
	}
	result.Losses, result.Notes, err = reviewTypes(ctx, r.Clones, table, result.Before)
	if err != nil {
		return nil, err
	}
	if result.baseline != nil {
		result.Changes, err = r.predictor.fromClone(ctx, result, nil)
	}
	return result, err
}

// RunForShadow runs a statement that has been planned as a rebuild, on a clone that is to become the shadow.
// It leaves out the checks, the notes and the predictions.
func (r *Rehearsal) RunForShadow(ctx context.Context, st syntax.Statement) (*Result, error) {
	oid, err := catalog.OID(ctx, r.Conn, syntax.Written(st.Altered()))
	if err != nil {
		return nil, err
	}
	result := &Result{Statement: st}
	result.Table, err = r.Clones.clone(ctx, oid)
	if err != nil {
		return nil, err
	}
	if err := r.Clones.addForeignKeys(ctx, result.Table); err != nil {
		return nil, err
	}
	result.Before, err = r.Clones.Definition(ctx, result.Table)
	if err != nil {
		return nil, err
	}
	result.Work, err = r.Clones.run(ctx, st)
	return result, err
}

// checkColumnUsers refuses what the server would because of an object that the clones lack, such as a view.
func (r *Rehearsal) checkColumnUsers(ctx context.Context, table catalog.Tree, st syntax.Statement) error {
	for _, c := range st.Commands() {
		retypes := c.Subtype == pg.AlterTableType_AT_AlterColumnType
		drops := c.Subtype == pg.AlterTableType_AT_DropColumn && c.Behavior != pg.DropBehavior_DROP_CASCADE
		if !retypes && !drops {
			continue
		}
		users, err := postgres.Texts(ctx, r.Conn, columnUsersSQL, table.OIDs(), c.Name, r.Dropped())
		if err != nil {
			return err
		}
		if len(users) > 0 {
			return Refusal{fmt.Errorf("the server refuses this: %s uses column %s of %s\n"+
				"  drop that before this statement and make it again afterwards, in the same file", users[0], c.Name, table.Root())}
		}
	}
	return nil
}
