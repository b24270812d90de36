package alter

import (
	"context"
	"fmt"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/fanout"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/subscribers"
)

// planner plans a script's transactions on a server and on its subscribers.
type planner struct {
	source *plan.Planner
	// subscribers is nil if the server has none, or is one itself.
	subscribers *fanout.Planner
	options     plan.Options
}

// openPlanner starts after so many of the script's units.
func (s *script) openPlanner(ctx context.Context, done int, opts migrate.Options) (*planner, error) {
	server := s.server
	if err := server.discover(ctx, opts); err != nil {
		return nil, err
	}
	source, err := plan.Open(ctx, plan.Config{
		Server:    server.sessions,
		Node:      server.node,
		Settings:  s.parsed.Settings(done),
		IdleLimit: server.idleLimit(opts),
		Predict:   server.config.Predict,
	})
	if err != nil {
		return nil, err
	}
	p := &planner{source: source}
	p.options = plan.Options{
		Rebuild:       opts.Rebuild,
		AllowBlocking: opts.AllowBlocking,
		KeepOld:       opts.KeepOld,
		LockTimeout:   opts.LockTimeout,
		AssumeSmall:   s.stream != nil && s.stream.Brief,
		InStream:      s.stream != nil,
	}
	if server.topology == nil || server.topology.Alone() {
		return p, nil
	}
	p.subscribers = fanout.NewPlanner(fanout.PlannerConfig{
		Topology:    server.topology,
		Script:      subscribers.Script{Statements: s.parsed.Statements(), Wanted: server.config.Wanted, MaxLag: opts.MaxLag},
		Rehearsal:   source.Rehearsal,
		IdleLimit:   server.idleLimit(opts),
		LockTimeout: opts.LockTimeout,
		Trace:       server.config.Trace,
	})
	p.options.Subscribers = p.subscribers
	return p, nil
}

// idleLimit is that of the server's rehearsals.
func (s *Server) idleLimit(opts migrate.Options) time.Duration {
	return rehearsal.IdleLimit(len(s.config.Subscribers), opts.MaxLag)
}

func (p *planner) close(ctx context.Context) {
	p.source.Close(ctx)
	if p.subscribers != nil {
		p.subscribers.Close(ctx)
	}
}

// skipTransaction passes over a transaction that is in flight, before any is planned. The servers are then
// between two definitions, so the rest is planned on the subscribers only when its turn comes.
func (p *planner) skipTransaction() {
	p.source.Rehearsal.Skip()
	p.leaveOutSubscribers()
}

func (p *planner) leaveOutSubscribers() {
	p.subscribers = nil
	p.options.Subscribers = nil
}

// plan decides how the next transaction runs, and returns the state with which it would begin.
func (p *planner) plan(ctx context.Context, t parse.Transaction) (*plan.Transaction, *inFlight, error) {
	planned, err := p.source.Plan(ctx, t, p.options)
	if err != nil {
		return nil, nil, err
	}
	if err := p.source.Rehearsal.CheckWritable(ctx); err != nil {
		return nil, nil, fmt.Errorf("%s: %w", t.Origin(), err)
	}
	state := newInFlight(planned)
	if p.subscribers != nil {
		state.Fanout, err = p.subscribers.Finish(ctx, planned, p.options.AllowBlocking || t.AllowBlocking)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", t.Origin(), err)
		}
	}
	return planned, state, nil
}
