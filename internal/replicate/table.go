package replicate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"instep/internal/replicate/contract"

	"instep/internal/change"
	"instep/internal/schema"
)

// table is a table that is being followed.
type table struct {
	tableState
	pending
	attempt

	// problem says why the table cannot be copied as it is defined. Only a new definition ends that.
	problem string
	retryAt time.Time
	backOff time.Duration
	// committed is called once the table's record is stored.
	committed func()
	rereads   []*reread
}

// attempt is the progress of a load, or of the wait before it.
type attempt struct {
	cancel context.CancelFunc // nil unless a task is under way
	task   context.Context
	// until is the order that the stream must reach before the next step, or 0.
	until uint64
	// For a table without a key: the transactions since the wait began, then the load's snapshot.
	recent   []uint64
	snapshot Snapshot
	// launched takes the closing of the snapshot over from whoever would close it on cancellation.
	launched chan struct{}
}

func (t *table) key() string { return tablePrefix + string(t.Source.Table.ID) }

func (t *table) abandon() {
	if t.cancel != nil {
		t.cancel()
	}
	t.attempt, t.committed = attempt{}, nil
}

func (f *follower) say(t *table, phase Phase, format string, args ...any) {
	f.copy.tell(f.options, Event{Phase: phase, Table: t.name().String(), Message: fmt.Sprintf(format, args...)})
}

// touch has the table's record stored at the next boundary.
func (f *follower) touch(t *table) { f.touched[t], f.urgent = true, true }

// adopt takes up a stored table.
func (f *follower) adopt(stored *tableState, start Start) error {
	t := &table{tableState: *stored}
	t.Failure = ""
	t.Source.Table = withNumbers(t.Source.Table, f.ahead[t.Source.Table.ID])
	t.Mapping = f.copy.Typing.mappingOf(&t.tableState, nil)
	f.tables[t.Source.Table.ID] = t
	f.resumeSuspicions(t)
	if t.Phase != Streaming {
		f.stale[t] = true
	}
	if t.Phase == Loading && len(t.Copied.Key) == 0 {
		f.invalidate(t, t.Why) // its snapshot is gone
	}
	if start.Gap != "" {
		f.invalidate(t, start.Gap)
	} else if start.Failover && f.frontier.readAhead(stored) {
		f.invalidate(t, "it has rows that were read from the last server, which may have had more than this one")
	}
	if t.Live != nil && !t.Live.RefusesNullArrays && f.refusesNullArrays(t) && slices.ContainsFunc(t.Live.Table.Columns, mayBeNullArray) {
		f.invalidate(t, "its NULL arrays may no longer read as empty")
	}
	if t.Live != nil {
		if err := f.evolve(t, t.Live.Table, nil); err != nil {
			return err
		}
	}
	return f.Define(t.Source, schema.Evidence{})
}

// Define implements change.Handler.
func (f *follower) Define(d change.Definition, evidence schema.Evidence) error {
	if err := f.trace(); err != nil { // under the names and the links that have held so far
		return err
	}
	t := f.tables[d.Table.ID]
	if t == nil {
		t = &table{tableState: tableState{Source: d, Excluded: f.heritage(d.Table), Mapping: currentMapping, Phase: Waiting, Why: "first load", Since: time.Now()}}
		if old, ok := f.replaced[t.name()]; ok { // its readers' queries depend on the types
			t.Mapping = old.Mapping
		}
		f.succeedOrphan(t)
		f.tables[d.Table.ID], f.stale[t] = t, true
	}
	f.bequeathToParts(t, d.Parts)
	if t.name() != d.Table.Name {
		if err := f.giveUpName(t); err != nil {
			return err
		}
	}
	f.holdBack(t, d.Table, evidence.Doubt != "")
	before, problemBefore := t.Copied, t.problem
	t.Source, f.children = d, nil
	f.mask(t)
	f.touched[t] = true
	evidence = usable(evidence, d.Table, t.Copied, t.Text)
	meaning := schema.Meaning{Effect: schema.Reload, Why: t.Why}
	if before != nil {
		meaning = schema.Mean(before, t.Copied, evidence)
	}
	if meaning.Effect == schema.Same && t.problem == problemBefore {
		t.Copied = before
		return nil
	}
	if err := f.flush(); err != nil {
		return err
	}
	f.touch(t)
	switch {
	case t.problem != "":
		f.fail(t, errors.New(t.problem))
		t.Live = nil
		return nil
	case t.Failure != "":
		t.Failure, t.retryAt = "", time.Time{}
		f.invalidate(t, "it has changed since it failed")
	case meaning.Effect == schema.Reload:
		f.invalidate(t, meaning.Why)
	case t.Phase != Streaming:
		f.invalidate(t, "it changed during its load")
	case t.Ahead && !sameNames(before, t.Copied):
		f.invalidate(t, "it changed just after rows were read again for a foreign key")
	default:
		f.say(t, Streaming, "followed a schema change in place")
	}
	if t.Live != nil {
		if err := f.evolve(t, t.Copied, evidence.Fill); err != nil {
			return err
		}
	}
	if t.Live == nil && contract.IsLog(f.sink) && t.Failure == "" && !t.orphaned() {
		return f.blame(t, f.create(t))
	}
	return nil
}

// create gives the table an empty generation.
func (f *follower) create(t *table) error {
	f.generations++
	g := &Generation{ID: fmt.Sprintf("%d_%d", f.epoch, f.generations), Born: t.name(), Table: t.Copied, Excluded: t.Excluded.ids(), RefusesNullArrays: f.refusesNullArrays(t)}
	if err := f.sink.Create(f.ctx, g); err != nil {
		return err
	}
	t.Live = g
	f.touch(t)
	return nil
}

func (f *follower) refusesNullArrays(t *table) bool {
	return f.copy.Typing.under(t.Mapping).RefusesNullArrays
}

func (f *follower) evolve(t *table, to *schema.Table, fill map[schema.ColumnID]schema.Value) error {
	next := *t.Live
	next.Table, next.Excluded = to, t.Excluded.ids()
	next.RefusesNullArrays = f.refusesNullArrays(t)
	err := f.sink.Evolve(f.ctx, t.Live, &next, fill)
	t.Live = &next
	if err != nil {
		t.Live = nil
	}
	return f.blame(t, err)
}

// giveUpName ends the table's time under its present name.
func (f *follower) giveUpName(t *table) error {
	f.replaced[t.name()] = t.tableState
	if err := f.mark(t, change.Drop); err != nil {
		return err
	}
	return f.flush()
}

// passOnNames lets a table that has taken another's name show that one's rows until it is loaded.
func (f *follower) passOnNames() {
	for t := range f.touched {
		if old, ok := f.replaced[t.name()]; ok && t.Shown == nil && t.Phase != Streaming {
			t.Shown = f.restyled(t, old.Shown)
		}
	}
	clear(f.replaced)
}

// Truncate implements change.Handler.
func (f *follower) Truncate(id schema.TableID) error {
	t := f.tables[id]
	if t == nil {
		return nil
	}
	if err := f.mark(t, change.Truncate); err != nil {
		return err
	}
	if t.Phase != Streaming {
		t.retryAt = time.Time{}
		f.invalidate(t, "it was truncated during its load")
		return nil
	}
	if err := f.flush(); err != nil || contract.IsLog(f.sink) || t.Phase != Streaming {
		return err
	}
	return f.blame(t, f.create(t))
}

// Doubt implements change.Handler.
func (f *follower) Doubt(id schema.TableID, why string) {
	if t := f.tables[id]; t != nil {
		f.invalidate(t, why)
	}
}

// Surveyed implements change.Handler.
func (f *follower) Surveyed() {
	f.surveyed = true
	clear(f.ahead)
}
