package fanout

import (
	"context"
	"errors"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers"
	"instep/internal/postgres/subscribers/topology"
)

// Subscriber is a subscriber's database, on which a turn runs as a script.
type Subscriber interface {
	migrate.Database
	// LoadTurn is Load for a turn. The stream is nil unless the turn takes effect in the stream.
	LoadTurn(ctx context.Context, sources []migrate.Source, stream *InStream) (migrate.Script, error)
	// Release frees the claim that a run has made. It is called instead of Close, since the connections are the topology's.
	Release()
}

// InStream marks a subscriber's transaction that the source's signal will commit. Its run prepares it,
// and only records the commit. A shadow needs no process meanwhile: its trigger keeps it current.
type InStream struct {
	Recording session.Recording
	// Brief says that it was planned with no slow statement, and is run as written whatever its tables' size by now.
	Brief bool
	// Committed says that the signal has come, so that the run has only to clean up and count it.
	Committed bool
}

// runs starts and removes the subscribers' runs.
type runs struct {
	job      *migrate.Job
	state    *State
	topology *topology.Topology
	open     func(context.Context, *topology.Node) (Subscriber, error)
}

// task is a script for one subscriber.
type task struct {
	server     string
	when       turn
	statements []string
	stream     *InStream // or nil
}

func taskOf(sub subscribers.SubscriberPlan, when turn) task {
	return task{server: sub.Server, when: when, statements: statementsOf(sub, when)}
}

func streamTaskOf(sub subscribers.SubscriberPlan, stream *InStream) task {
	t := taskOf(sub, inStream)
	t.stream = stream
	return t
}

// run takes a task to its end, or as far as the stream takes over. It returns at once if the task's run has finished.
func (r *runs) run(ctx context.Context, t task) error {
	options := r.state.strategy(t.server, t.when).options(r.job.Options, r.state.AllowBlocking)
	return r.with(ctx, t, func(db Subscriber, script migrate.Script) error {
		err := r.job.Delegate(ctx, t.server, db, script, options)
		if errors.Is(err, session.ErrRecorded) {
			return nil
		}
		return err
	})
}

// undo removes what a task's run has begun and not finished.
func (r *runs) undo(ctx context.Context, t task) error {
	return r.with(ctx, t, func(db Subscriber, script migrate.Script) error {
		return r.job.UndoDelegated(ctx, t.server, db, script, false)
	})
}

// forget is undo, and also takes the run out of the subscriber's journal.
func (r *runs) forget(ctx context.Context, t task) error {
	return r.with(ctx, t, func(db Subscriber, script migrate.Script) error {
		return r.job.UndoDelegated(ctx, t.server, db, script, true)
	})
}

// forgetAll forgets the runs of all planned turns.
func (r *runs) forgetAll(ctx context.Context) error {
	for _, sub := range r.state.Subscribers {
		for _, when := range []turn{beforeSource, inStream, afterSource} {
			t := taskOf(sub, when)
			if len(t.statements) == 0 {
				continue
			}
			if err := r.forget(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

// with loads a task on its subscriber, and releases any claim that do makes.
func (r *runs) with(ctx context.Context, t task, do func(Subscriber, migrate.Script) error) error {
	db, err := r.open(ctx, r.topology.Node(t.server))
	if err != nil {
		return err
	}
	defer db.Release()
	script, err := db.LoadTurn(ctx, r.state.source(t.server, t.when, t.statements), t.stream)
	if err != nil {
		return fmt.Errorf("on %w", err) // it begins with the server's name
	}
	if err := do(db, script); err != nil {
		return fmt.Errorf("on %w", err)
	}
	return nil
}
