package plan

import (
	"context"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/catalog"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/syntax"
)

// designer writes a transaction's recipes while that is rehearsed for the second time.
type designer struct {
	rehearsal *rehearsal.Rehearsal
	surveyor  *surveyor
	layout    *layout
	opts      Options
	planned   *Transaction
	setup     *setupWriter
	shadows   []*shadowDesigner // as the layout's spans

	findings []*finding
	// orphans are the foreign keys that a query must check, and unvalidated the tables that get a constraint NOT VALID.
	orphans     []foreignKey
	unvalidated []uint32
	// firstRun is the place of the first statement that the commit runs, and firstWrite of the first DML, or else past the end.
	firstRun, firstWrite int
}

// design returns the plan of a transaction that has been surveyed and laid out.
func (p *Planner) design(ctx context.Context, t parse.Transaction, surveyed []*finding, l *layout, opts Options) (*Transaction, error) {
	d := &designer{
		rehearsal: p.Rehearsal, surveyor: p.newSurveyor(t, opts, l.tables()), layout: l, opts: opts,
		planned:  &Transaction{Written: t, FirstSlow: -1, Work: &Work{Instead: map[int][]string{}}},
		setup:    newSetupWriter(p.Rehearsal),
		firstRun: len(t.Statements), firstWrite: len(t.Statements),
	}
	for i, s := range l.spans {
		shadow, err := p.newShadowDesigner(ctx, d.surveyor.tables, d.setup, s, i+1)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", t.Statements[s.start].Origin, err)
		}
		d.shadows = append(d.shadows, shadow)
	}
	for place, st := range t.Statements {
		f, err := d.surveyor.take(ctx, place)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", st.Origin, err)
		}
		d.findings = append(d.findings, f)
		d.planned.Steps = append(d.planned.Steps, surveyed[place].step) // which has the subscribers' notes
		if err := d.take(ctx, f); err != nil {
			return nil, err
		}
		if err := d.endSpans(ctx, f); err != nil {
			return nil, err
		}
	}
	return d.planned, d.finish(ctx)
}

func (d *designer) take(ctx context.Context, f *finding) error {
	d.setup.follow(f)
	for _, shadow := range d.shadows {
		if err := shadow.follow(ctx, f, d.surveyor.dml, d.opts); err != nil {
			return err
		}
	}
	switch {
	case d.layout.absorbs(f):
		return d.absorb(ctx, f)
	case f.slow:
		return d.useRecipe(f)
	case f.statement.Kind() == syntax.Setting:
		return nil
	}
	return d.runAsWritten(ctx, f)
}

// prepared gives a statement the method by which it is prepared, and returns its step.
func (d *designer) prepared(f *finding, method migrate.Method) *migrate.Step {
	if d.planned.FirstSlow < 0 {
		d.planned.FirstSlow = f.place
	}
	step := &d.planned.Steps[f.place]
	step.Method = method
	if step.Blocking {
		step.Blocking = false
		step.Notes = step.Notes[1:]
	}
	return step
}

// checkFunctions refuses to compute a shadow's values with users' functions that may depend on an earlier statement.
func (d *designer) checkFunctions(ctx context.Context, f *finding) error {
	if f.role != modifies && !f.statement.Has(pg.AlterTableType_AT_AddColumn, pg.AlterTableType_AT_AlterColumnType) {
		return nil
	}
	calls, err := d.surveyor.dml.userFunctions(ctx, f.statement.Node)
	if err != nil || calls == "" {
		return err
	}
	for _, earlier := range d.findings[:f.place] {
		replaces := slices.ContainsFunc(earlier.objects, func(o rehearsal.Object) bool { return o.Kind == rehearsal.UnpreparedFunction })
		if replaces || calls > immutable && earlier.statement.Kind() == syntax.Data {
			return earlierFile(earlier.statement)
		}
	}
	return nil
}

func (d *designer) absorb(ctx context.Context, f *finding) error {
	if err := d.checkFunctions(ctx, f); err != nil {
		return err
	}
	if f.role == modifies && d.opts.Subscribers != nil {
		if err := d.opts.Subscribers.CheckAbsorbed(f.place); err != nil {
			return movable(f.statement, "the subscribers would not be sent its rows, and cannot repeat it: %v", err)
		}
	}
	rest, err := carriedPart(f.statement)
	if err != nil {
		return err
	}
	d.planned.Work.Instead[f.place] = rest
	if rest != nil {
		d.firstRun = min(d.firstRun, f.place)
	}
	shadow := d.shadowOf(f.table)
	step := d.prepared(f, migrate.Rebuild)
	step.Table = shadow.history.live.Root().String()
	step.Rows = shadow.size.Rows
	step.Changes = nil
	step.Locks = fmt.Sprintf("none while copying; at the swap, exclusive on %s, its views and the tables of its foreign keys "+
		"for a moment; each attempt waits at most %s", step.Table, d.opts.LockTimeout)
	switch {
	case f.role == modifies:
		step.Why = "the shadow table gets each row as this leaves it"
	case !f.slow:
		step.Why = "it shares the rebuild of the table"
	}
	return nil
}

func (d *designer) shadowOf(table uint32) *shadowDesigner {
	for _, shadow := range d.shadows {
		if shadow.span.table == table {
			return shadow
		}
	}
	return nil
}

func (d *designer) useRecipe(f *finding) error {
	if f.refusal != nil {
		return f.refusal
	}
	recipe, work := f.recipe, d.planned.Work
	if recipe == nil {
		return movable(f.statement, "it needs a rebuild of its own, after that of an earlier statement")
	}
	d.firstRun = min(d.firstRun, f.place)
	step := d.prepared(f, migrate.Concurrent)
	step.Locks = fmt.Sprintf("none while it is built or validated; on %s for a moment; each attempt waits at most %s", step.Table, d.opts.LockTimeout)
	work.Instead[f.place] = recipe.instead
	if len(recipe.ahead.Indexes)+len(recipe.ahead.Constraints) > 0 {
		work.Ahead = append(work.Ahead, recipe.ahead)
	}
	if recipe.reindex != "" {
		work.Reindex = append(work.Reindex, recipe.reindex)
	}
	if recipe.later != nil {
		work.Later = append(work.Later, recipe.later)
		step.Notes = append(step.Notes, "its columns are not there yet as it needs them, so it is built just after the commit")
	}
	if recipe.validates {
		d.unvalidated = append(d.unvalidated, f.table)
	}
	d.orphans = append(d.orphans, recipe.orphans...)
	return nil
}

// runAsWritten takes a statement that the commit runs unchanged.
func (d *designer) runAsWritten(ctx context.Context, f *finding) error {
	st := f.statement
	touchesRows := st.Kind() == syntax.Data && st.Node.GetTransactionStmt() == nil || st.Node.GetTruncateStmt() != nil
	inSpan := slices.ContainsFunc(d.layout.spans, func(s span) bool { return s.start < f.place && f.place < s.end })
	if inSpan && len(st.Node.GetConstraintsSetStmt().GetConstraints()) > 0 {
		// Its constraints may be missing until the span ends, and are checked by the commit anyway.
		d.planned.Work.Instead[f.place] = nil
		switch {
		case st.Node.GetConstraintsSetStmt().Deferred:
			d.planned.Work.Instead[f.place] = []string{"SET CONSTRAINTS ALL DEFERRED"}
		case d.firstWrite < f.place:
			d.planned.Work.Instead[f.place] = []string{"SET CONSTRAINTS ALL IMMEDIATE"}
		}
		return nil
	}
	if d.opts.KeepOld && dropsType(st) && slices.ContainsFunc(d.layout.spans, func(s span) bool { return s.start < f.place }) {
		return fmt.Errorf("%s: the table that --keep-old keeps may need this type\n  leave that flag out, or drop the type in a later file", st.Origin)
	}
	if st.Node.GetConstraintsSetStmt() == nil {
		d.firstRun = min(d.firstRun, f.place)
	}
	if !touchesRows {
		return nil
	}
	d.firstWrite = min(d.firstWrite, f.place)
	for _, shadow := range d.shadows {
		if err := shadow.checkUntouched(ctx, f, d.surveyor.dml); err != nil {
			return err
		}
	}
	return nil
}

// endSpans completes the shadows whose spans end with a statement.
func (d *designer) endSpans(ctx context.Context, f *finding) error {
	var group []span
	names := map[uint32][]string{}
	for _, shadow := range d.shadows {
		if shadow.span.end != f.place {
			continue
		}
		links, err := shadow.complete(ctx, d.planned.Written.Statements)
		if err != nil {
			return err
		}
		d.planned.Work.Instead[f.place] = append(d.planned.Work.Instead[f.place], links...)
		d.orphans = append(d.orphans, shadow.orphans...)
		step := &d.planned.Steps[f.place]
		step.Changes = append(step.Changes, shadow.changes...)
		first := &d.planned.Steps[shadow.span.start]
		first.ExtraDisk += shadow.size.Bytes
		for _, view := range shadow.recipe.MaterializedViews {
			first.Notes = append(first.Notes, "materialized view "+view.String()+" is filled again before the lock, as by a REFRESH")
		}
		group = append(group, shadow.span)
		names[shadow.span.table] = shadow.names()
	}
	if group == nil {
		return nil
	}
	releases := func(name string) bool {
		return slices.ContainsFunc(group, func(s span) bool { return d.shadowOf(s.table).releases(name) })
	}
	place, err := swapPlace(d.findings, d.layout, swapped{spans: group, names: names, releases: releases})
	for _, s := range group {
		d.shadowOf(s.table).recipe.Places = Places{Seal: s.seal, Swap: place, AfterWrites: d.firstWrite < s.seal, AfterOthers: d.firstRun < place}
	}
	d.firstRun = min(d.firstRun, f.place)
	return err
}

func (d *designer) finish(ctx context.Context) (err error) {
	t := d.planned
	if t.FirstSlow < 0 {
		t.Work = nil
		t.finish()
		return nil
	}
	if err := d.makeExtensionsAhead(); err != nil {
		return err
	}
	for _, key := range d.orphans {
		child, childFound := d.sideOf(key.constraint.Table, key.child, key.columns)
		parent, parentFound := d.sideOf(key.constraint.Parent, key.parent, key.referenced)
		if childFound && parentFound {
			t.Work.Orphans = append(t.Work.Orphans, orphanQuery(key.constraint, child, parent))
		}
	}
	t.Work.Validate, err = d.validations(ctx)
	if err != nil {
		return err
	}
	t.Work.Locks, err = d.locks(ctx)
	if err != nil {
		return err
	}
	if len(d.shadows) > 0 {
		t.Shadows, err = d.setup.finish(ctx, t, d.shadows)
	}
	t.finish()
	return err
}

// locks returns those that the commit's ALTERs will need. One alone is left to its statement.
func (d *designer) locks(ctx context.Context) (locks []session.TableLock, err error) {
	want := func(table catalog.Relation, exclusive bool) {
		if l := (session.TableLock{Table: table.Live(), Exclusive: exclusive}); table.Kind != "m" && !slices.Contains(locks, l) {
			locks = append(locks, l)
		}
	}
	for _, f := range d.findings {
		if f.result == nil || f.statement.Node.GetIndexStmt() != nil || !f.locks {
			continue
		}
		isKey := func(c *pg.Constraint) bool { return c.Pktable != nil }
		onlyKeys := f.statement.Only(pg.AlterTableType_AT_AddConstraint) && len(slices.DeleteFunc(f.statement.Constraints(), isKey)) == 0
		if d.shadowOf(f.table) == nil {
			want(f.result.Table.Root(), !onlyKeys)
		}
		for _, key := range slices.Concat(f.result.Before.Constraints, f.result.After.Constraints) {
			parent, isLive := d.rehearsal.Clones.Origin(key.Parent)
			isAdded, isDropped := !hasConstraint(f.result.Before, key), !hasConstraint(f.result.After, key)
			if isLive && (isAdded || isDropped) && d.shadowOf(parent.OID) == nil {
				want(parent, isDropped)
			}
		}
	}
	if len(locks)+len(d.shadows) < 2 {
		return nil, nil
	}
	const lockableSQL = "SELECT name FROM unnest($1::text[]) name WHERE has_table_privilege(to_regclass(name), 'UPDATE')"
	lockable, err := postgres.Texts(ctx, d.rehearsal.Conn, lockableSQL, session.Tables(locks))
	return slices.DeleteFunc(locks, func(l session.TableLock) bool { return !slices.Contains(lockable, l.Table) }), err
}

// makeExtensionsAhead makes those that come before a prepared statement, which may need their types or operator classes.
func (d *designer) makeExtensionsAhead() error {
	work := d.planned.Work
	last := 0
	for place := range work.Instead {
		last = max(last, place)
	}
	var schemas []rehearsal.Object
	for _, f := range d.findings[:last] {
		for _, o := range f.objects {
			switch {
			case o.Kind == rehearsal.NewSchema:
				schemas = append(schemas, o)
			case o.Kind != rehearsal.NewExtension:
			case slices.ContainsFunc(schemas, func(schema rehearsal.Object) bool { return schema.UsedBy(o.SQL) }):
				return earlierFile(f.statement)
			default:
				work.Extensions = append(work.Extensions, Extension{Names: o.Extensions, Create: o.SQL})
				work.Instead[f.place] = nil
			}
		}
	}
	return nil
}

// sideOf names a table's columns before the commit, in its shadow if it has one. It finds none if the shadow lacks one.
func (d *designer) sideOf(clone uint32, h *history, columns []int16) (s side, found bool) {
	live, _ := d.rehearsal.Clones.Origin(clone)
	s.table = live.Live()
	definition := h.start
	if shadow := d.shadowOf(h.root()); shadow != nil {
		at := slices.Index(shadow.recipe.Tree.OIDs(), live.OID)
		s.table = shadow.recipe.Tree[at].Clone()
		definition = shadow.final
	}
	for _, number := range columns {
		column, exists := definition.Column(number)
		if !exists {
			return s, false
		}
		s.columns = append(s.columns, column.Name)
	}
	return s, true
}

// validations returns the statements that validate what the commit adds NOT VALID, by the names that the
// transaction ends with. One that is valid already costs nothing.
func (d *designer) validations(ctx context.Context) (statements []string, err error) {
	for _, table := range slices.Concat(d.layout.tables(), d.unvalidated) {
		clone, err := d.rehearsal.Clones.Definition(ctx, table)
		if err != nil {
			return nil, err
		}
		isOwed := func(c catalog.Constraint) bool { return clone.Has(c.Table) }
		if d.shadowOf(table) != nil {
			isOwed = catalog.Constraint.IsForeignKey
		}
		for _, c := range clone.Constraints {
			sql := "ALTER TABLE " + d.rehearsal.Clones.WithLiveNames(c.TableName) + " VALIDATE CONSTRAINT " + postgres.Ident(c.Name)
			if c.Valid && isOwed(c) && !slices.Contains(statements, sql) {
				statements = append(statements, sql)
			}
		}
	}
	return statements, nil
}
