package replicate

import (
	"context"
	"errors"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/preview"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
)

// unfollowedCheckEvery is how often the source is asked whether it still has the unfollowed tables.
const unfollowedCheckEvery = 10 * time.Second

var errUnlisted = errors.New(
	"the pipeline no longer lists it, though the source still has it, so its copy stays as it was; " + preview.UnlistedAdvice)

// unfollowed looks after the tables that keep their rows although the stream has no table for them. Such
// a table has a state.UnfollowedID, and the next table of its name takes its place. There are two causes.
//
// After a rewind the copy may hold the only record of what the source has lost. So a resync lets the
// copy follow the source again, but a table keeps its rows until a resync names it.
//
// And a table that the pipeline no longer lists stays for as long as the source has it, or until a
// run is allowed to drop it.
type unfollowed struct {
	source    contract.Source
	isLog     bool
	allowDrop bool
	tables    *running.Tables
	unsaved   *running.Unsaved
	writer    *writer
	masker    *masker
	dropper   *dropper
	reporter  progress.Reporter

	checkAt time.Time
}

// isUnlisted reports whether readers see a table that the source still has and the pipeline no longer lists.
func (u *unfollowed) isUnlisted(ctx context.Context, t *running.Table) (bool, error) {
	if t.State.Shown == nil || u.source.Lists(t.Name()) {
		return false, nil
	}
	return u.source.Has(ctx, t.Name())
}

// keepUnlisted puts an unfollowed table in the place of one that the stream has ceased to follow.
func (u *unfollowed) keepUnlisted(ctx context.Context, t *running.Table) error {
	if err := u.writer.flush(ctx); err != nil {
		return err
	}
	u.masker.keepExclusions(t)
	u.dropper.remove(t)
	was := &t.State
	kept := &running.Table{State: state.Table{
		Source: was.Source, Excluded: was.Excluded, Text: was.Text, Shown: was.Shown, Rewound: was.Rewound, Mapping: was.Mapping,
		Phase: state.Waiting, Why: "the pipeline had ceased to list it", Since: time.Now(),
	}}
	kept.State.Unfollow()
	u.masker.apply(kept)
	u.tables.Add(kept)
	u.unsaved.AddUrgent(kept)
	u.checkSoon()
	return nil
}

// handOver has a new table keep the rows of the unfollowed table of its name, if there is one.
func (u *unfollowed) handOver(to *running.Table) {
	from := u.tables.Get(state.UnfollowedID(to.Name()))
	if from == nil {
		return
	}
	to.State.Shown = from.State.Shown
	to.State.Since = from.State.Since
	to.State.Rewound = from.State.Rewound
	to.State.Mapping = from.State.Mapping
	to.State.Excluded.MarkByName(to.State.Source.Table, from.State.Excluded.ByName(from.State.Source.Table))
	u.dropper.remove(from)
}

func (u *unfollowed) checkSoon() { u.checkAt = time.Time{} }

// check decides now and then on those that no table has succeeded. The stream must have defined all its tables.
func (u *unfollowed) check(ctx context.Context, now time.Time) error {
	if now.Before(u.checkAt) {
		return nil
	}
	u.checkAt = now.Add(unfollowedCheckEvery)
	for t := range u.tables.Stale() {
		if t.State.IsUnfollowed() && !t.State.Rewound {
			if err := u.checkTable(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (u *unfollowed) checkTable(ctx context.Context, t *running.Table) error {
	exists, err := u.source.Has(ctx, t.Name())
	if err != nil {
		return err
	}
	if exists && t.State.Shown != nil && !u.allowDrop {
		u.tables.Suspend(t, errUnlisted)
		return nil
	}
	if u.isLog {
		t.State.Live = t.State.Shown
		if err := u.writer.addMark(ctx, t, change.Drop); err != nil {
			return err
		}
		if err := u.writer.flush(ctx); err != nil {
			return err
		}
	}
	u.dropper.remove(t)
	if !exists || u.isLog {
		return u.dropper.keepLastRows(ctx, t)
	}
	u.reporter.Say(t.Name(), state.Streaming, "is no longer copied")
	return nil
}
