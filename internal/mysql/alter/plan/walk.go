package plan

import (
	"context"
	"slices"

	"instep/internal/migrate"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/syntax"
)

// walk gives the step of each of a script's units, in order.
type walk struct {
	planner   *planner
	script    *script.Script
	preview   *preview
	estimator *estimator

	// exact holds while the copies follow the real tables, which needs each statement to be repeated on them.
	exact     bool
	lastAlter int     // nothing after it needs the copies
	shares    []share // of the next statements, which have been rehearsed with an earlier one
}

func (w *walk) step(ctx context.Context, i int) (migrate.Step, error) {
	st := w.script.Statements[i]
	step := migrate.Step{Origin: st.Origin, SQL: st.SQL, Table: st.Table, Method: migrate.AsWritten, Drops: []string{}}
	u, err := resolve(ctx, w.preview, w.script, i)
	if err != nil {
		return step, err
	}
	if w.script.Units[i].Kind != u.Kind {
		step.Notes = []string{"it runs " + migrate.Abridge(syntax.Redact(u.Parts[0].SQL))}
	}
	if u.Alter != nil {
		step.Table = w.planner.db.Fold(u.Alter.Table).String()
	}
	step.Commits = !u.Rollback && slices.ContainsFunc(u.Parts, func(part script.Part) bool { return part.Kind != syntax.Session })
	switch {
	case u.Alter != nil || len(w.shares) > 0:
		err = w.describeAlter(ctx, &step, u, i)
		w.preview.stale = true
	case choosesAlter(w.script, i) && u.Kind == syntax.Opaque:
		describeUndecided(&step, "which statement it runs depends on an earlier one", w.planner.opts)
		w.exact = false
		w.preview.stale = true
	default:
		err = w.describePlain(ctx, &step, u, i)
	}
	w.estimator.follow(u)
	return step, err
}

func (w *walk) describeAlter(ctx context.Context, step *migrate.Step, u script.Unit, i int) error {
	a := u.Alter
	if a == nil { // it is an EXECUTE whose rebuild is in flight
		a = &syntax.Alter{}
	}
	step.Blocking = a.Has(syntax.Maintenance)
	p := w.planner
	if len(w.shares) == 0 && !w.exact {
		describeUndecided(step, "what the table will look like depends on an earlier statement", p.opts)
		return nil
	}
	if len(w.shares) == 0 {
		rehearsals, err := p.rehearseNext(ctx, p.session, startingWith(u, w.script, i))
		if err != nil {
			return err
		}
		w.shares = sharesOf(rehearsals)
	}
	s := w.shares[0]
	w.shares = w.shares[1:]
	describeAlter(step, a, s, p.opts)
	// Tables that are swapped together commit once. Joined statements come apart if one of them fails.
	step.Commits = len(w.shares) == 0 || s.Joined != nil
	return nil
}

func (w *walk) describePlain(ctx context.Context, step *migrate.Step, u script.Unit, i int) error {
	describePlain(step, u, w.planner.opts)
	if obstacle := checkOnlineForm(u); obstacle != nil {
		r := &Rehearsal{}
		if err := w.planner.chooseBlocking(r, obstacle); err != nil {
			return err
		}
		step.Why = r.why
		step.Blocking = true
		step.Locks = "writes to its tables may wait for as long as it runs"
	}
	if u.Kind == syntax.Opaque && w.script.PreparedText(i) != nil {
		step.Notes = []string{"if this turns out to run an ALTER, that is made online; anything else runs as written"}
	}
	rows, err := w.estimator.rowsUnderLocks(ctx, u)
	if err != nil {
		return err
	}
	describeRows(step, rows)
	if w.exact && i < w.lastAlter {
		w.exact, err = w.planner.simulate(ctx, u)
	}
	return err
}
