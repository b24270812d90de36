package proxy

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"instep/internal/migrate"
	"instep/internal/migrate/framework/resend"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/proxy/wire"
	"instep/internal/mysql/syntax"
)

// sourceName stands for a file's name in the plan of a statement.
const sourceName = "statement"

// applyDDL carries out an ALTER of a large table.
func (s *session) applyDDL(ctx context.Context, c change, a *resend.Attempt) error {
	_, err := s.apply(ctx, c.withComputedDefaults(a.Computed()), a.Options(s.proxy.setup.Options))
	cleanup := context.WithoutCancel(ctx)
	if err == nil {
		s.warn(a.Finish(cleanup))
		return s.succeed(c.statement)
	}
	resumable, unknown := s.hasUnfinishedRun(cleanup, c.rewritten)
	if unknown == nil && !resumable {
		s.warn(a.Fail(cleanup))
	}
	return err
}

// hasUnfinishedRun reports whether the journal has one that works on any of the tables.
func (s *session) hasUnfinishedRun(ctx context.Context, tables []syntax.Name) (bool, error) {
	db := s.proxy.db
	runs, err := journal.New(db).Unfinished(ctx)
	return slices.ContainsFunc(runs, func(run *migrate.Run) bool {
		return slices.ContainsFunc(tables, func(table syntax.Name) bool { return slices.Contains(run.Tables, db.Fold(table).String()) })
	}), err
}

// sources returns a statement as a script, after the statements that set up its session, and how many those are.
func (s *session) sources(ctx context.Context, st statement) (_ []migrate.Source, preamble int, err error) {
	settings, err := s.state.script(ctx, st.schema)
	if err != nil {
		return nil, 0, err
	}
	own := migrate.Source{Name: sourceName, Text: st.text}
	if settings == nil {
		return []migrate.Source{own}, 0, nil
	}
	return []migrate.Source{{Name: "settings", Text: strings.Join(settings, ";\n")}, own}, len(settings), nil
}

// apply runs a statement through package migrate, and returns the rows that it has changed in chunks.
func (s *session) apply(ctx context.Context, st statement, opts migrate.Options) (changed int64, err error) {
	sources, preamble, err := s.sources(ctx, st)
	if err != nil {
		return 0, err
	}
	observer := &statementObserver{Observer: s.proxy.setup.Observer, preamble: preamble}
	s.turn.Unlock()
	stop := s.proxy.sessions.keepAlive(ctx)
	_, err = migrate.Apply(ctx, s.proxy.setup.Open, sources, opts, observer)
	stop()
	s.turn.Lock()
	err = withoutOrigin(withCode(err))
	if err != nil && ctx.Err() != nil {
		s.proxy.setup.Tell(err.Error()) // which says how to go on
	}
	return observer.changed.Load(), err
}

// withoutOrigin takes the file and the line off an apply's error, since the user has no such file.
func withoutOrigin(err error) error {
	if err == nil || !strings.HasPrefix(err.Error(), sourceName+":") {
		return err
	}
	_, text, _ := strings.Cut(err.Error(), ": ")
	return mysql.Rewords(errors.New(text), err)
}

// withCode gives an error of instep's the code of the server's error that is most like it.
func withCode(err error) error {
	switch {
	case errors.Is(err, migrate.ErrAborted):
		return mysql.Rewords(err, errKilled)
	case errors.Is(err, migrate.ErrBlocked):
		return mysql.StandsFor(err, mysql.Refusal{Code: mysql.ErLockTimeout, State: "HY000"})
	}
	return err
}

// succeed answers DDL that the child's session has not run itself.
func (s *session) succeed(st statement) error {
	if st.head.HasPrefix("OPTIMIZE") && !st.isBinary() {
		table, _ := st.head.From(2).Name(st.schema)
		rows := "SELECT " + syntax.Literal(table.String()) + " AS `Table`, 'optimize' AS Op, 'status' AS Msg_type, 'OK' AS Msg_text LIMIT 1"
		_, err := s.server.Exchange(wire.Query(rows), s.child, st.more)
		return err
	}
	// This clears the warnings of the statement before, and finds out if the session has been lost meanwhile.
	if err := s.server.Run("DO (SELECT 1 FROM information_schema.engines LIMIT 0)"); err != nil {
		return err
	}
	return s.child.Succeed(0, s.status(st))
}

// statementObserver shows an apply as that of one statement, without those that set up its session.
type statementObserver struct {
	migrate.Observer
	preamble int
	changed  atomic.Int64
}

func (o *statementObserver) Observe(e migrate.Event) {
	o.changed.Add(e.Changed)
	if e.Plan != nil {
		e.Plan = o.trim(e.Plan)
	}
	if e.Statement > 0 && e.Statement <= o.preamble && e.Message == "" {
		return
	}
	e.Statement = min(e.Statement, 1)
	o.Observer.Observe(e)
}

func (o *statementObserver) Confirm(ctx context.Context, plan *migrate.Plan) error {
	return o.Observer.Confirm(ctx, o.trim(plan))
}

func (o *statementObserver) trim(plan *migrate.Plan) *migrate.Plan {
	own := *plan
	own.Steps = plan.Steps[min(max(o.preamble-plan.Done, 0), len(plan.Steps)):]
	own.Done = max(plan.Done-o.preamble, 0)
	return &own
}
