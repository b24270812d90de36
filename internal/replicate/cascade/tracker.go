package cascade

import (
	"context"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// Config is what following cascades needs of the run.
type Config struct {
	Source     contract.Source
	Sink       contract.Sink
	Tables     *running.Tables
	Unsaved    *running.Unsaved
	Cursor     *running.Cursor
	Tasks      *running.Tasks
	WriteAhead *state.WriteAhead
	Stats      *progress.Stats
	// RepairEvery is how long suspects are gathered before a repair is due.
	RepairEvery time.Duration
}

// Tracker knows what cascades may have done to a copy's tables. It belongs to the stream's goroutine.
type Tracker struct {
	config    Config
	suspected map[*running.Table]*pendingRepair
	links     links
	rereads   rereads
	corrector corrector

	repairAt  time.Time
	restUntil time.Time // before which a routine commit must not cause another comparison of a whole table
}

// pendingRepair is what cascades may have done to one table's copy.
type pendingRepair struct {
	// removes and alters are the worst of it: rows deleted, and columns changed.
	removes bool
	alters  []schema.ColumnID
	// old are the values that the children had, and moved those under which they may have new keys.
	old, moved valueSets
	// allRows says that the values do not tell the rows.
	allRows bool
	// fresh says that there is something which has not been propagated to the table's own children.
	fresh bool
	// replayed says that an earlier run may have corrected the rows, so that the copy no longer tells their children.
	replayed bool
}

// NewTracker returns one with no suspects.
func NewTracker(config Config) *Tracker {
	return &Tracker{
		config:    config,
		suspected: map[*running.Table]*pendingRepair{},
		links:     links{tables: config.Tables},
		rereads:   rereads{source: config.Source, tasks: config.Tasks, unsaved: config.Unsaved, byTable: map[*running.Table][]*reread{}},
		corrector: corrector{source: config.Source, sink: config.Sink, cursor: config.Cursor, writeAhead: config.WriteAhead, stats: config.Stats},
	}
}

// Resume takes up what an earlier run had left undone in a table, of which only the fact is stored.
func (tr *Tracker) Resume(t *running.Table) {
	if t.State.Ahead {
		tr.rereads.byTable[t] = []*reread{{}}
	}
	if t.State.Suspect {
		s := tr.pendingRepairOf(t)
		for _, link := range t.State.Source.Links {
			s.alters = append(s.alters, link.Columns...)
		}
		s.allRows = true
	}
}

// DefinitionChanged must follow any change to a table's name or links.
func (tr *Tracker) DefinitionChanged() { tr.links.byParent = nil }

// Forget is for a table that is no longer followed.
func (tr *Tracker) Forget(t *running.Table) {
	delete(tr.suspected, t)
	delete(tr.rereads.byTable, t)
	tr.DefinitionChanged()
}

// HasSuspects reports whether there is anything to propagate or to repair.
func (tr *Tracker) HasSuspects() bool { return len(tr.suspected) > 0 }

// IsDue reports whether it is time for a repair.
func (tr *Tracker) IsDue(now time.Time) bool { return tr.HasSuspects() && now.After(tr.repairAt) }

// SuspectsStreaming reports whether a table that readers take for current is suspect.
func (tr *Tracker) SuspectsStreaming() bool {
	for t := range tr.suspected {
		if t.IsStreaming() {
			return true
		}
	}
	return false
}

// DelaysCommit reports whether a routine commit should wait, because it would compare a whole table so
// soon after the last time that the stream would get less than half of the time.
func (tr *Tracker) DelaysCommit(now time.Time) bool {
	if !now.Before(tr.restUntil) {
		return false
	}
	for t, s := range tr.suspected {
		if t.IsStreaming() && s.allRows {
			return true
		}
	}
	return false
}

// Note takes a cascade into a table, as the stream reports it.
func (tr *Tracker) Note(t *running.Table, cascade change.Cascade) {
	c := child{t, cascade.Link}
	tr.suspectAction(c, cascade.Deleted)
	tr.pendingRepairOf(t).fresh = true
	tr.suspectValues(c, cascade.Old)
	if !cascade.Deleted && c.link.OnUpdate == change.Follow && (cascade.New != nil || cascade.Old == nil) {
		tr.expectValues(c, cascade.New)
	}
}

// pendingRepairOf makes a table suspect, if it is not yet.
func (tr *Tracker) pendingRepairOf(t *running.Table) *pendingRepair {
	if s := tr.suspected[t]; s != nil {
		return s
	}
	if !tr.HasSuspects() {
		tr.repairAt = time.Now().Add(tr.config.RepairEvery)
	}
	if t.IsStreaming() && !t.State.Suspect {
		t.State.Since = time.Now()
	}
	t.State.Suspect = true
	tr.config.Unsaved.Add(t)
	s := &pendingRepair{old: valueSets{}, moved: valueSets{}, replayed: !tr.config.Cursor.AllDefined}
	tr.suspected[t] = s
	return s
}

// suspectAction notes what a link does when a parent is deleted, or else updated.
func (tr *Tracker) suspectAction(c child, deleted bool) {
	s := tr.pendingRepairOf(c.table)
	if deleted && c.link.OnDelete == change.Follow {
		s.fresh = s.fresh || !s.removes
		s.removes = true
		return
	}
	for _, id := range c.link.Columns {
		if !slices.Contains(s.alters, id) {
			s.fresh = true
			s.alters = append(s.alters, id)
		}
	}
}

// suspectValues takes the values that children had, or nil if they are not known.
func (tr *Tracker) suspectValues(c child, values []schema.Value) {
	s := tr.pendingRepairOf(c.table)
	if s.allRows {
		return
	}
	if values != nil && c.isSearchable() {
		added, fits := s.old.add(c.table.State.Live.Table, c.link.Columns, values)
		if fits {
			s.fresh = s.fresh || added
			return
		}
	}
	s.allRows = true
	s.fresh = true
	s.old = nil
}

// expectValues takes the values that children have been given, or nil if they are not known.
func (tr *Tracker) expectValues(c child, values []schema.Value) {
	if tr.links.rekeyed(c.table, c.link.Columns) == nil {
		return
	}
	if values != nil && c.isCopied() {
		_, fits := tr.pendingRepairOf(c.table).moved.add(c.table.State.Live.Table, c.link.Columns, values)
		if fits {
			return
		}
	}
	tr.reloadRekeyed(c.table, c.link.Columns)
}

// reloadRekeyed is for a change to some columns whose new values are lost. Only a backfill then finds the rows with new keys.
func (tr *Tracker) reloadRekeyed(t *running.Table, columns []schema.ColumnID) {
	for _, rekeyed := range tr.links.rekeyed(t, columns) {
		tr.config.Tables.Invalidate(rekeyed, "a foreign key may have changed its rows' keys, and the new ones cannot be told")
	}
}

// GiveUpMoved takes the place of Repair before a commit for which the source cannot be read. It
// invalidates the tables that may have rows under new keys, since those keys are not stored.
func (tr *Tracker) GiveUpMoved() {
	for t, s := range tr.suspected {
		for _, set := range s.moved {
			tr.reloadRekeyed(t, set.columns())
		}
	}
}

// ExpireRereads forgets the corrections that the stream has passed. It comes between two transactions.
// The context must last as long as the run.
func (tr *Tracker) ExpireRereads(ctx context.Context) {
	tr.rereads.expire(ctx, tr.config.Cursor.Order, func(t *running.Table) bool {
		s := tr.suspected[t]
		return s != nil && s.fresh
	})
}
