package alter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"instep/internal/migrate"
	"instep/internal/postgres/subscribers"
	"instep/internal/postgres/syntax"
)

// spreader plans a script's transactions on the subscribers, each with a stage of its own.
type spreader struct {
	source   *planner
	orderer  *subscribers.Orderer
	planners map[string]*planner
}

func newSpreader(p *planner) *spreader {
	whole := subscribers.Script{Wanted: p.script.Wanted, MaxLag: p.opts.MaxLag}
	for _, u := range p.script.units {
		for _, part := range u.parts {
			whole.Statements = append(whole.Statements, part.Statement)
		}
	}
	return &spreader{source: p, orderer: subscribers.NewOrderer(p.script.fleet, p, whole), planners: map[string]*planner{}}
}

func (sp *spreader) add(ctx context.Context, p part) (notes []string, err error) {
	if sp == nil {
		return nil, nil
	}
	return sp.orderer.Add(ctx, p.Statement)
}

func (sp *spreader) close(ctx context.Context) {
	if sp != nil {
		for _, p := range sp.planners {
			p.close(ctx)
		}
	}
}

// plan ends a transaction whose statements have been added. It returns nil if the subscribers have no part in it.
func (sp *spreader) plan(ctx context.Context, t transaction, source *state) (*spread, error) {
	order, err := sp.orderer.Finish(ctx)
	if err != nil || order == nil {
		return nil, err
	}
	s := &spread{Order: order, Ways: map[string]way{}}
	origin := t.parts[0].origin
	for _, share := range slices.Backward(order.Shares) {
		steps, err := sp.planShare(ctx, s, share.Server, beforeSource, share.Before, false)
		if err != nil {
			return nil, err
		}
		s.Early = append(s.Early, label(steps, origin, share.Server, "before the source")...)
	}
	for _, share := range order.Shares {
		steps, err := sp.planInStream(ctx, s, share, source)
		if err != nil {
			return nil, err
		}
		s.Late = append(s.Late, label(steps, origin, share.Server, "in the stream, at the source's commit")...)
	}
	for _, share := range order.Shares {
		var steps []migrate.Step
		for _, a := range share.Adopt {
			steps = append(steps, migrate.Step{SQL: "ALTER SUBSCRIPTION " + a.Subscription + " REFRESH PUBLICATION", Method: migrate.AsWritten, Drops: []string{},
				Locks: "none that readers or writers wait for", Notes: []string{"apply waits until any new table has been copied"}})
		}
		later, err := sp.planShare(ctx, s, share.Server, afterSource, share.After, false)
		if err != nil {
			return nil, err
		}
		s.Late = append(s.Late, label(append(steps, later...), origin, share.Server, "after the source, once it has caught up")...)
	}
	return s, nil
}

func label(steps []migrate.Step, origin, server, when string) []migrate.Step {
	for i := range steps {
		steps[i].Origin = origin
		steps[i].Server = server
		steps[i].When = when
		steps[i].Commits = false
	}
	return steps
}

// planInStream finds a way to make a share brief. A constraint can be prepared on a subscriber only
// once the source enforces it. A shadow's constraints refuse no row of the table.
func (sp *spreader) planInStream(ctx context.Context, s *spread, share subscribers.Share, source *state) ([]migrate.Step, error) {
	statements, key := slices.Concat(share.At...), wayKey(share.Server, inStream)
	var steps []migrate.Step
	decide := func(rebuild bool) (err error) {
		steps, err = sp.planShare(ctx, s, share.Server, inStream, statements, rebuild)
		return err
	}
	if len(statements) == 0 {
		return nil, nil
	}
	p, err := sp.plannerOf(ctx, share.Server)
	if err != nil {
		return nil, err
	}
	slony, provisional := p.script.node.Slony(), p.inexact
	err = p.tentatively(ctx, func() (keep bool, err error) {
		err = decide(false)
		return s.Ways[key].Method != migrate.Concurrent || source.Preparation != nil || slony, err
	})
	if errors.Is(err, errUndone) {
		err = decide(true)
	}
	groups := len(slices.DeleteFunc(slices.Clone(share.At), func(group []string) bool { return group == nil }))
	switch w := s.Ways[key]; {
	case err != nil:
		return nil, err
	case w.Method == migrate.Undecided && provisional:
	case w.Method != "" && (w.Split || groups > 1 || slony || w.Method != migrate.Rebuild && (w.Method != migrate.Concurrent || source.Preparation == nil)):
		return nil, fmt.Errorf("%s must make this transaction at one position of the stream, and that would keep a large table locked there\n"+
			"  pass --split, or give its slow statements a transaction of their own", share.Server)
	}
	return steps, nil
}

// tentatively undoes what do has done to the planner, and fails with errUndone, unless it is to be kept.
func (p *planner) tentatively(ctx context.Context, do func() (keep bool, err error)) error {
	was := p.snapshot()
	return p.attempt(ctx, func() error {
		keep, err := do()
		if err == nil && !keep {
			*p, err = was, errUndone
		}
		return err
	})
}

func (sp *spreader) plannerOf(ctx context.Context, server string) (_ *planner, err error) {
	if sp.planners[server] == nil {
		on, err := sp.source.script.subscriber(ctx, server)
		if err != nil {
			return nil, err
		}
		p, err := (&script{Server: on}).newPlanner(ctx, 0, sp.source.opts)
		if err != nil {
			return nil, fmt.Errorf("on %s: %w", server, err)
		}
		p.stages = sp.source.stages
		p.stages.open = append(p.stages.open, p.stage)
		sp.planners[server] = p
	}
	return sp.planners[server], nil
}

// planShare rehearses statements on a subscriber, and records the way in which they will run there.
func (sp *spreader) planShare(ctx context.Context, s *spread, server string, when turn, statements []string, rebuild bool) (steps []migrate.Step, err error) {
	if len(statements) == 0 {
		return nil, nil
	}
	p, err := sp.plannerOf(ctx, server)
	if err != nil {
		return nil, err
	}
	p.script, err = s.script(ctx, p.script.Server, when, statements)
	if err != nil {
		return nil, err
	}
	w := way{Rebuild: rebuild}
	p.opts = w.options(sp.source.opts)
	for from := 0; from < len(p.script.units); {
		t := p.script.transaction(from, false)
		decisions, slow, err := p.decide(ctx, t)
		if errors.Is(err, errSplit) {
			w.Split = true
		} else if err != nil {
			return nil, fmt.Errorf("on %w", err)
		}
		if slow >= 0 {
			w.Method = decisions[slow].step.Method
		}
		for i, d := range decisions {
			if t.parts[i].Kind() != syntax.Setting {
				steps = append(steps, d.step)
			}
		}
		from = t.to
	}
	s.Ways[wayKey(server, when)] = w
	return steps, nil
}

// script loads a subscriber's statements of one turn.
func (s *spread) script(ctx context.Context, on *Server, when turn, statements []string) (*script, error) {
	return on.load(ctx, []migrate.Source{{Name: on.node.Name, Text: strings.Join(statements, "\n;"), Salt: s.ID + wayKey(on.node.Name, when)}})
}
