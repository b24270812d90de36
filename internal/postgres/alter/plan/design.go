package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/rehearsal"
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
	if err := d.takeRole(ctx, t.Statements); err != nil {
		return nil, err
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

// takeRole has the shadows made by the role that the transaction begins by taking, since that one goes on to alter them.
func (d *designer) takeRole(ctx context.Context, statements []syntax.Statement) error {
	for _, st := range statements {
		if st.Kind() != syntax.Setting {
			break
		}
		if name := strings.ToLower(st.SettingName()); name != "role" && name != "session_authorization" {
			continue
		}
		d.setup.add(st.Lasting())
		if err := postgres.ExecAll(ctx, d.rehearsal.Conn, st.Lasting()); err != nil {
			return fmt.Errorf("%s: %w", st.Origin, err)
		}
	}
	return nil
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

// checkFunctions refuses to compute a shadow's values with functions that do not depend on the row alone.
func (d *designer) checkFunctions(ctx context.Context, f *finding) error {
	if err := d.surveyor.recipes.checkCalls(ctx, f); err != nil || f.refusal != nil {
		return cmp.Or(err, f.refusal)
	}
	for _, c := range f.statement.Commands() {
		column := c.Def.GetColumnDef()
		if column == nil {
			continue
		}
		calls, err := d.rehearsal.Calls(ctx, column)
		if err != nil {
			return err
		}
		if calls.UsesRows != "" {
			refusal := notOnline(f.statement, "a rebuild would compute each row at another time, and some twice, and %s", calls.UsesRows)
			refusal.WayOut = "add a plain column, and fill it by an UPDATE in a file of its own"
			return refusal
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
	if d.opts.KeepOld && (dropsType(st) || st.Node.GetDropStmt().GetRemoveType() == pg.ObjectType_OBJECT_SEQUENCE) && slices.ContainsFunc(d.layout.spans, func(s span) bool { return s.start < f.place }) {
		return fmt.Errorf("%s: the table that --keep-old keeps may need what this drops\n  leave that flag out, or drop the kept table first and this in a later file", st.Origin)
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
