// Package plan decides how each ALTER of a script is to be carried out, and refuses one that would go wrong.
//
// It never works out what a statement means. It runs the statement on empty copies of the table and of
// those related to it, and reads the result, or the error, from the server. It changes none of the user's tables.
//
// A statement goes through these stages:
//
//  1. together.go finds the ALTERs that must be swapped with it.
//  2. rehearse.go runs it in the sandbox, with ever costlier algorithms, and so picks its method.
//  3. precheck.go refuses a rebuild that could not finish.
//  4. describe.go turns the result into a step for people to read.
package plan

import (
	"context"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/mysql"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/script"
	"instep/internal/mysql/alter/spec"
	"instep/internal/mysql/alter/throttle"
	"instep/internal/mysql/syntax"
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

	// The copies follow the real tables only as long as each statement can be repeated on them.
	exact := run.Position.InFlight == nil
	lastAlter := len(s.Units) - 1
	for lastAlter >= 0 && s.Units[lastAlter].Alter == nil {
		lastAlter--
	}
	steps := []migrate.Step{}
	rehearsed := resumed(state.Group()) // of the next statements
	for i := run.Position.Done; i < len(s.Units); i++ {
		u, st := s.Units[i], s.Statements[i]
		opts := opts.With(st.Directives)
		p.opts = opts
		step := migrate.Step{Origin: st.Origin, SQL: st.SQL, Table: st.Table, Method: migrate.AsWritten, Drops: []string{}}
		switch {
		case len(rehearsed) > 0:
		case u.Alter != nil && !exact:
			step.Method = migrate.Undecided
			step.Locks = briefLock("the table", opts)
			step.Why = "what the table will look like depends on an earlier statement"
		case u.Alter != nil:
			rehearsed, err = p.rehearseNext(ctx, p.session, s.Units[i:])
		default:
			describePlain(&step, u, opts)
			if exact && i < lastAlter {
				exact, err = p.simulate(ctx, u)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", st.Origin, err)
		}
		if len(rehearsed) > 0 {
			describeAlter(&step, u.Alter, rehearsed[0], opts)
			rehearsed = rehearsed[1:]
		}
		changes := slices.ContainsFunc(u.Parts, func(part script.Part) bool { return part.Kind != syntax.Session })
		step.Commits = len(rehearsed) == 0 && !u.Rollback && changes
		step.Blocking = step.Blocking || u.Alter != nil && u.Alter.Has(syntax.Maintenance)
		steps = append(steps, step)
	}
	return steps, nil
}

// resumed stands in for the rehearsals of the rebuilds that are in flight.
func resumed(group spec.Group) []*Rehearsal {
	var rehearsals []*Rehearsal
	for _, r := range group {
		rehearsals = append(rehearsals, &Rehearsal{
			Change:     r.Change,
			Method:     migrate.Rebuild,
			why:        "it resumes an interrupted rebuild",
			settings:   r.Settings,
			byTriggers: r.ByTriggers(),
		})
	}
	return rehearsals
}

// Next rehearses the ALTER that is about to run, on the tables as they now are and under the settings of the
// user's session. It returns several rehearsals if the ALTERs after it must be swapped together with it.
func Next(ctx context.Context, db *mysql.DB, s *script.Script, job *migrate.Job, session *mysql.Conn) ([]*Rehearsal, error) {
	done := job.Run.Position.Done
	p, err := newPlanner(ctx, db, s.Units[:done], job.Options)
	if err != nil {
		return nil, err
	}
	defer p.close(ctx)
	return p.rehearseNext(ctx, session, s.Units[done:])
}
