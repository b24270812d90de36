package recorder

import (
	"context"
	"slices"

	"instep/internal/migrate/framework/resend"
	"instep/internal/postgres"
	"instep/internal/postgres/proxy/query"
)

// commit makes the transaction take effect. Unless it writes the framework's history, it is a step of its migration.
func (t *transaction) commit(ctx, interrupt context.Context) error {
	attempt, err := t.beginStep(ctx)
	switch {
	case err != nil:
		return err
	case t.replies.resent && attempt != nil && attempt.Answered:
		return t.repeatSettings(ctx)
	case t.replies.resent:
		t.session.endStep(ctx, attempt)
		return errSentDifferently
	}
	err = t.finish(ctx, interrupt)
	t.session.endStep(ctx, attempt)
	return err
}

// beginStep returns nil if the transaction is none.
func (t *transaction) beginStep(ctx context.Context) (*resend.Attempt, error) {
	queries := t.record.queries()
	if !slices.ContainsFunc(queries, query.Query.Defines) || slices.ContainsFunc(queries, writesHistory) {
		return nil, nil
	}
	t.replies.handOver(t.session.db)
	return t.session.db.steps.Begin(ctx, stepOf(queries))
}

func (t *transaction) finish(ctx, interrupt context.Context) error {
	if t.open == nil && len(t.record.entries) == 0 && t.record.gap == "" {
		return nil
	}
	if err := t.chooseCommit(ctx); err != nil {
		return err
	}
	if !t.course.dry {
		err := t.attempt(ctx, interrupt, query.Discard, func() error {
			l, isLive := t.open.(*live)
			if !isLive { // it has just yielded
				return nil
			}
			if err := l.catchUp(ctx); err != nil {
				return err
			}
			return postgres.ExecAll(ctx, t.session.conn, "COMMIT")
		})
		if err != nil || !t.course.dry {
			return err
		}
	}
	return t.apply(ctx, interrupt)
}

// chooseCommit takes a dry run to the live tables if it has no DDL, or has DML that was only run there.
func (t *transaction) chooseCommit(ctx context.Context) error {
	c := &t.course
	switch {
	case !c.dry || t.record.gap != "":
	case !t.record.has(query.Definition):
		c.dry = false
	case c.hasFallenBack && c.yields == 0:
		t.rollBack(ctx)
		allowed, err := t.mayRunLive(ctx)
		c.dry = !allowed
		return err
	}
	return nil
}

// apply carries the record out as one migration.
func (t *transaction) apply(ctx, interrupt context.Context) error {
	if t.record.gap != "" {
		return t.enter(ctx) // which says why not
	}
	t.rollBack(ctx)
	s := t.session
	recording, err := s.recording(ctx, t.opening, t.record.entries)
	if err != nil {
		return err
	}
	if _, err := s.apply(ctx, interrupt, recording); err != nil {
		return err
	}
	return t.repeatSettings(ctx)
}

// repeatSettings gives the client's session the settings that outlast a transaction which another has committed.
func (t *transaction) repeatSettings(ctx context.Context) error {
	for _, q := range t.record.queries() {
		if q.Statement.Lasting() == "" || q.Statement.Local() {
			continue
		}
		if _, err := q.Run(ctx, t.session.conn.PgConn(), query.Discard); err != nil {
			return err
		}
	}
	return nil
}
