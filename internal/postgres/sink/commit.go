package sink

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/replicate"
	"instep/internal/schema"
	"instep/internal/wait"
)

const (
	// lockPatience is how long a commit is tried again for a table that others have locked.
	lockPatience = 10 * time.Second
	// lockPause lets the readers that have queued behind an attempt go ahead.
	lockPause = 300 * time.Millisecond
)

var errAgain = errors.New("the transaction must be begun again")

// commit is one attempt at the writer's transaction. Nothing in memory changes until it has committed.
type commit struct {
	*Sink
	*plan
	ctx context.Context
	// patient says that a wait for a lock is worth another attempt.
	patient bool
	// parked are the generations whose tables are under a spare name, since others want theirs.
	parked map[*generation]bool
	// outcomes gives what a generation's row has become, or nil if it is gone.
	outcomes map[*generation]*generation
	stages   map[*generation][]*stage
}

// Prepare implements replicate.Sink.
func (s *Sink) Prepare(ctx context.Context, _ change.Position, tables []replicate.Standing) (map[schema.TableID]error, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	p := s.plan(tables)
	for deadline := time.Now().Add(lockPatience); ; {
		if err := s.begin(ctx); err != nil {
			return nil, err
		}
		c := &commit{
			Sink: s, plan: p, ctx: ctx, patient: time.Now().Before(deadline),
			parked: map[*generation]bool{}, outcomes: map[*generation]*generation{}, stages: map[*generation][]*stage{},
		}
		err := c.work()
		if err == nil {
			s.prepared = c
			return p.faults, nil
		}
		if errors.Is(err, errAgain) {
			err = c.run("ROLLBACK")
			if err == nil {
				err = wait.Sleep(ctx, lockPause)
			}
		}
		if err != nil {
			s.resign()
			return nil, fmt.Errorf("cannot write to %s: %w", s.Address, err)
		}
	}
}

func (c *commit) run(statements ...string) error { return run(c.ctx, c.writer, statements...) }

// try undoes the work if it fails, and leaves the transaction usable.
func (c *commit) try(work func() error) error {
	if err := c.run("SAVEPOINT instep"); err != nil {
		return err
	}
	err := work()
	if err == nil {
		return c.run("RELEASE instep")
	}
	if lost := c.run("ROLLBACK TO instep", "RELEASE instep"); lost != nil {
		return errors.New(err.Error()) // whatever its code, it is no longer one table's
	}
	return err
}

func (c *commit) work() error {
	for _, g := range c.unwanted {
		fault, err := c.alone(func() error { return c.discard(g) }, g)
		g.undropped = fault
		if err != nil {
			return err
		}
	}
	for _, t := range c.tasks {
		if err := c.inherit(t); err != nil {
			return err
		}
	}
	depended, err := c.keepDepended()
	if err != nil {
		return err
	}
	for _, t := range c.tasks {
		if t.setsAside() {
			if err := c.step(t, func() error { return c.untie(t) }); err != nil {
				return err
			}
		}
		if own := t.own(); own != nil && own.stored.At != t.to.At && slices.ContainsFunc(c.tasks, func(o *task) bool { return o.to.At == own.stored.At }) {
			if err := c.step(t, func() error { return c.park(own) }); err != nil {
				return err
			}
		}
	}
	for _, t := range c.tasks {
		if err := c.step(t, func() error { return c.publish(t) }); err != nil {
			return err
		}
	}
	for g, why := range depended {
		g.stuck = why
	}
	var clearing []string
	for _, g := range c.all {
		version := g.stored
		if outcome, changed := c.outcomes[g]; changed && outcome == nil {
			version = nil
		} else if changed {
			version = outcome.stored
		}
		var sql []string
		sql, c.stages[g] = g.clearStages(version)
		clearing = append(clearing, sql...)
	}
	return c.run(clearing...)
}

// own is the generation whose table has been the task's under its earlier name.
func (t *task) own() *generation {
	if t.rows.stored.Hidden {
		return t.over
	}
	return t.rows
}

func (c *commit) failed(t *task) bool {
	return c.faults[t.table] != nil || !t.current && t.rows.stuck != nil
}

// step does part of a task, unless that has failed. A table that fails must not stay parked.
func (c *commit) step(t *task, work func() error) error {
	if c.failed(t) {
		return nil
	}
	fault, err := c.alone(work, t.rows, t.over)
	if fault == nil {
		return err
	}
	if t.current {
		c.faults[t.table] = fault
	} else {
		t.rows.stuck = fault
	}
	if c.parked[t.own()] {
		return errAgain
	}
	return nil
}

// alone does work on some generations, so that a fault in it leaves the others be.
func (c *commit) alone(work func() error, on ...*generation) (fault, err error) {
	err = c.try(work)
	if err == nil {
		return nil, nil
	}
	for _, g := range on {
		delete(c.outcomes, g)
	}
	if blocked(err) {
		if c.patient {
			return nil, errAgain
		}
		var oids []uint32
		for _, g := range on {
			if g != nil {
				oids = append(oids, g.oid)
			}
		}
		whom, err := blockers(c.ctx, c.writer, oids)
		return replicate.Strain{Err: fmt.Errorf("the copy of %s is locked by %s; end that transaction", on[0].stored.Table.Name, whom)}, err
	}
	err = blame(err)
	if ofOneTable(err) {
		return err, nil
	}
	return nil, err
}

// committed brings memory in line with the transaction. What was pending is applied by now, or void.
func (c *commit) committed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.freshSize = 0
	for _, g := range c.all {
		switch outcome, changed := c.outcomes[g]; {
		case changed && outcome == nil:
			delete(c.generations, g.id)
		case changed:
			outcome.stages, c.generations[g.id] = c.stages[g], outcome
		default:
			g.next, g.stages, g.fresh, g.unchecked = g.stored, c.stages[g], nil, false
			clear(g.fills)
		}
	}
}
