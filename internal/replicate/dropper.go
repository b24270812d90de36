package replicate

import (
	"context"
	"slices"
	"time"

	"instep/internal/replicate/cascade"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// dropper removes tables from the copy, and keeps the last rows of those that the source has dropped.
// A mirror keeps them under another name for the retention, and a log keeps them where they are.
type dropper struct {
	sink      contract.Sink
	retention time.Duration
	tables    *running.Tables
	unsaved   *running.Unsaved
	cascades  *cascade.Tracker
	vacated   *vacatedNames
	masker    *masker
	reporter  progress.Reporter

	dropping    []*running.Table // in the open transaction
	successions []succession     // until the next commit
	kept        droppedTables
}

// succession is a dropped table whose name another has taken in the same transaction. A transactional
// sink gets the dropped one's last changes at the next commit, still under that name. The successor then
// shows them until it is backfilled, and they are kept like any dropped table's.
type succession struct {
	dropped, successor *running.Table
}

// drop ceases to follow a table. Its rows are dealt with once it is known whether another takes the name.
func (d *dropper) drop(ctx context.Context, t *running.Table) error {
	d.dropping = append(d.dropping, t)
	return d.supersede(ctx, t)
}

// supersede ceases to follow a table, and keeps none of its rows.
func (d *dropper) supersede(ctx context.Context, t *running.Table) error {
	if err := d.vacated.vacate(ctx, t); err != nil {
		return err
	}
	d.masker.keepExclusions(t)
	d.remove(t)
	return nil
}

func (d *dropper) remove(t *running.Table) {
	d.tables.Remove(t)
	d.cascades.Forget(t)
}

func (d *dropper) endTransaction(ctx context.Context) error {
	for _, t := range d.dropping {
		if err := d.keepLastRows(ctx, t); err != nil {
			return err
		}
	}
	d.dropping = nil
	return nil
}

// What a user is told of a dropped table whose rows do not move.
const (
	historyStays = "was dropped; its history stays under its name"
	nothingStays = "is gone, or no longer wanted"
)

// keepLastRows is for a table that has been removed. It comes between two transactions.
func (d *dropper) keepLastRows(ctx context.Context, t *running.Table) error {
	live := t.State.Live
	if !t.IsStreaming() || d.tables.Get(t.ID()) != nil {
		live = nil
	}
	successor := d.successorOf(t)
	switch {
	case successor != nil && live != nil && contract.IsTransactional(d.sink):
		d.successions = append(d.successions, succession{dropped: t, successor: successor})
		return nil
	case contract.IsLog(d.sink):
		return d.keepInLog(ctx, t)
	case successor == nil:
		return d.keepRenamed(ctx, t, live)
	case contract.KeepsVersions(d.sink):
		d.reporter.Say(t.Name(), state.Streaming, historyStays)
		return nil
	}
	return d.keepRenamed(ctx, t, nil)
}

// successorOf returns the table that has just taken over another's shown generation along with its name, or nil.
func (d *dropper) successorOf(dropped *running.Table) *running.Table {
	shown := dropped.State.Shown
	if shown == nil {
		return nil
	}
	for t := range d.unsaved.Tables {
		if t.State.Shown != nil && t.State.Shown.ID == shown.ID {
			return t
		}
	}
	return nil
}

// keepInLog moves nothing. Its record lets a later exclusion reach the table's history.
func (d *dropper) keepInLog(ctx context.Context, t *running.Table) error {
	if t.State.Shown == nil {
		d.reporter.Say(t.Name(), state.Streaming, nothingStays)
		return nil
	}
	d.reporter.Say(t.Name(), state.Streaming, historyStays)
	_, err := d.kept.add(ctx, d.sink, t.Name(), t.State.Shown, nil)
	return err
}

// keepRenamed gives a mirror's table another name. Live, if set, has its changes since the last commit.
func (d *dropper) keepRenamed(ctx context.Context, t *running.Table, live *contract.Generation) error {
	shown := t.State.Shown
	if live == nil && (shown == nil || d.kept.holds(shown)) {
		d.reporter.Say(t.Name(), state.Streaming, nothingStays)
		return nil
	}
	keptAs, err := d.kept.add(ctx, d.sink, t.Name(), shown, live)
	if err != nil {
		return err
	}
	until := time.Now().Add(d.retention).UTC().Format(time.RFC3339)
	d.reporter.Say(t.Name(), state.Streaming, "was dropped; it is kept as %s until %s", keptAs.Table, until)
	return nil
}

// withDropped adds the kept tables to those of a commit, and puts each dropped table of a succession in its successor's place.
func (d *dropper) withDropped(tables []contract.TableAtCommit) []contract.TableAtCommit {
	for _, s := range d.successions {
		i := slices.IndexFunc(tables, func(t contract.TableAtCommit) bool { return t.ID == s.successor.ID() })
		if i >= 0 && tables[i].Live == nil {
			tables[i] = contract.TableAtCommit{ID: s.dropped.ID(), Shown: s.dropped.State.Shown, Live: s.dropped.State.Live, Current: true}
		}
	}
	return append(tables, d.kept.atCommit()...)
}

// endSuccessions comes once a commit has been prepared.
func (d *dropper) endSuccessions(ctx context.Context, faults map[schema.TableID]error) error {
	for _, s := range d.successions {
		dropped := &s.dropped.State
		if faults[dropped.ID()] == nil && s.successor.State.Live == nil {
			dropped.Shown = dropped.Live
			s.successor.State.Shown = d.masker.forReaders(s.successor, dropped.Live)
		}
		dropped.Live = nil
		if err := d.keepLastRows(ctx, s.dropped); err != nil {
			return err
		}
	}
	d.successions = nil
	return nil
}

// expire has the next commit, and the sweep after it, remove what a mirror has kept for long enough.
func (d *dropper) expire() {
	if contract.IsLog(d.sink) {
		return
	}
	for _, g := range d.kept.expire(d.retention, d.unsaved.Records) {
		d.unsaved.Urgent = true
		d.reporter.Say(g.Dropped.Name, state.Streaming, "its retention has passed, and %s is removed", g.Table.Name.Table)
	}
}
