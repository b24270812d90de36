package replicate

import (
	"errors"
	"fmt"
	"time"

	"instep/internal/replicate/contract"

	"instep/internal/schema"
)

// Drop implements change.Handler. Only a table that the source no longer has under its name is
// dropped. One that the pipeline has merely ceased to list may be the victim of a typo.
func (f *follower) Drop(id schema.TableID) (err error) {
	t := f.tables[id]
	if t == nil {
		return nil
	}
	unlisted := false
	if t.Shown != nil && !f.source.Lists(t.name()) {
		unlisted, err = f.source.Has(f.ctx, t.name())
		if err != nil {
			return err
		}
	}
	if unlisted {
		return f.keepUnlisted(t)
	}
	f.dropping = append(f.dropping, t)
	return f.Supersede(id)
}

// Supersede implements change.Handler.
func (f *follower) Supersede(id schema.TableID) error {
	t := f.tables[id]
	if t == nil {
		return nil
	}
	if err := f.giveUpName(t); err != nil {
		return err
	}
	f.stopFollowing(t)
	return nil
}

func (f *follower) stopFollowing(t *table) {
	f.bequeath(t.Source.Table.ID, legacy{ByID: t.Excluded, Table: t.Source.Table})
	f.bequeathToParts(t, nil)
	f.remove(t)
}

func (f *follower) remove(t *table) {
	t.abandon()
	delete(f.tables, t.Source.Table.ID)
	delete(f.stale, t)
	delete(f.touched, t)
	delete(f.suspected, t)
	delete(f.reading, t)
	f.children = nil
	f.records[t.key()], f.urgent = "", true
}

// setAside keeps the last rows of a table that has been removed. It comes between two transactions,
// when it is known whether another table has taken the name.
func (f *follower) setAside(t *table) error {
	shown, live := t.Shown, t.Live
	heir := f.heirOf(shown)
	succeeded := heir != nil
	if t.Phase != Streaming || f.tables[t.Source.Table.ID] != nil {
		live = nil
	}
	if succeeded && live != nil && contract.IsTransactional(f.sink) {
		f.successions = append(f.successions, succession{dropped: t, heir: heir})
		return nil
	}
	if succeeded {
		live = nil
	}
	switch {
	case contract.IsLog(f.sink) && t.Shown != nil:
		// Nothing moves. The record lets a later exclusion reach the history.
		f.say(t, Streaming, "was dropped; its history stays under its name")
		_, err := f.dropped.add(f.ctx, f.sink, t.name(), t.Shown, nil)
		return err
	case contract.KeepsVersions(f.sink) && succeeded:
		f.say(t, Streaming, "was dropped; its history stays under its name")
		return nil
	case contract.IsLog(f.sink), live == nil && (shown == nil || f.dropped.holds(shown)):
		f.say(t, Streaming, "is gone, or no longer wanted")
		return nil
	}
	aside, err := f.dropped.add(f.ctx, f.sink, t.name(), shown, live)
	if err != nil {
		return err
	}
	until := time.Now().Add(f.copy.retention())
	f.say(t, Streaming, "was dropped; it is kept as %s until %s", aside.Table, until.UTC().Format(time.RFC3339))
	return nil
}

// heirOf returns the table that has just taken over a generation along with its name, or nil.
func (f *follower) heirOf(shown *Generation) *table {
	for t := range f.touched {
		if shown != nil && t.Shown != nil && t.Shown.ID == shown.ID {
			return t
		}
	}
	return nil
}

// expireDropped has the next commit, and the sweep after it, remove what has been kept for long enough.
func (f *follower) expireDropped() {
	if contract.IsLog(f.sink) {
		return
	}
	for _, g := range f.dropped.expire(f.copy.retention(), f.records) {
		f.urgent = true
		message := fmt.Sprintf("its retention has passed, and %s is removed", g.Table.Name.Table)
		f.copy.tell(f.options, Event{Phase: Streaming, Table: g.Dropped.Name.String(), Message: message})
	}
}

// showDropped lets readers see tables that are set aside. The sweep tries again, and reports a fault.
func (f *follower) showDropped(generations []*Generation) error {
	views, ok := f.sink.(contract.ViewSwitcher)
	if !ok || contract.IsLog(f.sink) {
		return nil
	}
	for _, g := range generations {
		if err := views.Show(f.ctx, g); err != nil && !is[Fault](err) && !errors.Is(err, ErrReload) {
			return err
		}
	}
	return nil
}
