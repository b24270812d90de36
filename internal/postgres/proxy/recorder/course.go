package recorder

import (
	"context"
	"slices"

	"instep/internal/postgres/proxy/dryrun"
	"instep/internal/postgres/proxy/query"
)

// course is where a transaction belongs, and what has decided that.
type course struct {
	// dry says that it belongs in a dry run.
	dry bool
	// hasDDL says that it has had a statement whose locks may hold the application up.
	hasDDL bool
	// large are the large tables that its DDL alters or refers to, quoted.
	large []string
	// needsApply says that it must not run live, even if it is brief: it has subscribers, or is held.
	needsApply bool
	// hasYielded says that it has kept the application waiting, and hasFallenBack that a dry run has not served it.
	hasYielded, hasFallenBack bool
}

// canYield reports whether the transaction gives its locks up when the application waits for them. One that a
// dry run cannot serve does so only for a large table, and then fails.
func (c course) canYield(t *transaction) bool {
	if c.hasFallenBack || t.record.gap != "" {
		return len(c.large) > 0 && !t.session.db.setup.Options.AllowBlocking
	}
	return true
}

// steer moves the open transaction to a dry run, if the next statement needs that.
func (t *transaction) steer(ctx context.Context, q query.Query) error {
	wantsDry, err := t.weigh(ctx, q)
	t.watcher.mayAsk(t.course.canYield(t))
	if err != nil || !wantsDry || t.course.dry {
		return err
	}
	if t.record.gap != "" {
		return t.checkStaysLive(ctx, q)
	}
	t.course.dry = true
	return t.enter(ctx)
}

// weigh notes what a statement touches, and reports whether it belongs in a dry run.
func (t *transaction) weigh(ctx context.Context, q query.Query) (wantsDry bool, err error) {
	s := t.session
	c := &t.course
	l, isLive := t.open.(*live)
	if q.Class == query.Rows && isLive {
		bulk, err := s.isBulk(ctx, q)
		if bulk && (c.hasFallenBack || t.record.gap != "" || !dryrun.IsDeferrable(q.Statement)) {
			s.tellOfBulk(q)
			return false, nil
		}
		return bulk, err
	}
	if q.Class != query.Definition {
		return false, nil
	}
	c.hasDDL = true
	if isLive {
		if err := l.limitWaits(ctx); err != nil {
			return false, err
		}
	}
	tables, err := s.tablesOf(ctx, q.Statement)
	if err != nil {
		return false, err
	}
	opts := s.db.setup.Options
	c.needsApply = c.needsApply || s.db.hasSubscribers && q.Defines()
	for _, table := range tables {
		if table.IsLarge && !slices.Contains(c.large, table.Name) {
			c.large = append(c.large, table.Name)
		}
		c.needsApply = c.needsApply || table.IsAltered && (opts.Hold || opts.Rebuild)
		wantsDry = wantsDry || table.IsAltered && table.IsLarge
	}
	return wantsDry || c.needsApply, nil
}

// checkStaysLive takes DDL that belongs in a dry run, when the transaction cannot be replayed there.
func (t *transaction) checkStaysLive(ctx context.Context, q query.Query) error {
	s := t.session
	if s.db.setup.Options.AllowBlocking && !s.db.hasSubscribers {
		return nil
	}
	l, _ := t.open.(*live)
	if !t.course.needsApply && !l.locked { // a plan would wait for the locks of earlier DDL
		recording, err := s.recording(ctx, t.opening, []entry{{query: q}})
		if err != nil {
			return err
		}
		brief, err := s.db.isBrief(ctx, recording)
		if brief || err != nil {
			return err
		}
	}
	return refusal("this statement cannot be made online here, since instep cannot replay its transaction: "+t.record.gap, t.waysOut())
}

// fallBack moves the transaction from a dry run to the live tables, unless that would hold the application up.
func (t *transaction) fallBack(ctx context.Context, q query.Query, why dryrun.Unanswerable) error {
	t.rollBack(ctx)
	allowed, err := t.mayRunLive(ctx)
	if err != nil {
		return err
	}
	if !allowed {
		return refusal("instep changes a large table only when the transaction commits, and this statement "+why.Why+": "+q.Shown(), t.waysOut())
	}
	t.tellOfDeferred()
	t.course.dry = false
	t.course.hasFallenBack = true
	t.watcher.mayAsk(t.course.canYield(t))
	if err := t.enter(ctx); err != nil {
		return err
	}
	_, err = t.weigh(ctx, q) // which tells of large DML
	return err
}

func (t *transaction) mayRunLive(ctx context.Context) (bool, error) {
	s := t.session
	c := t.course
	switch {
	case s.db.setup.Options.AllowBlocking && !s.db.hasSubscribers:
		return true, nil
	case c.needsApply:
		return false, nil
	case len(c.large) == 0:
		return true, nil
	case c.hasYielded:
		return false, nil
	}
	hasRun := func(e entry) bool { return e.answer != nil } // the watcher bounds what that DML can cost the application
	recording, err := s.recording(ctx, t.opening, slices.DeleteFunc(slices.Clone(t.record.entries), hasRun))
	if err != nil {
		return false, err
	}
	return s.db.isBrief(ctx, recording)
}

// waysOut is the hint of a refusal.
func (t *transaction) waysOut() string {
	if t.session.db.hasSubscribers {
		return ownMigration
	}
	return waysOut
}
