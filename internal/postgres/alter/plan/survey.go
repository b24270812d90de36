package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/syntax"
)

// maybeSlow are the clauses that can rewrite or scan.
var maybeSlow = []pg.AlterTableType{
	pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_AlterColumnType, pg.AlterTableType_AT_SetNotNull,
	pg.AlterTableType_AT_AddConstraint, pg.AlterTableType_AT_ValidateConstraint, pg.AlterTableType_AT_SetExpression,
	pg.AlterTableType_AT_SetTableSpace, pg.AlterTableType_AT_SetLogged, pg.AlterTableType_AT_SetUnLogged,
	pg.AlterTableType_AT_SetAccessMethod,
}

func mayBeSlow(st syntax.Statement) bool {
	return st.Has(maybeSlow...) || st.Node.GetIndexStmt() != nil
}

// carriedClauses change what a shadow takes from its table at the swap.
var carriedClauses = []pg.AlterTableType{
	pg.AlterTableType_AT_ChangeOwner,
	pg.AlterTableType_AT_EnableTrig, pg.AlterTableType_AT_EnableAlwaysTrig, pg.AlterTableType_AT_EnableReplicaTrig,
	pg.AlterTableType_AT_DisableTrig, pg.AlterTableType_AT_EnableTrigAll, pg.AlterTableType_AT_DisableTrigAll,
	pg.AlterTableType_AT_EnableTrigUser, pg.AlterTableType_AT_DisableTrigUser,
	pg.AlterTableType_AT_EnableRule, pg.AlterTableType_AT_EnableAlwaysRule, pg.AlterTableType_AT_EnableReplicaRule, pg.AlterTableType_AT_DisableRule,
	pg.AlterTableType_AT_EnableRowSecurity, pg.AlterTableType_AT_DisableRowSecurity,
	pg.AlterTableType_AT_ForceRowSecurity, pg.AlterTableType_AT_NoForceRowSecurity,
}

// surveyor takes a transaction's statements through the rehearsal, in order.
type surveyor struct {
	rehearsal *rehearsal.Rehearsal
	written   parse.Transaction
	opts      Options
	tables    *tables
	dml       *dmlJudge
	recipes   *concurrentDesigner
	// holdsLock says that a statement so far makes writers wait, and ranCode that one may have made any table.
	holdsLock, ranCode bool
	// changes counts the statements that are no settings.
	changes int
}

// newSurveyor takes the tables that get a shadow, once those are known.
func (p *Planner) newSurveyor(t parse.Transaction, opts Options, shadows []uint32) *surveyor {
	s := &surveyor{rehearsal: p.Rehearsal, written: t, opts: opts, tables: newTables(p.Rehearsal, opts.AssumeSmall)}
	s.dml = newDMLJudge(p.Rehearsal, s.tables)
	s.recipes = &concurrentDesigner{rehearsal: p.Rehearsal, tables: s.tables, written: t, shadows: shadows, serverVersion: p.serverVersion}
	for _, st := range t.Statements {
		if st.Kind() != syntax.Setting {
			s.changes++
		}
	}
	return s
}

// take rehearses the statement at a place.
func (s *surveyor) take(ctx context.Context, place int) (*finding, error) {
	st := s.written.Statements[place]
	if err := s.rehearsal.KeepAlive(ctx); err != nil {
		return nil, err
	}
	target, err := s.rehearsal.Next(ctx, st)
	if err != nil {
		return nil, err
	}
	f := newFinding(place, st, target, s.opts)
	if created := st.Created(); created != nil {
		s.tables.created = append(s.tables.created, created.Relname)
	}
	for _, oid := range target.Unfollowed {
		s.tables.unfollowed[oid] = st.Origin
	}
	switch target.Kind {
	case rehearsal.LiveTable:
		err = s.alter(ctx, f, target)
	case rehearsal.PartOfTable:
		err = s.changePart(ctx, f, target)
	case rehearsal.UnknownTable:
		if s.rehearsal.Inexact() && mayBeSlow(st) && !s.ranCode && !st.Node.GetAlterTableStmt().GetMissingOk() {
			f.postpone(fmt.Errorf("it finds no table %s", syntax.Written(st.Altered())))
		}
	default:
		err = s.takeOther(ctx, f)
	}
	if err != nil {
		return nil, err
	}
	if st.Kind() != syntax.Data {
		s.dml.forgetNames()
	}
	f.locks = f.locks || locksByText(st)
	s.holdsLock = s.holdsLock || f.locks
	s.ranCode = s.ranCode || st.Opaque()
	s.recipes.earlier = append(s.recipes.earlier, f)
	return f, nil
}

// locksByText reports whether a statement that alters no live table may still make the writers of one wait.
func locksByText(st syntax.Statement) bool {
	n := st.Node
	refers := slices.ContainsFunc(st.Constraints(), func(c *pg.Constraint) bool { return c.Pktable != nil })
	return refers || st.Dropped() != nil || n.GetTruncateStmt() != nil || n.GetLockStmt() != nil || n.GetViewStmt().GetReplace() ||
		n.GetCreateStmt().GetPartbound() != nil || n.GetCreatePolicyStmt() != nil || n.GetAlterPolicyStmt() != nil || n.GetRuleStmt() != nil
}

// alter takes an ALTER TABLE or a CREATE INDEX on a live table.
func (s *surveyor) alter(ctx context.Context, f *finding, target rehearsal.Target) (err error) {
	st := f.statement
	f.large, err = s.tables.isLarge(ctx, target.OID)
	if err != nil {
		return err
	}
	validatesOnly := st.Only(pg.AlterTableType_AT_ValidateConstraint)
	f.locks = !validatesOnly
	f.result, err = s.rehearsal.Run(ctx, st, target)
	if err != nil {
		return s.afterFailure(f, target, err)
	}
	h, err := s.tables.record(ctx, f.result)
	if err != nil {
		return err
	}
	f.table = h.root()
	f.role = defines
	if st.Only(carriedClauses...) {
		f.role = attaches
	}
	f.changed = changedColumns(f.result)
	f.reshapes = st.Has(pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_DropColumn) && !dropsOutside(f.result)
	f.step.Drops = append(f.step.Drops, f.result.Losses...)
	f.step.Notes = append(f.step.Notes, stillNarrow(f.result.Notes, s.written.Statements[f.place+1:])...)
	f.step.Changes = f.result.Changes
	f.works = f.result.Work != rehearsal.NoWork
	checksLarge, err := s.checksLargeChild(ctx, f)
	if err != nil {
		return err
	}

	switch {
	case s.opts.Rebuild && st.Only(rebuildable...):
		f.works = true
		f.step.Why = "--rebuild was given"
	case !f.works:
		f.step.Method = migrate.Metadata
		return nil
	case !f.large && !checksLarge && !st.Concurrently():
		f.step.Why = "the table is small"
		return nil
	case validatesOnly && s.onlyValidates():
		f.step.Locks = "none that readers or writers wait for"
		return nil
	case f.result.Work == rehearsal.Scan:
		f.slow = true
		f.step.Why = "the server would block writes while it scanned the table"
		return s.recipes.design(ctx, f, h, s.opts.InStream && s.opts.Rebuild)
	default:
		f.step.Why = "the server would block reads and writes while it rewrote the table"
	}
	f.slow = true
	return s.recipes.design(ctx, f, h, true)
}

// onlyValidates reports whether the transaction does nothing but validate constraints, which blocks nobody.
func (s *surveyor) onlyValidates() bool {
	return !slices.ContainsFunc(s.written.Statements, func(st syntax.Statement) bool {
		return st.Kind() != syntax.Setting && !st.Only(pg.AlterTableType_AT_ValidateConstraint)
	})
}

// checksLargeChild reports whether a change of type has the server check a large table's foreign key again.
func (s *surveyor) checksLargeChild(ctx context.Context, f *finding) (bool, error) {
	if !f.statement.Has(pg.AlterTableType_AT_AlterColumnType) {
		return false, nil
	}
	after := f.result.After
	for _, key := range after.Constraints {
		child, isLive := s.rehearsal.Clones.Origin(key.Table)
		if !isLive || !key.Valid || !after.Has(key.Parent) || !overlap(key.Referenced, f.changed) {
			continue
		}
		if large, err := s.tables.isLarge(ctx, child.OID); err != nil || large {
			return large, err
		}
	}
	return false, nil
}

// afterFailure takes a statement whose rehearsal has failed. A refusal is final only in an exact rehearsal.
func (s *surveyor) afterFailure(f *finding, target rehearsal.Target, failure error) error {
	st := f.statement
	_, refused := errors.AsType[rehearsal.Refusal](failure)
	small := !f.large && !s.opts.Rebuild && !st.Concurrently()
	skipsIndex := small && st.Node.GetIndexStmt().GetIfNotExists()
	switch {
	case postgres.Code(failure) != "" && postgres.Passing(failure):
		return failure
	case refused && !s.rehearsal.Inexact() && !skipsIndex:
		return failure
	case !small && mayBeSlow(st):
		f.postpone(failure)
	}
	s.rehearsal.Skip() // otherwise it is brief whatever it does, and the server will judge it
	f.table = target.OID
	f.role = attaches
	if !st.Only(carriedClauses...) {
		s.tables.unfollowed[target.OID] = st.Origin
	}
	return nil
}

// changePart takes a statement about a live table's name, or an index, a comment or a trigger of it.
func (s *surveyor) changePart(ctx context.Context, f *finding, target rehearsal.Target) (err error) {
	n := f.statement.Node
	f.table = s.rehearsal.Clones.Whole(target.OID).Root().OID
	f.large, err = s.tables.isLarge(ctx, target.OID)
	if err != nil {
		return err
	}
	f.locks = n.GetCommentStmt() == nil && n.GetAlterSeqStmt() == nil
	f.role = defines
	carried := []pg.ObjectType{pg.ObjectType_OBJECT_TRIGGER, pg.ObjectType_OBJECT_POLICY, pg.ObjectType_OBJECT_RULE}
	for _, kind := range []pg.ObjectType{n.GetDropStmt().GetRemoveType(), n.GetRenameStmt().GetRenameType(), n.GetCommentStmt().GetObjtype()} {
		if slices.Contains(carried, kind) {
			f.role = attaches
		}
	}
	if n.GetCreateTrigStmt() != nil || n.GetRuleStmt() != nil || n.GetAlterSeqStmt() != nil || target.Moves {
		f.role = attaches
	}
	return nil
}

// takeOther takes a statement that changes no live table's definition.
func (s *surveyor) takeOther(ctx context.Context, f *finding) error {
	switch st := f.statement; {
	case st.Repacks():
		return s.repack(ctx, f)
	case st.Node.GetReindexStmt() != nil && !st.Concurrently():
		return s.reindex(ctx, f)
	}
	return s.judgeRows(ctx, f)
}

// judgeRows takes a statement that may read or write rows.
func (s *surveyor) judgeRows(ctx context.Context, f *finding) error {
	if err := s.dml.judge(ctx, f); err != nil {
		return err
	}
	switch {
	case f.dml.calls.UsesRows != "" && s.holdsLock && !f.dml.bulk:
		f.markBlocking("instep cannot see how long its function takes, and its transaction keeps a table locked meanwhile")
		return nil
	case !f.dml.bulk:
		return nil
	case f.dml.locksManyRows:
		f.markBlocking("it keeps many rows locked until it commits; --batch would change them in chunks")
	case s.holdsLock:
		f.markBlocking("it goes through many rows while its transaction keeps a table locked")
	}
	if f.role == modifies && s.changes > 1 {
		return s.dml.findObstacle(ctx, f, s.opts.InStream)
	}
	return nil
}

// changedColumns names the columns that a statement adds, drops, renames or gives another type, by both their names.
func changedColumns(r *rehearsal.Result) (names []string) {
	for _, pair := range [][2]catalog.Definition{{r.Before, r.After}, {r.After, r.Before}} {
		for _, c := range pair[0].Columns {
			other, kept := pair[1].Column(c.Number)
			if !kept || other.Name != c.Name || retypes(r.Statement, c.Name) != nil {
				names = append(names, c.Name)
			}
		}
	}
	return names
}

// dropsOutside reports whether CASCADE has reached what a shadow does not have.
func dropsOutside(r *rehearsal.Result) bool {
	if !slices.ContainsFunc(r.Statement.Commands(), func(c *pg.AlterTableCmd) bool { return c.Behavior == pg.DropBehavior_DROP_CASCADE }) {
		return false
	}
	for _, was := range r.Before.Constraints {
		if !r.Before.Has(was.Table) && !hasConstraint(r.After, was) {
			return true
		}
	}
	return r.DropsOthers || slices.ContainsFunc(r.After.Removed(r.Before), catalog.Item.IsCarried)
}

// stillNarrow leaves out the notes on what a later statement widens.
func stillNarrow(notes []rehearsal.Note, later []syntax.Statement) (texts []string) {
	for _, note := range notes {
		widens := func(st syntax.Statement) bool {
			return st.Node.GetAlterSeqStmt().GetSequence().GetRelname() == note.Relation ||
				st.Altered().GetRelname() == note.Relation && retypes(st, note.Column) != nil
		}
		if !slices.ContainsFunc(later, widens) {
			texts = append(texts, note.Text)
		}
	}
	return texts
}

// retypes returns the definition with which a statement gives a column a type, or nil.
func retypes(st syntax.Statement, column string) (definition *pg.ColumnDef) {
	for _, c := range st.Commands() {
		if c.Subtype == pg.AlterTableType_AT_AlterColumnType && c.Name == column {
			definition = c.Def.GetColumnDef()
		}
	}
	return definition
}

// addition returns the definition with which a statement adds a column. A second ADD IF NOT EXISTS of it does nothing.
func addition(st syntax.Statement, column string) *pg.ColumnDef {
	for _, c := range st.Commands() {
		if definition := c.Def.GetColumnDef(); c.Subtype == pg.AlterTableType_AT_AddColumn && definition.Colname == column {
			return definition
		}
	}
	return &pg.ColumnDef{}
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(name string) bool { return slices.Contains(b, name) })
}
