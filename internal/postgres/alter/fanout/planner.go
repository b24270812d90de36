package fanout

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/plan"
	"instep/internal/postgres/alter/rehearsal"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
)

// PlannerConfig is what a Planner knows of the source.
type PlannerConfig struct {
	Topology *topology.Topology
	Script   subscribers.Script
	// Rehearsal is the source's.
	Rehearsal   *rehearsal.Rehearsal
	IdleLimit   time.Duration
	LockTimeout time.Duration
	Trace       func(sql string)
}

// Planner plans a script's transactions on the subscribers, each of which has a rehearsal of its own.
type Planner struct {
	config  PlannerConfig
	turns   *subscribers.Planner
	servers map[string]*subscriberPlanner // each opened when it is first needed
}

type subscriberPlanner struct {
	server  *session.Server
	planner *plan.Planner
}

// NewPlanner starts from the servers as they are now.
func NewPlanner(config PlannerConfig) *Planner {
	return &Planner{
		config:  config,
		turns:   subscribers.NewPlanner(config.Topology, config.Rehearsal.Conn, config.Script),
		servers: map[string]*subscriberPlanner{},
	}
}

// Close ends the subscribers' rehearsals.
func (p *Planner) Close(ctx context.Context) {
	for _, sub := range p.servers {
		sub.planner.Close(ctx)
	}
}

// Add takes the transaction's next statement, before the source's rehearsal does. It returns notes for the user.
func (p *Planner) Add(ctx context.Context, st syntax.Statement) ([]string, error) {
	return p.turns.Add(ctx, st)
}

// CheckAbsorbed fails if the subscribers cannot repeat the DML at a place.
func (p *Planner) CheckAbsorbed(place int) error { return p.turns.CheckAbsorbed(place) }

// Finish ends a transaction whose statements have been added. It returns nil if the subscribers have no part in it.
func (p *Planner) Finish(ctx context.Context, source *plan.Transaction, allowBlocking bool) (*State, error) {
	turns, err := p.turns.Finish(ctx, plan.Absorbed(source.Written.Statements, source.Steps))
	if err != nil || turns == nil {
		return nil, err
	}
	s := &State{Plan: turns, Strategies: map[string]strategy{}, AllowBlocking: allowBlocking}
	origin := source.Written.Origin()
	for _, sub := range slices.Backward(turns.Subscribers) {
		steps, err := p.planTurn(ctx, s, sub, beforeSource, false)
		if err != nil {
			return nil, err
		}
		s.Early = append(s.Early, label(steps, origin, sub.Server, "before the source")...)
	}
	for _, sub := range turns.Subscribers {
		steps, err := p.planInStream(ctx, s, sub, source)
		if err != nil {
			return nil, err
		}
		s.Late = append(s.Late, label(steps, origin, sub.Server, "in the stream, at the source's commit")...)
	}
	for _, sub := range turns.Subscribers {
		steps, err := p.planTurn(ctx, s, sub, afterSource, false)
		if err != nil {
			return nil, err
		}
		steps = append(refreshSteps(sub), steps...)
		s.Late = append(s.Late, label(steps, origin, sub.Server, "after the source, once it has caught up")...)
	}
	return s, nil
}

func refreshSteps(sub subscribers.SubscriberPlan) (steps []migrate.Step) {
	for _, refresh := range sub.Refreshes {
		steps = append(steps, migrate.Step{
			SQL:    "ALTER SUBSCRIPTION " + refresh.Subscription + " REFRESH PUBLICATION",
			Method: migrate.AsWritten,
			Drops:  []string{},
			Locks:  "none that readers or writers wait for",
			Notes:  []string{"apply waits until any new table has been copied"},
		})
	}
	return steps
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

// planInStream finds a way to make a subscriber's turn in the stream brief. A constraint can be added there
// beforehand only if the source enforces it by then. Otherwise it takes a shadow, whose constraints refuse no row of the table.
func (p *Planner) planInStream(ctx context.Context, s *State, sub subscribers.SubscriberPlan, source *plan.Transaction) ([]migrate.Step, error) {
	if len(statementsOf(sub, inStream)) == 0 {
		return nil, nil
	}
	on, err := p.open(ctx, sub.Server)
	if err != nil {
		return nil, err
	}
	slony := p.config.Topology.Node(sub.Server).FedBySlony()
	provisional := on.planner.Rehearsal.Inexact()

	var steps []migrate.Step
	kept, err := on.planner.Rehearsal.Tentatively(ctx, func() (keep bool, err error) {
		steps, err = p.planTurn(ctx, s, sub, inStream, false)
		chosen := s.strategy(sub.Server, inStream)
		// A shadow is filled before the source begins, and so before that enforces anything.
		isEarly := func(name string) bool {
			return chosen.Method == migrate.Rebuild || !slices.Contains(source.Work.Enforced(), name)
		}
		return slony || !slices.ContainsFunc(chosen.enforced, isEarly), err
	})
	if err != nil {
		return nil, err
	}
	if !kept {
		steps, err = p.planTurn(ctx, s, sub, inStream, true)
		if err != nil {
			return nil, err
		}
	}

	chosen := s.strategy(sub.Server, inStream)
	switch {
	case chosen.Method == "", chosen.Method == migrate.Undecided && provisional:
		return steps, nil
	case chosen.Method != migrate.Undecided && !slony && len(signalsWithWork(sub)) == 1:
		return steps, nil
	case s.AllowBlocking && !chosen.absorbs:
		s.Strategies[turnKey(sub.Server, inStream)] = strategy{}
		for i := range steps {
			steps[i].Blocking = steps[i].Method != migrate.Metadata
			steps[i].Method = migrate.AsWritten
		}
		return steps, nil
	}
	return nil, fmt.Errorf("%s must make this transaction at its own positions in the stream, and that would keep a large table locked there\n"+
		"  move its DML before its first schema change or after its last, or to a file of its own\n"+
		"  --allow-blocking runs it there as written, but that subscriber's readers wait until it ends", sub.Server)
}

// signalsWithWork returns the places, among the signals, of those at which a subscriber has something to run.
func signalsWithWork(sub subscribers.SubscriberPlan) (places []int) {
	for i, statements := range sub.At {
		if statements != nil {
			places = append(places, i)
		}
	}
	return places
}

// planTurn rehearses a subscriber's turn, notes its strategy in the state, and returns its steps.
func (p *Planner) planTurn(ctx context.Context, s *State, sub subscribers.SubscriberPlan, when turn, rebuild bool) (steps []migrate.Step, err error) {
	statements := statementsOf(sub, when)
	if len(statements) == 0 {
		return nil, nil
	}
	on, err := p.open(ctx, sub.Server)
	if err != nil {
		return nil, err
	}
	script, err := parse.Load(ctx, on.server, s.source(sub.Server, when, statements))
	if err != nil {
		return nil, err
	}
	chosen := strategy{Rebuild: rebuild}
	for from := 0; from < script.Len(); {
		opts := plan.Options{Rebuild: rebuild, AllowBlocking: s.AllowBlocking, LockTimeout: p.config.LockTimeout, InStream: when == inStream}
		t, err := on.planner.Plan(ctx, script.Transaction(from, false), opts)
		if err != nil {
			return nil, fmt.Errorf("on %w", err) // it begins with the server's name
		}
		chosen.Method = cmp.Or(t.Method(), chosen.Method)
		chosen.enforced = append(chosen.enforced, t.Work.Enforced()...)
		for place, st := range t.Written.Statements {
			chosen.absorbs = chosen.absorbs || st.Modified() != nil
			if st.Modified() != nil && t.Steps[place].Method == migrate.AsWritten {
				return nil, fmt.Errorf("%s cannot rebuild its table, and so cannot repeat %s\n  move that to a file of its own", sub.Server, migrate.Abridge(st.Shown))
			}
			if st.Kind() != syntax.Setting {
				steps = append(steps, t.Steps[place])
			}
		}
		from = t.Written.To
	}
	s.Strategies[turnKey(sub.Server, when)] = chosen
	return steps, nil
}

func (p *Planner) open(ctx context.Context, name string) (*subscriberPlanner, error) {
	if on := p.servers[name]; on != nil {
		return on, nil
	}
	node := p.config.Topology.Node(name)
	server, err := session.NewServer(ctx, node.Address, node.Pool, p.config.Trace)
	if err != nil {
		return nil, err
	}
	planner, err := plan.Open(ctx, plan.Config{Server: server, Node: node, IdleLimit: p.config.IdleLimit})
	if err != nil {
		return nil, fmt.Errorf("on %s: %w", name, err)
	}
	planner.Rehearsal.Join(p.config.Rehearsal)
	p.servers[name] = &subscriberPlanner{server: server, planner: planner}
	return p.servers[name], nil
}
