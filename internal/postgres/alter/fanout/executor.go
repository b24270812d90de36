package fanout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/wait"
)

// ExecutorConfig is the source's side of a State that is being carried out.
type ExecutorConfig struct {
	Job      *migrate.Job
	State    *State
	Source   *session.Server
	Topology *topology.Topology
	// Open opens a subscriber on its node's connections.
	Open func(context.Context, *topology.Node) (Subscriber, error)
	// Passes reports whether an error leaves the source's run to be resumed.
	Passes func(error) bool
	// Save stores the State in the source's journal.
	Save func(context.Context) error
	// Count counts the source's transaction as done there.
	Count func(context.Context) error
}

// Executor carries a State out. The source calls Before, prepares its own statements, calls CreateTriggers,
// commits, and calls After. If it fails before its commit, it calls ForgetRuns, undoes its own work, and calls UndoBefore.
type Executor struct {
	config  ExecutorConfig
	runs    *runs
	waiting topology.WaitPolicy
}

// NewExecutor fails if one of the state's subscribers cannot be reached.
func NewExecutor(c ExecutorConfig) (*Executor, error) {
	for _, sub := range c.State.Subscribers {
		if c.Topology.Node(sub.Server) != nil {
			continue
		}
		cause := "the target must be the pipeline that lists it in subscribers"
		if unreachable := errors.Join(c.Topology.Unreachable...); unreachable != nil {
			cause = unreachable.Error()
		}
		return nil, migrate.Unfinished(fmt.Errorf("this apply also changes %s: %s", sub.Server, cause))
	}
	return &Executor{
		config:  c,
		runs:    &runs{job: c.Job, state: c.State, topology: c.Topology, open: c.Open},
		waiting: topology.WaitPolicy{For: c.Job.Options.RetryFor, Waiting: c.Job.Throttle},
	}, nil
}

// runSteps runs those that are not done yet, and counts each in the journal. The counts are stored, so
// every release must list the same steps for a State.
func (e *Executor) runSteps(ctx context.Context, done *int, steps []func() error) error {
	for _, step := range steps[min(*done, len(steps)):] {
		if err := step(); err != nil {
			return err
		}
		*done++
		if err := e.config.Save(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Before does what comes before the source's own work. With hold it first waits for a cutover, if the run is held.
//
// A subscription must not be refreshed while its publisher has a shadow, so each subscriber has its
// turn before those that feed it.
func (e *Executor) Before(ctx context.Context, hold bool) error {
	s := e.config.State
	if err := e.config.Save(ctx); err != nil {
		return err
	}
	if hold {
		if err := e.config.Job.AwaitCutover(ctx, wait.Sleep); err != nil {
			return err
		}
	}
	var steps []func() error
	if s.InStream() {
		steps = append(steps, func() error { return s.CreateSignalTable(ctx, e.config.Topology, e.waiting) })
	}
	for _, sub := range slices.Backward(s.Subscribers) {
		if sub.Before != nil {
			steps = append(steps, func() error { return e.runs.run(ctx, taskOf(sub, beforeSource)) })
		}
		if s.strategy(sub.Server, inStream).Method == migrate.Rebuild {
			steps = append(steps, func() error { return e.runs.run(ctx, streamTaskOf(sub, &InStream{})) })
		}
	}
	return e.runSteps(ctx, &s.DoneBefore, steps)
}

// CreateTriggers readies the subscribers for the signals of a transaction that is about to commit.
func (e *Executor) CreateTriggers(ctx context.Context) error {
	for _, sub := range e.config.State.Subscribers {
		if sub.Signal == "" {
			continue
		}
		node := e.config.Topology.Node(sub.Server)
		if err := node.CatchUp(ctx, e.waiting); err != nil {
			return err
		}
		statements, err := e.tryInStream(ctx, sub)
		if err != nil {
			return err
		}
		if node.FedBySlony() {
			continue
		}
		if err := e.config.State.CreateSignalTrigger(ctx, node, statements, e.config.Job.Options.LockTimeout); err != nil {
			return err
		}
	}
	return nil
}

// tryInStream runs a subscriber's turn in the stream and rolls it back, since a statement that failed in
// the stream would stop it. It returns the statements for each signal.
func (e *Executor) tryInStream(ctx context.Context, sub subscribers.SubscriberPlan) ([][]string, error) {
	s := e.config.State
	signals := signalsWithWork(sub)
	if len(signals) == 0 {
		return sub.At, nil
	}
	stream := &InStream{Brief: s.strategy(sub.Server, inStream).Method == ""}
	err := e.runs.run(ctx, streamTaskOf(sub, stream))
	class := postgres.Class(err)
	// The try lacks the rows that the source's transaction writes, and may fail for that alone.
	excused := stream.Brief && s.Writes && (class == postgres.ClassData || class == postgres.ClassIntegrity)
	if err != nil && !excused {
		return nil, err
	}
	if stream.Brief {
		return sub.At, nil
	}
	statements := slices.Clone(sub.At)
	statements[signals[0]] = stream.Recording.Statements
	return statements, nil
}

// After does what comes after the source's commit, and counts the transaction as done.
func (e *Executor) After(ctx context.Context) error {
	s := e.config.State
	var steps []func() error
	for _, sub := range s.Subscribers {
		if sub.Signal != "" {
			steps = append(steps, func() error { return e.awaitSignals(ctx, sub) })
		}
	}
	if s.InStream() {
		steps = append(steps, func() error { return e.dropSignalTable(ctx) })
	}
	for _, r := range s.Resend {
		steps = append(steps, func() error { return e.resend(ctx, r) })
	}
	for _, sub := range s.Subscribers {
		if sub.Refreshes != nil || sub.After != nil {
			steps = append(steps, func() error { return e.runAfter(ctx, sub) })
		}
	}
	if err := e.runSteps(ctx, &s.DoneAfter, steps); err != nil {
		return err
	}
	return e.end(ctx)
}

// awaitSignals waits until a subscriber has had the signals, and ends the run that prepared for them.
func (e *Executor) awaitSignals(ctx context.Context, sub subscribers.SubscriberPlan) error {
	s, node := e.config.State, e.config.Topology.Node(sub.Server)
	if err := node.CatchUp(ctx, e.waiting); err != nil {
		return err
	}
	if err := s.CheckSignalled(ctx, node); err != nil {
		return err
	}
	if s.strategy(sub.Server, inStream).Method == "" {
		return nil
	}
	return e.runs.run(ctx, streamTaskOf(sub, &InStream{Committed: true}))
}

func (e *Executor) dropSignalTable(ctx context.Context) error {
	return e.config.State.DropSignalTable(ctx, e.config.Topology, e.waiting)
}

// runAfter refreshes a subscriber's subscriptions and runs its last turn, once it has caught up.
func (e *Executor) runAfter(ctx context.Context, sub subscribers.SubscriberPlan) error {
	node := e.config.Topology.Node(sub.Server)
	if err := node.CatchUp(ctx, e.waiting); err != nil {
		return err
	}
	for _, refresh := range sub.Refreshes {
		if err := node.Refresh(ctx, refresh, e.waiting); err != nil {
			return err
		}
	}
	if sub.After == nil {
		return nil
	}
	failure := e.runs.run(ctx, taskOf(sub, afterSource))
	if failure == nil || e.config.Passes(failure) {
		return failure
	}
	cleanup := e.runs.undo(ctx, taskOf(sub, afterSource)) // it leaves no invalid index or half-valid constraint
	return errors.Join(failure, cleanup)
}

func (e *Executor) end(ctx context.Context) error {
	if err := e.runs.forgetAll(ctx); err != nil {
		return err
	}
	return e.config.Count(ctx)
}
