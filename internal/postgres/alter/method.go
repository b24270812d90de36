package alter

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/syntax"
)

// smallTable is the size, with indexes, up to which the plain statement is brief.
const smallTable = 4 << 20

// What the stage must not repeat, because it acts on other tables or says nothing about the cost.
var offStage = []pg.AlterTableType{
	pg.AlterTableType_AT_AttachPartition, pg.AlterTableType_AT_DetachPartition, pg.AlterTableType_AT_DetachPartitionFinalize, pg.AlterTableType_AT_AddInherit,
	pg.AlterTableType_AT_DropInherit, pg.AlterTableType_AT_ChangeOwner, pg.AlterTableType_AT_AddOf, pg.AlterTableType_AT_DropOf,
	pg.AlterTableType_AT_EnableRule, pg.AlterTableType_AT_DisableRule, pg.AlterTableType_AT_EnableAlwaysRule, pg.AlterTableType_AT_EnableReplicaRule,
}

// maybeSlow are the clauses that can rewrite or scan.
var maybeSlow = []pg.AlterTableType{
	pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_AlterColumnType, pg.AlterTableType_AT_SetNotNull, pg.AlterTableType_AT_AddConstraint,
	pg.AlterTableType_AT_SetExpression, pg.AlterTableType_AT_SetTableSpace, pg.AlterTableType_AT_SetLogged, pg.AlterTableType_AT_SetUnLogged,
	pg.AlterTableType_AT_SetAccessMethod, pg.AlterTableType_AT_ValidateConstraint,
}

func (p *planner) decidePart(ctx context.Context, part part) (decision, error) {
	d := decision{step: migrate.Step{Origin: part.origin, SQL: part.Shown, Method: migrate.AsWritten, Drops: drops(part), Blocking: part.Blocks(),
		Locks: fmt.Sprintf("those of the statement; each attempt waits at most %s", p.opts.LockTimeout)}}
	if d.step.Blocking {
		d.step.Notes = []string{"it has no online form, and holds its locks for as long as it runs"}
	}
	var err error
	d.step.Changes, err = p.foresee(ctx, part)
	if err != nil {
		return d, err
	}
	table := part.Altered()
	switch {
	case table == nil:
		return d, p.follow(ctx, part)
	case p.fresh[syntax.Written(table)]:
		d.step.Why, p.inexact = "this script creates the table", true
		return d, p.followOnNew(ctx, part)
	}
	oid, err := oidOf(ctx, p, syntax.Written(table))
	if err != nil {
		return d, err
	}
	if oid == 0 || p.moved[table.Relname] || p.moved[part.Node.GetIndexStmt().GetIdxname()] {
		if !p.inexact && !part.Node.GetAlterTableStmt().GetMissingOk() && !part.Node.GetRenameStmt().GetMissingOk() {
			return d, fmt.Errorf("there is no table %s", syntax.Written(table))
		}
		return p.undecided(d, part), nil
	}
	size, err := p.measure(ctx, oid, part, &d.step)
	if err != nil {
		return d, err
	}
	if rename := part.Node.GetRenameStmt(); rename.GetRenameType() == pg.ObjectType_OBJECT_TABLE {
		p.moved[table.Relname] = true
		p.moved[rename.Newname] = true
		p.inexact = true
		return d, nil
	}
	// ALTER TABLE also takes a view, an index, a sequence or a foreign table, of which a clone is no model.
	if stored, err := postgres.Holds(ctx, p, "SELECT relkind IN ('r', 'p', 'm') FROM pg_catalog.pg_class WHERE oid = $1", oid); err != nil || !stored {
		p.inexact = true
		return d, err
	}
	d.large = size > smallTable && (p.script.stream == nil || !p.script.stream.plain)
	small := !d.large && !p.opts.Rebuild && !part.Concurrently()
	err = errOffStage
	if !part.Has(offStage...) {
		err = p.watch(ctx, oid)
		if err == nil {
			err = p.attempt(ctx, func() error { return p.choose(ctx, oid, part, small, &d) })
		}
		if w := p.watched[oid]; w != nil && err != nil {
			w.unknown = true
		}
	}
	_, refused := errors.AsType[refusal](err)
	switch {
	case err == nil || (refused || d.step.Method == migrate.Rebuild) && !p.inexact || postgres.Code(err) != "" && postgres.Passing(err):
		return d, err
	case small || !mayBeSlow(part):
		p.inexact = true
		return d, nil
	case p.inexact && refused:
		return p.undecided(d, part), nil
	}
	return d, err
}

var errOffStage = errors.New("instep cannot rehearse a change of the owner, inheritance or partitions together with one that may be slow; use two statements")

func mayBeSlow(p part) bool { return p.Has(maybeSlow...) || p.Node.GetIndexStmt() != nil }

func (p *planner) undecided(d decision, part part) decision {
	if p.inexact && mayBeSlow(part) {
		d.slow = true
		d.step.Method = migrate.Undecided
		d.step.Why = "what the table will look like depends on an earlier statement"
	}
	return d
}

// measure fills in the table's name and rows, and returns the size of what the statement may read.
func (p *planner) measure(ctx context.Context, oid uint32, part part, step *migrate.Step) (size int64, err error) {
	err = p.QueryRow(ctx, `WITH RECURSIVE tree (oid, own) AS (
		  SELECT $1::oid, true UNION SELECT conrelid, false FROM pg_catalog.pg_constraint WHERE confrelid = $1 AND conrelid <> $1 AND $2
		  UNION SELECT inhrelid, own FROM tree JOIN pg_catalog.pg_inherits ON inhparent = tree.oid)
		SELECT (SELECT nspname || '.' || relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1),
		  coalesce(sum(pg_total_relation_size(oid)), 0)::int8, coalesce(sum(pg_total_relation_size(oid)) FILTER (WHERE own), 0)::int8,
		  coalesce(sum(CASE WHEN reltuples < 0 THEN pg_stat_get_live_tuples(oid) ELSE reltuples END) FILTER (WHERE own AND relkind <> 'p'), 0)::int8
		FROM tree JOIN pg_catalog.pg_class USING (oid)`, oid, part.Has(pg.AlterTableType_AT_AlterColumnType)).Scan(&step.Table, &size, &p.ownSize, &step.Rows)
	return size, postgres.Explained(err)
}

// choose rehearses a statement, and picks its method by what the server did.
func (p *planner) choose(ctx context.Context, oid uint32, part part, small bool, d *decision) error {
	tree, err := p.cloneOf(ctx, oid)
	if err != nil {
		return err
	}
	if p.opts.Rebuild || part.Has(pg.AlterTableType_AT_AlterColumnType, pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_DropConstraint,
		pg.AlterTableType_AT_AlterConstraint, pg.AlterTableType_AT_ValidateConstraint, pg.AlterTableType_AT_AddConstraint) || part.Node.GetRenameStmt() != nil {
		if err := p.link(ctx, tree); err != nil {
			return err
		}
	}
	if err := p.checkDependents(ctx, tree, part); err != nil {
		return err
	}
	before, err := p.contents(ctx, tree)
	if err != nil {
		return err
	}
	seen, err := p.sight(ctx, tree[0], before)
	if err != nil {
		return err
	}
	effects, err := p.rehearse(ctx, part)
	if err != nil {
		return err
	}
	why := effects.slow()
	if err := cmp.Or(p.remark(ctx, tree, before, &d.step), seen.conclude(ctx, part, why == rewrites, nil, &d.step)); err != nil {
		return err
	}
	forced := p.opts.Rebuild && part.Only(rebuildable...)
	switch {
	case forced:
		why = "--rebuild was given"
	case why == "":
		d.step.Method = migrate.Metadata
		return nil
	case small:
		d.step.Why = "the table is small"
		return nil
	case part.Only(pg.AlterTableType_AT_ValidateConstraint):
		d.slow, d.step.Locks = true, "none that readers or writers wait for"
		return nil
	}
	d.slow, d.step.Why = true, why
	if !forced && why != rewrites {
		d.preparation, err = p.prepare(ctx, tree, part, before)
		if err != nil || d.preparation != nil {
			d.step.Method = migrate.Concurrent
			d.step.Locks = fmt.Sprintf("none while it is built or validated; on %s for a moment; each attempt waits at most %s", d.step.Table, p.opts.LockTimeout)
			return err
		}
	}
	d.step.Method, d.step.ExtraDisk = migrate.Rebuild, p.ownSize
	d.step.Locks = fmt.Sprintf("none while copying; at the swap, exclusive on %s, its views and the tables of its foreign keys for a moment; each attempt waits at most %s",
		d.step.Table, p.opts.LockTimeout)
	b, err := p.blueprint(ctx, tree, part, before)
	if err != nil {
		return err
	}
	return seen.conclude(ctx, part, true, b.Meaning, &d.step)
}
