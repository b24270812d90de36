// Package shadow is one half of the fourth stage of an apply, prepare. For each plan.Rebuild of a transaction it fills
// a new table from the live one, keeps it current, and swaps the two within that transaction's commit.
//
// The design follows from three invariants.
//
//   - A row of the shadow that has been copied differs from the table's only while its key is in the log.
//     A trigger writes that log in the application's own transactions, so it outlives any crash, and a
//     restart needs no second comparison.
//   - All logged keys are replayed in one snapshot, which leaves the shadow equal to the table as of that
//     snapshot. So a row that breaks a constraint is a true fault, and the keys never leave the server.
//   - Every snapshot that can see the swap sees the whole shadow. A session takes its snapshot before it
//     queues for a lock, and would miss rows that were replayed under that lock. So the trigger first
//     begins to write the shadow itself (dual write), and the swap waits for all older snapshots.
//
// A rebuild is Create, then FillAndSwap, then Finish. Until the swap, Drop takes it back. Each step stores
// the State in the transaction that it describes, so any of them can be taken up again.
package shadow

import (
	"context"
	"slices"
	"strings"

	"instep/internal/migrate/rebuild"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/commit"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/wait"
)

// Config is the rebuilds of one transaction.
type Config struct {
	// Session has the Settings, which are the script's SETs before the first slow statement. That is at Place.
	Session  *session.Session
	Settings []string
	Place    int
	Node     *topology.Node

	Transaction *commit.Transaction
	// Locks and Instead are as in commit.Adoptions.
	Locks   []session.TableLock
	Instead map[int][]string
	// Recording is nil, unless this is a subscriber whose swap the stream will commit. The swap is then only recorded.
	Recording *session.Recording
	// BeforeSwap is called once the shadow is complete, before the application's writes are slowed. It may wait.
	BeforeSwap func(context.Context) error

	State *State
	// Save stores the State in the journal, in the transaction if q is one.
	Save func(ctx context.Context, q postgres.Querier) error
}

// setFlag sets a flag of the State, and stores that in a transaction. Repeating the transaction sets it again.
func (c *Config) setFlag(ctx context.Context, tx postgres.Querier, flag *bool) error {
	if err := postgres.ExecAll(ctx, tx, session.ResetRoleSQL); err != nil {
		return err
	}
	*flag = true
	return c.Save(ctx, tx)
}

// FillAndSwap takes a shadow from wherever it is through its swap. With a Recording it fails
// with session.ErrRecorded once the swap is ready, and the trigger keeps the shadow current from then on.
func FillAndSwap(ctx context.Context, c *Config) error {
	job := c.Session.Job
	job.WorkOn(strings.Join(collect(c.State, func(t *Table) []string { return []string{t.Tree.Root().String()} }), ", "))
	dual := newDualWrite(c.Session.Server, c.State)
	defer dual.end()
	swap := &swapper{config: c, dual: dual, log: keyLog{c.State}, exchanges: newExchanges(c), views: &viewFiller{config: c}}
	if c.Recording != nil && c.State.Dual {
		return job.Retry(ctx, func() error { return swap.attempt(ctx) }, wait.Sleep)
	}
	if err := c.Node.CreateSubscriberStubs(ctx, c.State.schemas()); err != nil {
		return err
	}
	for _, t := range c.State.tables() {
		if err := hideRows(ctx, c.Session, t); err != nil {
			return err
		}
	}
	if err := startCapture(ctx, c); err != nil {
		return err
	}
	if err := resumeLogging(ctx, c); err != nil {
		return err
	}
	fill := &filler{
		config:   c,
		settings: slices.Concat(c.Settings, []string{"SET row_security = off", c.State.extendPathSQL(false)}),
		log:      keyLog{c.State},
		dual:     dual,
		swapper:  swap,
	}
	if err := fill.trimToCheckpoint(ctx); err != nil {
		return err
	}
	return rebuild.Run(ctx, job, fill, c.State.Checkpoint)
}
