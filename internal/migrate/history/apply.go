package history

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/migrate"
	"instep/internal/wait"
)

// retryInterval spaces the attempts at a folder that another process has.
const retryInterval = 200 * time.Millisecond

// resetName is the source that parts the files of a plan, since each will have a session of its own.
const resetName = "(the next file)"

// tableSourceName is the source that makes another tool's table.
const tableSourceName = "(the table for the history)"

// openTool returns nil for a folder that is no single tool's.
func (f Folder) openTool(ctx context.Context, db Database) (ToolTable, error) {
	if f.Tool == nil {
		return nil, nil
	}
	return f.Tool.Open(ctx, db.ToolServer())
}

// Preview returns the plan that Apply would follow. It changes nothing.
func Preview(ctx context.Context, target migrate.Database, f Folder, opts migrate.Options) (*migrate.Plan, error) {
	db, err := forFolders(target)
	if err != nil {
		return nil, err
	}
	table, err := f.openTool(ctx, db)
	if err != nil {
		return nil, err
	}
	s, err := f.status(ctx, db, table, opts)
	if err != nil {
		return nil, err
	}
	return s.plan(ctx, db, opts)
}

// plan treats the pending files as one script, so that each is judged on the work of those before it.
func (s *status) plan(ctx context.Context, db Database, opts migrate.Options) (*migrate.Plan, error) {
	plan := &migrate.Plan{Applied: len(s.pending) == 0, Steps: []migrate.Step{}, Migrations: []string{}, Notes: s.notes}
	if plan.Applied {
		return plan, nil
	}
	reset, err := db.SessionReset(ctx)
	if err != nil {
		return nil, err
	}
	var sources []migrate.Source
	var later []migrate.Step
	if s.tool.State == TableCreatable && !s.pending[0].begun() { // a file may refer to it
		sources = append(sources, migrate.Source{Name: tableSourceName, Text: s.table.CreateSQL()})
	}
	for i, p := range s.pending {
		plan.Migrations = append(plan.Migrations, p.migration.File)
		if later == nil && (i == 0 || !p.begun()) {
			sources = append(sources, p.migration.Source, migrate.Source{Name: resetName, Text: reset, NewSession: true})
		} else {
			later = append(later, migrate.Step{Origin: p.migration.Source.Name, Method: migrate.Undecided, Why: "a file that has begun is planned when its turn comes", Locks: "not yet known", Drops: []string{}})
		}
	}
	script, err := db.Load(ctx, sources)
	if err != nil {
		return nil, err
	}
	run := migrate.NewRun(script, db.Schema())
	if s.pending[0].begun() {
		first, err := db.Load(ctx, sources[:1])
		if err == nil {
			run, err = migrate.RunInSeries(ctx, db, first)
		}
		if err != nil && !errors.Is(err, migrate.ErrEmpty) {
			return nil, err
		}
	}
	steps, err := script.Plan(ctx, run, opts)
	steps = slices.DeleteFunc(steps, func(s migrate.Step) bool {
		return strings.HasPrefix(s.Origin, resetName) || strings.HasPrefix(s.Origin, tableSourceName)
	})
	plan.Done = run.Position.Done
	plan.Steps = append(append(plan.Steps, steps...), later...)
	return plan, err
}

// Apply runs each file that has not run, as an apply of its own. It waits for any other
// process that is doing the same. It returns the plan as first shown, and the files that it has run.
//
// The claim on the folder only spares two processes from colliding. What makes a file run once is
// its record: that is stored first and fixes the id of its run, which the journal finishes once.
func Apply(ctx context.Context, open migrate.Opener, f Folder, opts migrate.Options, observer migrate.Observer) (_ *migrate.Plan, ran []string, err error) {
	a := &applier{folder: f, open: open, opts: opts, observer: observer}
	for outage, told := (time.Time{}), false; ; {
		before := len(a.ran)
		again, err := a.attempt(ctx)
		if len(a.ran) > before || outage.IsZero() || errors.Is(err, errWaiting) {
			outage = time.Now()
		}
		switch {
		case err == nil:
			return a.plan, a.ran, nil
		case errors.Is(err, errWaiting):
			if !told {
				migrate.Tell(observer, "waiting for another process that is applying migrations to this database")
			}
			told = true
		case !again || time.Since(outage) > migrate.ReconnectFor:
			return nil, a.ran, a.explain(err)
		}
		if wait.Sleep(ctx, retryInterval) != nil {
			return nil, a.ran, a.explain(errors.New("interrupted"))
		}
	}
}

var (
	errWaiting = errors.New("another process has the folder")
	errRaced   = errors.New("another process has changed the history of migrations")
)

type applier struct {
	folder   Folder
	open     migrate.Opener
	opts     migrate.Options
	observer migrate.Observer
	series   migrate.Series
	plan     *migrate.Plan
	ran      []string
}

func (a *applier) explain(err error) error {
	if len(a.ran) == 0 {
		return err
	}
	return fmt.Errorf("%w\n  the files up to %s stay applied, and running the folder again skips them", err, a.ran[len(a.ran)-1])
}

// attempt works through one claim on the folder, and reports whether another attempt is worth making.
func (a *applier) attempt(ctx context.Context) (again bool, err error) {
	target, err := a.open(ctx)
	if err != nil {
		return a.plan != nil && errors.Is(err, migrate.ErrDisconnected), err
	}
	defer target.Close()
	db, err := forFolders(target)
	if err != nil {
		return false, err
	}
	lost := func(err error) (bool, error) {
		return errors.Is(err, errRaced) || errors.Is(err, errWaiting) || a.plan != nil && db.Severity(err) == migrate.Disconnected, err
	}
	if _, err := db.Claim(ctx, fmt.Sprintf("%.16x", sha256.Sum256([]byte("folder "+db.Schema()))), nil); errors.Is(err, migrate.ErrClaimed) {
		return true, errWaiting
	} else if err != nil {
		return lost(err)
	}
	table, err := a.folder.openTool(ctx, db)
	if err != nil {
		return lost(err)
	}
	w := &writer{db: db, table: table}
	if err := w.lock(ctx); err != nil {
		return lost(err)
	}
	s, err := a.reconcile(ctx, w)
	if err != nil {
		return lost(err)
	}
	for _, p := range s.pending {
		if a.series.Aborted() {
			return false, migrate.ErrAborted
		}
		empty, err := w.begin(ctx, &p)
		if err != nil {
			return lost(err)
		}
		migrate.Tell(a.observer, "applying "+p.migration.File)
		began := time.Now()
		if !empty {
			err := a.series.Apply(ctx, a.open, p.migration.Source, a.opts, a.observer, w.closing(p, began))
			if err != nil {
				return false, err
			}
		}
		a.ran = append(a.ran, p.migration.File)
		if err := w.finish(ctx, p, time.Since(began)); err != nil {
			return lost(err)
		}
	}
	if table != nil && len(s.pending) > 0 {
		// This stamps the new records. A file may also have made the tool's table, or the schema for it.
		if _, err := a.reconcile(ctx, w); err != nil {
			return lost(err)
		}
	}
	return false, nil
}

// reconcile finds what is left to run, has the user agree to it, and brings each history up to the other.
func (a *applier) reconcile(ctx context.Context, w *writer) (*status, error) {
	s, err := a.folder.status(ctx, w.db, w.table, a.opts)
	if err == nil && a.plan == nil {
		err = a.confirm(ctx, w.db, s)
	}
	if err != nil {
		return nil, err
	}
	if err := a.createTable(ctx, w.db, s); err != nil {
		return nil, err
	}
	return s, w.reconcile(ctx, s)
}

// createTable makes the tool's table by an apply, so that subscribers get it before its rows.
func (a *applier) createTable(ctx context.Context, db Database, s *status) error {
	if !s.shares() || s.table.CreateSQL() == "" {
		return nil
	}
	sources := []migrate.Source{{Name: tableSourceName, Text: s.table.CreateSQL()}}
	if s.tool.State == TablePresent {
		if len(s.tool.Entries) > 0 {
			return nil
		}
		script, err := db.Load(ctx, sources)
		if err != nil {
			return err
		}
		run, err := db.Journal().Run(ctx, migrate.NewRun(script, db.Schema()).ID)
		if err != nil || run == nil || run.Status != migrate.Running {
			return err
		}
	}
	opts := a.opts
	opts.Hold = false
	opts.Again = true
	if _, err := migrate.Apply(ctx, a.open, sources, opts, migrate.Confirmed(a.observer)); err != nil {
		return fmt.Errorf("cannot make %s for %s: %w\n  %s", s.table.Name(), s.table.Tool(), err, withoutTable)
	}
	return nil
}

func (a *applier) confirm(ctx context.Context, db Database, s *status) error {
	plan, err := s.plan(ctx, db, a.opts)
	if err != nil {
		return fmt.Errorf("%w\n  nothing was changed", err)
	}
	a.plan = plan
	return migrate.Confirm(ctx, a.observer, plan)
}
