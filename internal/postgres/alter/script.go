package alter

import (
	"context"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/fanout"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/pressure"
)

// script implements migrate.Script.
type script struct {
	server *Server
	parsed *parse.Script
	// stream is set for a subscriber's script that takes effect in the stream, and not by a commit of its own.
	stream *fanout.InStream
}

// Statements implements migrate.Script.
func (s *script) Statements() []migrate.Statement { return s.parsed.Summaries() }

// Effect implements migrate.Script.
func (s *script) Effect(i int) migrate.Effect { return s.parsed.Effect(i) }

// Marks implements migrate.Script.
func (s *script) Marks(ctx context.Context, n int) (migrate.Marks, error) {
	return s.parsed.Marks(ctx, s.server.sessions, n)
}

// Plan implements migrate.Script.
func (s *script) Plan(ctx context.Context, run *migrate.Run, opts migrate.Options) ([]migrate.Step, error) {
	if err := pressure.CheckLimits(ctx, s.server.sessions.Pool, opts); err != nil {
		return nil, err
	}
	batched, run, err := s.planCuts(ctx, run, opts)
	if err != nil {
		return nil, err
	}
	if err := s.parsed.CheckTemporaries(opts.Split); err != nil {
		return nil, err
	}
	p, err := s.openPlanner(ctx, run.Position.Done, opts)
	if err != nil {
		return nil, err
	}
	defer p.close(ctx)
	begun, err := decodeInFlight(run.Position.InFlight)
	if err != nil {
		return nil, err
	}
	steps := []migrate.Step{}
	from := run.Position.Done
	if begun != nil {
		steps = begun.allSteps()
		from = begun.To
		p.skipTransaction()
	}
	for from < s.parsed.Len() {
		if step, found := batched[from]; found {
			steps = append(steps, step)
			from++
			continue
		}
		_, state, err := p.plan(ctx, s.parsed.Transaction(from, opts.Split))
		if err != nil {
			return nil, err
		}
		steps = append(steps, state.allSteps()...)
		from = state.To
	}
	return steps, p.source.Rehearsal.CheckNewWritable(ctx)
}

// Execute implements migrate.Script.
func (s *script) Execute(ctx context.Context, job *migrate.Job) error {
	stopReporting := s.server.sessions.ReportBlockers(ctx, job)
	defer stopReporting()
	state, err := decodeInFlight(job.Run.Position.InFlight)
	if err != nil {
		return err
	}
	if err := s.server.discover(ctx, job.Options); err != nil {
		return err
	}
	batched, err := s.runBatch(ctx, job)
	if batched || err != nil {
		return err
	}
	from := job.Run.Position.Done
	if state != nil {
		return s.newExecution(job, s.parsed.Between(from, state.To), state).run(ctx, true)
	}
	t := s.parsed.Transaction(from, job.Options.Split)
	planned, state, err := s.begin(ctx, job, t)
	if err != nil {
		return err
	}
	e := s.newExecution(job, t, state)
	e.planned = planned
	return e.run(ctx, false)
}

// begin decides how a transaction runs, by the tables as they are now.
func (s *script) begin(ctx context.Context, job *migrate.Job, t parse.Transaction) (*plan.Transaction, *inFlight, error) {
	if s.stream != nil && s.stream.Committed {
		return nil, &inFlight{To: t.To, Digest: t.Digest, Slow: -1}, nil
	}
	p, err := s.openPlanner(ctx, t.From, job.Options)
	if err != nil {
		return nil, nil, err
	}
	defer p.close(ctx)
	planned, state, err := p.plan(ctx, t)
	if err != nil {
		return nil, nil, err
	}
	for _, step := range state.Steps {
		for _, note := range step.Notes {
			job.Tell(step.Origin + ": " + note)
		}
	}
	return planned, state, nil
}
