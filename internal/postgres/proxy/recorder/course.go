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
	// hasRead says that the client has seen rows of its tables, which may be others in a replay.
	hasRead bool
	// large are the large tables that its DDL alters or refers to, quoted.
	large []string
	// needsApply says that it must not run live, even if it is brief: it has subscribers, or is held.
	needsApply bool
	// yields counts how often it has kept the application waiting.
	yields int
	// hasFallenBack says that a dry run has not served it.
	hasFallenBack bool
}

// mayBlock reports whether the user has allowed the transaction to run live, whatever that costs the application.
func (t *transaction) mayBlock() bool {
	db := t.session.db
	return db.setup.Options.AllowBlocking && !db.hasSubscribers
}

// needsLive reports whether a replay would be impossible, or might well give other answers.
func (t *transaction) needsLive() bool {
	return t.record.gap != "" || t.course.hasFallenBack || t.course.hasRead
}

// courtesy says for whom the transaction gives its locks up while it runs a statement, or with nil while it is idle.
// One that a dry run cannot serve then fails. Code would only run again as it is.
func (t *transaction) courtesy(q *query.Query) courtesy {
	c := t.course
	switch {
	case t.mayBlock() && t.needsLive():
		return forNobody
	case len(c.large) > 0:
		return forAnyTable
	case q != nil && q.Statement.RunsCode():
		return forNobody
	case c.hasFallenBack || t.record.gap != "":
		return forLargeTables
	}
	return forAnyTable
}

// steer moves the open transaction to the place that its next statement needs.
func (t *transaction) steer(ctx context.Context, q query.Query) error {
	c := &t.course
	c.hasRead = c.hasRead || showsRows(q)
	altersLarge, err := t.weigh(ctx, q)
	t.watcher.yieldTo(t.courtesy(&q))
	l, isLive := t.open.(*live)
	switch {
	case err != nil:
		return err
	case !isLive && t.mayBlock() && c.hasRead:
		return t.fallBack(ctx, q, dryrun.Unanswerable{})
	case !isLive || !altersLarge && !c.needsApply:
		return nil
	case t.mayBlock() && t.needsLive():
		return nil
	case !c.needsApply && t.needsLive() && isPlainlyBrief(q.Statement):
		return l.lockOutVacuum(ctx)
	case t.record.gap != "":
		return t.checkStaysLive(ctx, l, q)
	}
	c.dry = true
	return t.enter(ctx)
}

// showsRows reports whether a statement returns rows of another table than the framework's own.
func showsRows(q query.Query) bool {
	st := q.Statement
	returns := q.Class == query.Rows && (st.Node.GetSelectStmt() != nil || st.Returns())
	return returns && slices.ContainsFunc(query.Tables(st), isUsers)
}

// weigh notes what DDL touches, and reports whether it alters a large table.
func (t *transaction) weigh(ctx context.Context, q query.Query) (altersLarge bool, err error) {
	if q.Class != query.Definition {
		return false, nil
	}
	s := t.session
	c := &t.course
	c.hasDDL = true
	if l, isLive := t.open.(*live); isLive {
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
		altersLarge = altersLarge || table.IsAltered && table.IsLarge
	}
	return altersLarge, nil
}

// checkStaysLive takes DDL that belongs in a dry run, when the transaction cannot be replayed there.
func (t *transaction) checkStaysLive(ctx context.Context, l *live, q query.Query) error {
	s := t.session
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
	t.course.dry = false
	t.course.hasFallenBack = true
	t.watcher.yieldTo(t.courtesy(&q))
	return t.enter(ctx)
}

func (t *transaction) mayRunLive(ctx context.Context) (bool, error) {
	s := t.session
	c := t.course
	switch {
	case t.mayBlock():
		return true, nil
	case c.needsApply:
		return false, nil
	case len(c.large) == 0:
		return c.yields < 2, nil // the second was for a large table that its text does not name
	case c.yields > 0:
		return false, nil
	}
	hasRun := func(e entry) bool { return e.answer != nil && !e.deferred } // the watcher bounds what that DML can cost the application
	recording, err := s.recording(ctx, t.opening, slices.DeleteFunc(slices.Clone(t.record.entries), hasRun))
	if err != nil {
		return false, err
	}
	return s.db.isBrief(ctx, recording)
}

// waysOut ends a refusal.
func (t *transaction) waysOut() string {
	if t.session.db.hasSubscribers {
		return ownMigration
	}
	return waysOut
}
