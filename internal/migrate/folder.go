package migrate

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/wait"
)

// resetName is the source that parts the files of a plan, since each will have a session of its own.
const resetName = "(the next file)"

// PreviewFolder returns the plan that ApplyFolder would follow. It changes nothing.
func PreviewFolder(ctx context.Context, target Database, f Folder, opts Options) (*Plan, error) {
	db, err := forFolders(target)
	if err != nil {
		return nil, err
	}
	s, err := f.status(ctx, db)
	if err != nil {
		return nil, err
	}
	return s.plan(ctx, db, opts)
}

// plan treats the pending files as one script, so that each is judged on the work of those before it.
func (s *folderStatus) plan(ctx context.Context, db FolderDatabase, opts Options) (*Plan, error) {
	plan := &Plan{Applied: len(s.pending) == 0, Steps: []Step{}, Migrations: []string{}, Notes: s.notes}
	if plan.Applied {
		return plan, nil
	}
	reset, err := db.SessionReset(ctx)
	if err != nil {
		return nil, err
	}
	var sources []Source
	var later []Step
	for i, p := range s.pending {
		plan.Migrations = append(plan.Migrations, p.migration.File)
		p.migration.Source.Salt = p.Record.Salt
		if later == nil && (i == 0 || !p.begun()) {
			sources = append(sources, p.migration.Source, Source{Name: resetName, Text: reset, NewSession: true})
		} else {
			later = append(later, Step{Origin: p.migration.Source.Name, Method: Undecided, Why: "a file that has begun is planned when its turn comes", Locks: "not yet known", Drops: []string{}})
		}
	}
	script, err := db.Load(ctx, sources)
	if err != nil {
		return nil, err
	}
	run := newRun(script, db.Schema())
	if s.pending[0].begun() {
		first, err := db.Load(ctx, sources[:1])
		if err == nil {
			run, err = findRun(ctx, db, first, Options{once: true})
		}
		if err != nil && !errors.Is(err, ErrEmpty) {
			return nil, err
		}
	}
	steps, err := script.Plan(ctx, run, opts)
	steps = slices.DeleteFunc(steps, func(s Step) bool { return strings.HasPrefix(s.Origin, resetName) })
	plan.Done = run.Position.Done
	plan.Steps = append(append(plan.Steps, steps...), later...)
	return plan, err
}

// ApplyFolder runs each file that has not run, as an apply of its own. It waits for any other
// process that is doing the same. It returns the plan as first shown, and the files that it has run.
//
// The claim on the folder only spares two processes from colliding. What makes a file run once is
// its record: that is stored first and fixes the id of its run, which the journal finishes once.
func ApplyFolder(ctx context.Context, open Opener, f Folder, opts Options, observer Observer) (_ *Plan, ran []string, err error) {
	opts.once = true
	opts.handover = &Controls{}
	a := &folderApplier{folder: f, open: open, opts: opts, observer: observer}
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
				tell(observer, "waiting for another process that is applying migrations to this database")
			}
			told = true
		case !again || time.Since(outage) > reconnectFor:
			return nil, a.ran, a.explain(err)
		}
		if wait.Sleep(ctx, controlInterval) != nil {
			return nil, a.ran, a.explain(errors.New("interrupted"))
		}
	}
}

var (
	errWaiting = errors.New("another process has the folder")
	errRaced   = errors.New("another process has changed the history of migrations")
)

type folderApplier struct {
	folder   Folder
	open     Opener
	opts     Options
	observer Observer
	plan     *Plan
	ran      []string
}

func (a *folderApplier) explain(err error) error {
	if len(a.ran) == 0 {
		return err
	}
	return fmt.Errorf("%w\n  the files up to %s stay applied, and running the folder again skips them", err, a.ran[len(a.ran)-1])
}

// attempt works through one claim on the folder, and reports whether another attempt is worth making.
func (a *folderApplier) attempt(ctx context.Context) (again bool, err error) {
	target, err := a.open(ctx)
	if err != nil {
		return a.plan != nil && errors.Is(err, ErrDisconnected), err
	}
	defer target.Close()
	db, err := forFolders(target)
	if err != nil {
		return false, err
	}
	lost := func(err error) (bool, error) {
		return errors.Is(err, errRaced) || a.plan != nil && db.Severity(err) == Disconnected, err
	}
	if _, err := db.Claim(ctx, fmt.Sprintf("%.16x", sha256.Sum256([]byte("folder "+db.Schema()))), nil); errors.Is(err, ErrClaimed) {
		return true, errWaiting
	} else if err != nil {
		return lost(err)
	}
	s, err := a.folder.status(ctx, db)
	if err == nil && a.plan == nil {
		err = a.confirm(ctx, db, s)
	}
	if err == nil && len(s.unrecorded) > 0 {
		err = db.History().Remember(ctx, s.unrecorded...)
	}
	if err != nil {
		return lost(err)
	}
	for _, p := range s.pending {
		if a.opts.handover.Aborted { // too late for the last file
			return false, ErrAborted
		}
		empty, err := p.begin(ctx, db)
		if err != nil {
			return lost(err)
		}
		tell(a.observer, "applying "+p.migration.File)
		if !empty {
			if _, err := Apply(ctx, a.open, []Source{p.migration.Source}, a.opts, confirmed{a.observer}); err != nil {
				return false, err
			}
		}
		p.Record.State = Applied
		a.ran = append(a.ran, p.migration.File)
		if err := db.History().Remember(ctx, p.Record); err != nil {
			return lost(err)
		}
	}
	return false, nil
}

func (a *folderApplier) confirm(ctx context.Context, db FolderDatabase, s *folderStatus) error {
	plan, err := s.plan(ctx, db, a.opts)
	if err != nil {
		return fmt.Errorf("%w\n  nothing was changed", err)
	}
	a.plan = plan
	return confirm(ctx, a.observer, plan)
}

// begin gives the file its salt, and stores its record. It reports whether the file has no statement.
func (p *pending) begin(ctx context.Context, db FolderDatabase) (empty bool, err error) {
	if p.Record.Salt == "" {
		p.Record.Salt = rand.Text()
	}
	p.migration.Source.Salt = p.Record.Salt
	script, err := db.Load(ctx, []Source{p.migration.Source})
	empty = errors.Is(err, ErrEmpty)
	if err == nil {
		p.Record.Run = newRun(script, db.Schema()).ID
	} else if !empty {
		return false, err
	}
	if err := db.History().Remember(ctx, p.Record); err != nil {
		return false, err
	}
	records, err := db.History().Records(ctx)
	if err == nil && !slices.Contains(records, p.Record) {
		err = errRaced
	}
	return empty, err
}

// confirmed is the observer of one file, whose plan the user has seen.
type confirmed struct{ observer Observer }

func (confirmed) Confirm(context.Context, *Plan) error { return nil }

func (c confirmed) Observe(e Event) {
	if e.Plan == nil {
		c.observer.Observe(e)
	}
}
