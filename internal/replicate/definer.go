package replicate

import (
	"context"
	"errors"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/cascade"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/replicate/typing"
	"instep/internal/schema"
)

// definer follows the tables' definitions. It changes a copy in place where that keeps every value, and
// otherwise sends the table to be backfilled.
type definer struct {
	typing      typing.Rules
	isLog       bool
	tables      *running.Tables
	unsaved     *running.Unsaved
	generations *running.Generations
	cascades    *cascade.Tracker
	writer      *writer
	vacated     *vacatedNames
	masker      *masker
	unfollowed  *unfollowed
	reporter    progress.Reporter
}

// adopt takes up a stored table at the start of a run, under the pipeline's present settings.
func (d *definer) adopt(ctx context.Context, stored *state.Table, start contract.Start, writeAhead *state.WriteAhead) error {
	t := &running.Table{State: *stored}
	t.State.Failure = ""
	t.State.Source.Table = typing.WithNumbers(t.State.Source.Table, d.masker.catalog[t.ID()])
	t.State.Mapping = t.State.MappingUnder(d.typing, nil)
	d.tables.Add(t)
	d.cascades.Resume(t)
	if t.State.Phase == state.Loading && t.IsKeyless() {
		d.tables.Invalidate(t, t.State.Why) // its snapshot is gone
	}
	if start.Gap != "" {
		d.tables.Invalidate(t, start.Gap)
	} else if start.Failover && writeAhead.MayBeAhead(stored) {
		d.tables.Invalidate(t, "it has rows that were read from the last server, which may have had more than this one")
	}
	if d.mayHaveEmptiedArrays(t) {
		d.tables.Invalidate(t, "its NULL arrays may no longer read as empty")
	}
	if t.State.Live != nil {
		if err := d.evolve(ctx, t, t.State.Live.Table, nil); err != nil {
			return err
		}
	}
	return d.redefine(ctx, t)
}

// mayHaveEmptiedArrays reports whether the live generation took NULL arrays for empty ones, which is now refused.
func (d *definer) mayHaveEmptiedArrays(t *running.Table) bool {
	live := t.State.Live
	return live != nil && !live.RefusesNullArrays && d.generations.RefusesNullArrays(t) &&
		slices.ContainsFunc(live.Table.Columns, typing.MayBeNullArray)
}

// redefine works out again what is copied of a table whose source has not changed.
func (d *definer) redefine(ctx context.Context, t *running.Table) error {
	return d.define(ctx, t.State.Source, schema.Evidence{})
}

// define takes a new table, or the next version of one.
func (d *definer) define(ctx context.Context, next change.Definition, evidence schema.Evidence) error {
	if err := d.writer.propagateCascades(ctx); err != nil { // under the names and the links that have held so far
		return err
	}
	t := d.tables.Get(next.Table.ID)
	if t == nil {
		t = d.add(next)
	}
	d.masker.passToDetached(t, next.Parts)
	if t.Name() != next.Table.Name {
		if err := d.vacated.vacate(ctx, t); err != nil {
			return err
		}
	}
	d.masker.holdBack(t, next.Table, evidence.Doubt != "")

	before := t.State.Copied
	problemBefore := t.Problem
	t.State.Source = next
	d.cascades.DefinitionChanged()
	d.masker.apply(t)
	d.unsaved.Add(t)
	evidence = typing.ConvertFills(evidence, next.Table, t.State.Copied, t.State.Text)
	meaning := schema.Meaning{Effect: schema.Reload, Why: t.State.Why}
	if before != nil {
		meaning = schema.Mean(before, t.State.Copied, evidence)
	}
	if meaning.Effect == schema.Same && t.Problem == problemBefore {
		t.State.Copied = before
		return nil
	}
	return d.changeCopy(ctx, t, before, meaning, evidence.Fill)
}

// add begins to follow a table that is new to the copy.
func (d *definer) add(first change.Definition) *running.Table {
	t := &running.Table{State: state.Table{
		Source: first, Excluded: d.masker.takeInherited(first.Table), Mapping: typing.CurrentMapping,
		Phase: state.Waiting, Why: "first load", Since: time.Now(),
	}}
	if previous := d.vacated.lastHolder(t.Name()); previous != nil { // its readers' queries depend on the types
		t.State.Mapping = previous.Mapping
	}
	d.unfollowed.handOver(t)
	d.tables.Add(t)
	return t
}

// changeCopy brings the sink in line with a table whose Copied has just changed from before.
func (d *definer) changeCopy(
	ctx context.Context, t *running.Table, before *schema.Table, meaning schema.Meaning, fill map[schema.ColumnID]schema.Value,
) error {
	if err := d.writer.flush(ctx); err != nil {
		return err
	}
	d.unsaved.AddUrgent(t)
	switch {
	case t.Problem != "":
		d.tables.Fail(t, errors.New(t.Problem))
		t.State.Live = nil
		return nil
	case t.State.Failure != "":
		t.ClearFailure()
		d.tables.Invalidate(t, "it has changed since it failed")
	case meaning.Effect == schema.Reload:
		d.tables.Invalidate(t, meaning.Why)
	case !t.IsStreaming():
		d.tables.Invalidate(t, "it changed during its load")
	case t.State.Ahead && !sameNames(before, t.State.Copied):
		d.tables.Invalidate(t, "it changed just after rows were read again for a foreign key")
	default:
		d.reporter.Say(t.Name(), state.Streaming, "followed a schema change in place")
	}
	if t.State.Live != nil {
		if err := d.evolve(ctx, t, t.State.Copied, fill); err != nil {
			return err
		}
	}
	// A log takes every change, also while the table waits for its backfill.
	if d.isLog && t.State.Live == nil && t.State.Failure == "" && !t.State.IsUnfollowed() {
		return d.create(ctx, t)
	}
	return nil
}

// sameNames reports whether a table and all its columns have kept their names. Otherwise a reading
// that was ahead of the stream may have found others under them.
func sameNames(before, after *schema.Table) bool {
	return before.Name == after.Name && !slices.ContainsFunc(before.Columns, func(c schema.Column) bool {
		at := after.Index(c.ID)
		return at < 0 || after.Columns[at].Name != c.Name
	})
}

func (d *definer) create(ctx context.Context, t *running.Table) error {
	err := d.generations.Create(ctx, t)
	return d.tables.HandleError(t, err)
}

func (d *definer) evolve(ctx context.Context, t *running.Table, to *schema.Table, fill map[schema.ColumnID]schema.Value) error {
	err := d.generations.Evolve(ctx, t, to, fill)
	return d.tables.HandleError(t, err)
}

// truncate gives a mirror's table an empty generation. A log only gets the mark.
func (d *definer) truncate(ctx context.Context, t *running.Table) error {
	if err := d.writer.addMark(ctx, t, change.Truncate); err != nil {
		return err
	}
	if !t.IsStreaming() {
		t.RetryAt = time.Time{}
		d.tables.Invalidate(t, "it was truncated during its load")
		return nil
	}
	if err := d.writer.flush(ctx); err != nil || d.isLog || !t.IsStreaming() {
		return err
	}
	return d.create(ctx, t)
}

// resync sends a table to be backfilled in the current types. It lets go of the rows that it has kept since a rewind.
func (d *definer) resync(ctx context.Context, t *running.Table) error {
	d.unsaved.AddUrgent(t)
	followed := !t.State.IsUnfollowed()
	rewound := t.State.Rewound
	t.State.Rewound = false
	if rewound && followed {
		if err := d.redefine(ctx, t); err != nil {
			return err
		}
	}
	if t.Problem == "" {
		t.ClearFailure()
		d.tables.Invalidate(t, "resync was asked for")
	}
	remapped := t.State.Mapping != typing.CurrentMapping
	t.State.Mapping = typing.CurrentMapping
	if remapped && followed {
		return d.redefine(ctx, t)
	}
	return nil
}

// endTransaction lets a table that has taken another's name show that one's rows until it is backfilled.
func (d *definer) endTransaction() {
	if len(d.vacated.holders) == 0 {
		return
	}
	for t := range d.unsaved.Tables {
		if previous := d.vacated.lastHolder(t.Name()); previous != nil && t.State.Shown == nil && !t.IsStreaming() {
			t.State.Shown = d.masker.forReaders(t, previous.Shown)
		}
	}
	clear(d.vacated.holders)
}
