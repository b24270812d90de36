package rehearsal

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"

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
	// Before is the clone as the statement found it, and After as it left it.
	Before, After catalog.Definition
	Work          Work
	// DropsOthers says that CASCADE has reached a view, a rule or a function.
	DropsOthers bool
	// Losses are the digits that a change of type loses, and Notes what it leaves narrow.
	Losses []string
	Notes  []Note
	// Changes are what copies will see if the statement runs on the table itself. See also ChangesOfRebuild.
	Changes []migrate.Change
}

// Refusal is the server's own objection to a statement.
type Refusal struct{ Err error }

func (r Refusal) Error() string { return r.Err.Error() }
func (r Refusal) Unwrap() error { return r.Err }

// Run runs a statement on the clone of its LiveTable. If it fails, the clones are as they were
// before, and the rehearsal can go on.
func (r *Rehearsal) Run(ctx context.Context, st syntax.Statement, target Target) (result *Result, err error) {
	if st.Has(unrehearsable...) {
		return nil, errUnrehearsable
	}
	err = r.published.watch(ctx, target.OID)
	if err == nil {
		err = r.Clones.savepoint(ctx, func() error {
			result, err = r.run(ctx, st, target)
			return err
		})
	}
	if err != nil {
		r.published.giveUp(target.OID)
		return nil, err
	}
	return result, nil
}

func (r *Rehearsal) run(ctx context.Context, st syntax.Statement, target Target) (*Result, error) {
	table, err := r.Clones.clone(ctx, target.OID)
	if err != nil {
		return nil, err
	}
	if st.Has(touchingForeignKeys...) || st.Renames() {
		if err := r.Clones.addForeignKeys(ctx, table); err != nil {
			return nil, err
		}
	}
	result := &Result{Statement: st, Table: table}
	result.Before, err = r.Clones.Definition(ctx, target.OID)
	if err != nil {
		return nil, err
	}
	if err := r.checkColumnUsers(ctx, result); err != nil {
		return nil, err
	}
	baseline, err := r.Baseline(ctx, result.Before, target.Size.Rows)
	if err != nil {
		return nil, err
	}
	result.Work, err = r.Clones.measure(ctx, st)
	if err != nil {
		return nil, err
	}
	result.After, err = r.Clones.Definition(ctx, target.OID)
	if err != nil {
		return nil, err
	}
	if err := r.Clones.settleIndexNames(ctx, result); err != nil {
		return nil, err
	}
	if err := r.reviewTypes(ctx, result); err != nil {
		return nil, err
	}
	if baseline != nil {
		result.Changes, err = r.predictor.fromClone(ctx, baseline, result, nil)
	}
	return result, err
}

type columnUser struct {
	OID         uint32
	Description string
}

// checkColumnUsers refuses what the server would because of an object that the clones lack, such as a view.
// It notes those that CASCADE drops.
func (r *Rehearsal) checkColumnUsers(ctx context.Context, result *Result) error {
	for _, c := range result.Statement.Commands() {
		column, exists := result.Before.Named(c.Name)
		if !exists || c.Subtype != pg.AlterTableType_AT_AlterColumnType && c.Subtype != pg.AlterTableType_AT_DropColumn {
			continue
		}
		name, err := r.Clones.liveColumn(ctx, result.Table, column)
		if err != nil {
			return err
		}
		gone := slices.Concat(r.Dropped(), r.script.redefined)
		users, err := postgres.Rows[columnUser](ctx, r.Conn, columnUsersSQL, result.Table.OIDs(), name, gone)
		if err != nil {
			return err
		}
		for _, user := range users {
			if c.Behavior != pg.DropBehavior_DROP_CASCADE {
				code := postgres.NotSupported
				if c.Subtype == pg.AlterTableType_AT_DropColumn {
					code = postgres.DependentObjects
				}
				return Refusal{postgres.Foreseen(code, fmt.Errorf("the server refuses this: %s uses column %s of %s\n"+
					"  drop that before this statement and make it again afterwards, in the same file", user.Description, c.Name, result.Table.Root()))}
			}
			result.DropsOthers = true
			if err := r.Clones.noteDrop(ctx, user.OID); err != nil {
				return err
			}
		}
	}
	return nil
}
