package recorder

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"instep/internal/migrate"
	"instep/internal/migrate/framework"
	"instep/internal/migrate/framework/resend"
	"instep/internal/postgres/alter"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/proxy/query"
	"instep/internal/postgres/proxy/steps"
)

// poolSize is for the watchers of a few sessions, and the steps.
const poolSize = 4

// Database is what the sessions of one database share.
type Database struct {
	Builtins query.Builtins

	setup  framework.Setup
	config alter.Config
	pool   *pgxpool.Pool
	store  *steps.Store
	steps  *resend.Record
	// hasSubscribers says that all DDL needs an apply.
	hasSubscribers bool
	// hasLeftovers says that the catalog may show the work of an unfinished run.
	hasLeftovers atomic.Bool

	mu sync.Mutex
	// pids are the server's processes of the client's sessions.
	pids []uint32
}

// Open connects, and finishes the runs whose transactions an earlier exec has committed.
func Open(ctx context.Context, config alter.Config, setup framework.Setup) (*Database, error) {
	pool, err := config.Address.Pool(ctx, poolSize, config.Trace)
	if err != nil {
		return nil, err
	}
	d := &Database{setup: setup, config: config, pool: pool, store: steps.New(pool, setup.Options.RetryFor, setup.Tell)}
	if err := d.read(ctx); err != nil {
		pool.Close()
		return nil, err
	}
	return d, nil
}

func (d *Database) read(ctx context.Context) error {
	server, err := alter.Open(ctx, d.config)
	if err != nil {
		return err
	}
	defer server.Close()
	d.hasSubscribers, err = server.HasSubscribers(ctx, d.setup.Options)
	if err != nil {
		return err
	}
	if err := d.discard(ctx, server, func(o alter.Orphan) bool { return o.Committed }); err != nil {
		return err
	}
	unfinished, err := server.Journal().Unfinished(ctx)
	if err != nil {
		return err
	}
	d.hasLeftovers.Store(slices.ContainsFunc(unfinished, (*migrate.Run).Working))
	d.Builtins, err = query.ReadBuiltins(ctx, d.pool)
	if err != nil {
		return err
	}
	d.steps, err = resend.Open(ctx, d.store, d.setup.Tell)
	return err
}

// Close is called once every session is closed. Succeeded says that the framework's command has.
func (d *Database) Close(ctx context.Context, succeeded bool) error {
	defer d.pool.Close()
	defer d.store.Close(ctx)
	return d.steps.Close(ctx, succeeded)
}

// discard takes some of the runs that an earlier exec has left out of the journal.
func (d *Database) discard(ctx context.Context, server *alter.Server, chosen func(alter.Orphan) bool) error {
	orphans, err := server.Orphans(ctx)
	if err != nil {
		return err
	}
	for _, orphan := range orphans {
		if !chosen(orphan) {
			continue
		}
		if orphan.Committed {
			d.setup.Tell("finishing the work of an interrupted run, whose migration has been committed")
		} else {
			d.setup.Tell("removing the work of an interrupted run, since its migration is now another")
		}
		claimant, err := alter.Open(ctx, d.config)
		if err != nil {
			return err
		}
		err = migrate.Discard(ctx, claimant, orphan.Run, d.setup.Options, d.setup.Observer)
		claimant.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// load opens a server whose script is a recording. The caller closes it.
func (d *Database) load(ctx context.Context, recording *parse.Recording) (*alter.Server, error) {
	config := d.config
	config.Recording = recording
	return alter.Open(ctx, config)
}

// options are those for a recording. A transaction is never cut into several.
func (d *Database) options(recording *parse.Recording) migrate.Options {
	opts := d.setup.Options
	opts.Again = true
	opts.Split = false
	opts.Batch = opts.Batch && recording.Begin == ""
	return opts
}

// makeWay removes the work of earlier runs that is in a recording's way, and reports whether one of them is its own.
func (d *Database) makeWay(ctx context.Context, recording *parse.Recording) (begun bool, err error) {
	if !d.hasLeftovers.Load() {
		return false, nil
	}
	server, err := d.load(ctx, recording)
	if err != nil {
		return false, err
	}
	defer server.Close()
	script, err := server.Load(ctx, nil)
	if err != nil {
		return false, err
	}
	err = d.discard(ctx, server, func(o alter.Orphan) bool {
		begun = begun || o.RunsScript(script)
		return o.Superseded(script)
	})
	return begun, err
}

// apply carries a recording out, and returns the rows that it has changed in chunks.
func (d *Database) apply(ctx context.Context, recording *parse.Recording) (changed int64, err error) {
	if _, err := d.makeWay(ctx, recording); err != nil {
		return 0, err
	}
	open := func(ctx context.Context) (migrate.Database, error) {
		server, err := d.load(ctx, recording)
		if err != nil {
			return nil, err
		}
		return server, nil
	}
	observer := &counter{Observer: d.setup.Observer}
	_, err = migrate.Apply(ctx, open, nil, d.options(recording), observer)
	if err != nil {
		d.hasLeftovers.Store(true)
	}
	if err != nil && ctx.Err() != nil {
		d.setup.Tell(err.Error()) // which says how to go on, and may not reach the client
	}
	return observer.changed.Load(), err
}

// isBrief reports whether a recording can run as it is written, with no work that keeps a large table locked.
func (d *Database) isBrief(ctx context.Context, recording *parse.Recording) (bool, error) {
	server, err := d.load(ctx, recording)
	if err != nil {
		return false, err
	}
	defer server.Close()
	plan, err := migrate.Preview(ctx, server, nil, d.options(recording))
	if err != nil && server.Severity(err) == migrate.Fatal && !errors.Is(err, migrate.ErrBlocked) {
		return false, nil // it is refused
	}
	if err != nil {
		return false, err
	}
	isSlow := func(step migrate.Step) bool {
		return step.Method == migrate.Rebuild || step.Method == migrate.Concurrent
	}
	return !slices.ContainsFunc(plan.Steps, isSlow), nil
}

func (d *Database) addSession(pid uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pids = append(d.pids, pid)
}

func (d *Database) removeSession(pid uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pids = slices.DeleteFunc(d.pids, func(other uint32) bool { return other == pid })
}

func (d *Database) sessions() []uint32 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.pids)
}

// counter is an observer that adds up the rows which have been changed in chunks.
type counter struct {
	migrate.Observer // embedded, to pass the rest of the interface on
	changed          atomic.Int64
}

func (c *counter) Observe(e migrate.Event) {
	c.changed.Add(e.Changed)
	c.Observer.Observe(e)
}
