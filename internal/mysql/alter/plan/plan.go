// Package plan decides how each ALTER of a script is to be carried out, and refuses one that would go wrong.
//
// It never works out what a statement means. It runs the statement on empty copies of the table and of
// those related to it, and reads the result, or the error, from the server. It changes none of the user's tables.
//
// A statement goes through these stages:
//
//  1. together.go finds the ALTERs of other tables that must be swapped with it.
//  2. neighbours.go finds those of its own table that can be joined to it.
//  3. rehearse.go runs it in the sandbox, with ever costlier algorithms.
//  4. method.go picks the method of one that reads the rows, once precheck.go has said whether a rebuild could finish.
//  5. describe.go turns the result into a step for people to read.
//
// DML and guarded statements depend on the rows, so preview.go reads the real tables for estimate.go and prepared.go.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/alter/throttle"
)

// Steps says what the units after the run's finished ones would do.
func Steps(ctx context.Context, db *mysql.DB, s *script.Script, run *migrate.Run, opts migrate.Options) ([]migrate.Step, error) {
	state, err := journal.DecodeInFlight(run.Position.InFlight)
	if err != nil {
		return nil, err
	}
	if state.Rebuild != nil {
		if err := throttle.CheckLimits(ctx, db, opts); err != nil {
			return nil, err
		}
	}
	p, err := newPlanner(ctx, db, s.Units[:run.Position.Done], opts)
	if err != nil {
		return nil, err
	}
	defer p.close(ctx)

	v := newPreview(db, s, run.Position)
	defer v.close()
	w := &walk{
		planner:   p,
		script:    s,
		preview:   v,
		estimator: newEstimator(db, v),
		exact:     run.Position.InFlight == nil,
		lastAlter: lastAlter(s),
		shares:    sharesOf(resumed(state, run.Position.Done)),
	}
	steps := []migrate.Step{}
	for i := run.Position.Done; i < len(s.Units); i++ {
		p.opts = opts.With(s.Statements[i].Directives)
		p.maxJoined = mostJoined(s, i)
		step, err := w.step(ctx, i)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.Statements[i].Origin, err)
		}
		steps = append(steps, step)
	}
	return steps, nil
}

// lastAlter returns the place of the last unit that may be an ALTER, or -1.
func lastAlter(s *script.Script) int {
	for i, u := range slices.Backward(s.Units) {
		if u.Alter != nil || s.PreparedText(i) != nil {
			return i
		}
	}
	return -1
}

// resumed stands in for the rehearsals of the rebuilds that are in flight, after so many finished statements.
func resumed(state journal.InFlight, done int) []*Rehearsal {
	var rehearsals []*Rehearsal
	for _, r := range state.Group() {
		rehearsals = append(rehearsals, &Rehearsal{
			Change:     r.Change,
			Method:     migrate.Rebuild,
			why:        "it resumes an interrupted rebuild",
			settings:   r.Settings,
			byTriggers: r.ByTriggers(),
		})
	}
	if len(rehearsals) != 1 || state.Advance.Done == done+1 {
		return rehearsals
	}
	// The journal has only the joined change, so the first statement stands for all that is dropped.
	r := rehearsals[0]
	r.Joined = []*Rehearsal{{Change: r.Change}}
	for range state.Advance.Done - done - 1 {
		r.Joined = append(r.Joined, &Rehearsal{})
	}
	return rehearsals
}

// Attempt is the ALTER that is about to run.
type Attempt struct {
	Unit script.Unit
	// Session is the user's, under whose settings it runs.
	Session *mysql.Conn
	Failed  Failures
	// MaxJoined, unless it is 0, is the most statements that may be carried out as one.
	MaxJoined int
}

// Next rehearses an ALTER on the tables as they now are. It returns several rehearsals if the ALTERs of other
// tables after it must be swapped together with it.
func Next(ctx context.Context, db *mysql.DB, s *script.Script, job *migrate.Job, a Attempt) ([]*Rehearsal, error) {
	done := job.Run.Position.Done
	opts := job.Options
	opts.Hold = opts.Hold || job.Controls().Hold != migrate.NotHeld // a hold outlives the command that asked for it
	p, err := newPlanner(ctx, db, s.Units[:done], opts)
	if err != nil {
		return nil, err
	}
	defer p.close(ctx)
	p.failed = a.Failed
	p.maxJoined = min(mostJoined(s, done), cmp.Or(a.MaxJoined, maxNeighbours))
	return p.rehearseNext(ctx, a.Session, startingWith(a.Unit, s, done))
}

// startingWith returns the units from i on. If that one has turned out to be another, it stands alone.
func startingWith(u script.Unit, s *script.Script, i int) []script.Unit {
	if s.Units[i].Alter == nil {
		return []script.Unit{u}
	}
	return s.Units[i:]
}
