package sink

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"instep/internal/replicate/contract"
)

const (
	// lockRetryFor is how long a commit is tried again for a table that others have locked.
	lockRetryFor = 10 * time.Second
	// lockPause is the time between two attempts.
	lockPause = 300 * time.Millisecond
)

var errAgain = errors.New("the transaction must be begun again")

// commit is one attempt at carrying a plan out. Nothing in memory changes until it has committed.
type commit struct {
	tx    transaction
	state stateStore
	names naming
	plan  *plan
	// retriesLocks says that a wait for a lock is worth another attempt.
	retriesLocks bool
	// parked are the generations whose tables are under a spare name, since others want theirs.
	parked map[*generation]bool
	// outcomes gives what a generation's row has become, or nil if it is gone.
	outcomes map[*generation]*generation
	// stages are the emptied ones that each generation keeps.
	stages map[*generation][]*stage
}

func newCommit(tx transaction, state stateStore, p *plan, retriesLocks bool) *commit {
	return &commit{
		tx: tx, state: state, names: state.names, plan: p, retriesLocks: retriesLocks,
		parked:   map[*generation]bool{},
		outcomes: map[*generation]*generation{},
		stages:   map[*generation][]*stage{},
	}
}

// work does all but commit. It records the fault of a single table in the plan, and goes on with the others.
func (c *commit) work() error {
	for _, g := range c.plan.unwanted {
		fault, err := c.isolate(func() error { return c.discard(g) }, g)
		g.undropped = fault
		if err != nil {
			return err
		}
	}
	for _, t := range c.plan.tasks {
		if err := c.keepAdditionsWithName(t); err != nil {
			return err
		}
	}
	kept, err := c.keepIfDependedOn()
	if err != nil {
		return err
	}
	for _, t := range c.plan.tasks {
		if err := c.vacateName(t); err != nil {
			return err
		}
	}
	for _, t := range c.plan.tasks {
		if err := c.step(t, func() error { return c.publish(t) }); err != nil {
			return err
		}
	}
	for g, why := range kept {
		g.stuck = why
	}
	return c.clearStages()
}

// vacateName readies a table that is to leave its name, and parks it if another wants that name.
func (c *commit) vacateName(t *task) error {
	if t.movesDropped() {
		if err := c.step(t, func() error { return c.prepareDropped(t) }); err != nil {
			return err
		}
	}
	own := t.own()
	if own == nil || own.stored.At == t.to.At {
		return nil
	}
	if !slices.ContainsFunc(c.plan.tasks, func(other *task) bool { return other.to.At == own.stored.At }) {
		return nil
	}
	return c.step(t, func() error { return c.park(own) })
}

func (c *commit) clearStages() error {
	var statements []string
	for _, g := range c.plan.all {
		outcome, changed := c.outcomes[g]
		var version *layout // nil if the generation is gone
		if !changed {
			version = g.stored
		} else if outcome != nil {
			version = outcome.stored
		}
		sql, kept := g.clearStages(version)
		statements = append(statements, sql...)
		c.stages[g] = kept
	}
	return c.tx.run(statements...)
}

func (c *commit) failed(t *task) bool {
	return c.plan.faults[t.table] != nil || !t.current && t.rows.stuck != nil
}

// step does part of a task, unless that has failed. A table that fails must not stay parked.
func (c *commit) step(t *task, work func() error) error {
	if c.failed(t) {
		return nil
	}
	fault, err := c.isolate(work, t.rows, t.over)
	if fault == nil {
		return err
	}
	if t.current {
		c.plan.faults[t.table] = fault
	} else {
		t.rows.stuck = fault
	}
	if c.parked[t.own()] {
		return errAgain
	}
	return nil
}

// isolate does work on some generations, so that a fault in it leaves the others be.
func (c *commit) isolate(work func() error, on ...*generation) (fault, err error) {
	err = c.tx.try(work)
	if err == nil {
		return nil, nil
	}
	for _, g := range on {
		delete(c.outcomes, g)
	}
	if blocked(err) {
		if c.retriesLocks {
			return nil, errAgain
		}
		var oids []uint32
		for _, g := range on {
			if g != nil {
				oids = append(oids, g.oid)
			}
		}
		whom, err := blockers(c.tx.ctx, c.tx.conn, oids)
		locked := fmt.Errorf("the copy of %s is locked by %s; end that transaction", on[0].stored.Table.Name, whom)
		return contract.ResourceError{Err: locked}, err
	}
	err = classify(err)
	if ofOneTable(err) {
		return err, nil
	}
	return nil, err
}

// committed brings memory in line with the transaction. What was pending is applied by now, or void.
func (c *commit) committed(known *generations) {
	for _, g := range c.plan.all {
		outcome, changed := c.outcomes[g]
		if !changed {
			g.next = g.stored
			g.stages = c.stages[g]
			g.direct = nil
			g.unchecked = false
			clear(g.fills)
		} else if outcome != nil {
			outcome.stages = c.stages[g]
		}
	}
	known.replace(c.outcomes)
}
