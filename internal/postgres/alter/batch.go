package alter

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/chunked"
)

// planCuts cuts the rest of a script around each statement that is to run in chunks, and refuses a cut that would do
// harm, be it one of these or of --split. It returns their steps by their units, and the run without any such statement in flight.
func (s *script) planCuts(ctx context.Context, run *migrate.Run, opts migrate.Options) (map[int]migrate.Step, *migrate.Run, error) {
	s.parsed.ClearCuts()
	steps := map[int]migrate.Step{}
	from := run.Position.Done
	if begun := chunked.Begun(run); begun != nil {
		steps[from] = chunked.Resumed(s.parsed, from, *begun)
		s.parsed.Isolate(from)
		from++
		run = new(*run)
		run.Position.InFlight = nil
	}
	transaction, err := decodeInFlight(run.Position.InFlight)
	if err != nil {
		return nil, nil, err
	}
	if transaction != nil {
		from = transaction.To
	}
	if from == s.parsed.Len() {
		return steps, run, nil
	}
	planner := chunked.NewPlanner(s.server.sessions, s.parsed, run.Position.Done)
	defer planner.Close()
	for unit := from; unit < s.parsed.Len(); unit++ {
		st := s.Statements()[unit]
		if !opts.With(st.Directives).Batch {
			continue
		}
		target, err := planner.Plan(ctx, unit)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", st.Origin, err)
		}
		if target != nil {
			steps[unit] = target.Step
			s.parsed.Isolate(unit)
		}
	}
	return steps, run, s.parsed.CheckCuts(from, opts.Split)
}

// nextBatch returns the job's next statement if that is to run in chunks. Otherwise it cuts the
// next transaction before the first that is, by the tables as they are now.
func (s *script) nextBatch(ctx context.Context, job *migrate.Job) (*chunked.Target, error) {
	from := job.Run.Position.Done
	begun := chunked.Begun(job.Run) != nil
	if !begun && (!job.Options.Batch || job.Run.Position.InFlight != nil) {
		return nil, nil
	}
	s.parsed.ClearCuts()
	planner := chunked.NewPlanner(s.server.sessions, s.parsed, from)
	defer planner.Close()
	planner.AnySize = begun
	for unit, end := from, s.parsed.Transaction(from, job.Options.Split).To; unit < end; unit++ {
		target, err := planner.Plan(ctx, unit)
		switch {
		case err != nil && unit > from:
			return nil, fmt.Errorf("at %s: %w", s.Statements()[unit].Origin, err)
		case err != nil:
			return nil, err
		case target == nil && begun:
			return nil, errors.New("the table of this statement is gone, and an earlier run has begun to change it\n  run instep abort")
		case target == nil:
			continue
		}
		s.parsed.Isolate(unit)
		if !begun {
			err = s.checkCuts(from, job.Options)
		}
		if err != nil || unit > from {
			return nil, err
		}
		return target, nil
	}
	return nil, nil
}

// runBatch carries out the job's next statement if that is to run in chunks, and reports whether it was.
func (s *script) runBatch(ctx context.Context, job *migrate.Job) (batched bool, err error) {
	target, err := s.nextBatch(ctx, job)
	if err != nil || target == nil {
		return false, err
	}
	for _, note := range target.Step.Notes {
		job.Tell(target.Step.Origin + ": " + note)
	}
	sess, err := s.server.sessions.Open(ctx, job, s.parsed.Settings(job.Run.Position.Done))
	if err != nil {
		return true, err
	}
	defer sess.Close()
	return true, target.Run(ctx, sess, s.server.topology)
}

// undoBatch is Undo for a statement in chunks. It reads the journal again, since a commit may have been on its way.
func (s *Server) undoBatch(ctx context.Context, job *migrate.Job) error {
	if err := s.sessions.AwaitWork(ctx); err != nil {
		return err
	}
	run, err := s.journal.Run(ctx, job.Run.ID)
	if err != nil || run == nil || chunked.Begun(run) == nil {
		return err
	}
	return chunked.Begun(run).Undo(ctx, job)
}

// checkCuts repeats the plan's checks, since a table may have grown large after it.
func (s *script) checkCuts(from int, opts migrate.Options) error {
	if err := s.parsed.CheckCuts(from, opts.Split); err != nil {
		return err
	}
	return s.parsed.CheckTemporaries(opts.Split)
}
