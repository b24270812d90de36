package replicate

import (
	"errors"
	"strings"
	"time"

	"instep/internal/replicate/contract"

	"instep/internal/change"
	"instep/internal/schema"
)

// An orphan is a table that keeps its rows although the stream has no table for it. It has an id that
// no table of the source can have, and the next one of its name takes its place. There are two causes.
//
// After a rewind the copy may hold the only record of what the source has lost. So a resync lets the
// copy follow the source again, but a table keeps its rows until a resync names it.
//
// And a table that the pipeline no longer lists stays for as long as the source has it, or until a
// run is allowed to drop it.
const orphanPrefix = "rewound "

// orphanCheckEvery is how often the source is asked whether it still has the orphans' tables.
const orphanCheckEvery = 10 * time.Second

const unlistedAdvice = "list it again in tables and in any publications, or remove it for good with: instep run PIPELINE --allow-drop"

var errUnlisted = errors.New("the pipeline no longer lists it, though the source still has it, so its copy stays as it was; " + unlistedAdvice)

func orphanID(name schema.Name) schema.TableID { return schema.TableID(orphanPrefix + name.String()) }

func (t *tableState) orphaned() bool {
	return strings.HasPrefix(string(t.Source.Table.ID), orphanPrefix)
}

func (t *tableState) makeOrphan() {
	table := *t.Source.Table
	table.ID = orphanID(table.Name)
	t.Source = change.Definition{Table: &table}
	t.Live = nil
}

func (f *follower) acceptRewind(stored *state, requests Records) {
	f.checkpoint.Era++
	var asked Patterns
	for _, pattern := range requests {
		asked = append(asked, pattern)
	}
	for _, t := range stored.tables {
		if !asked.Match(t.name()) && !t.orphaned() {
			f.records[tablePrefix+string(t.Source.Table.ID)] = ""
			t.makeOrphan()
			t.Rewound = true
		}
	}
}

// keepUnlisted puts an orphan in the place of a table that the stream has ceased to follow.
func (f *follower) keepUnlisted(t *table) error {
	if err := f.flush(); err != nil {
		return err
	}
	f.stopFollowing(t)
	orphan := &table{tableState: tableState{
		Source: t.Source, Excluded: t.Excluded, Text: t.Text, Shown: t.Shown, Rewound: t.Rewound, Mapping: t.Mapping,
		Phase: Waiting, Why: "the pipeline had ceased to list it", Since: time.Now(),
	}}
	orphan.makeOrphan()
	f.mask(orphan)
	f.tables[orphan.Source.Table.ID] = orphan
	f.stale[orphan] = true
	f.touch(orphan)
	f.orphanCheckAt = time.Time{}
	return nil
}

// succeedOrphan has a new table keep the rows of the orphan of its name.
func (f *follower) succeedOrphan(t *table) {
	if orphan := f.tables[orphanID(t.name())]; orphan != nil {
		t.Shown = orphan.Shown
		t.Since = orphan.Since
		t.Rewound = orphan.Rewound
		t.Mapping = orphan.Mapping
		t.Excluded.inherit(t.Source.Table, orphan.Excluded.byName(orphan.Source.Table))
		f.remove(orphan)
	}
}

// release lets go of the rows that a table has kept since a rewind.
func (f *follower) release(t *table) error {
	t.Rewound = false
	if t.orphaned() {
		return nil
	}
	return f.Define(t.Source, schema.Evidence{})
}

// checkOrphans decides on those that no table has succeeded, once the stream has defined all that it will.
func (f *follower) checkOrphans(now time.Time) error {
	if !f.surveyed || now.Before(f.orphanCheckAt) {
		return nil
	}
	f.orphanCheckAt = now.Add(orphanCheckEvery)
	for t := range f.stale {
		if t.orphaned() && !t.Rewound {
			if err := f.checkOrphan(t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *follower) checkOrphan(t *table) error {
	exists, err := f.source.Has(f.ctx, t.name())
	if err != nil {
		return err
	}
	if exists && t.Shown != nil && !f.options.AllowDrop {
		f.suspend(t, errUnlisted)
		return nil
	}
	if contract.IsLog(f.sink) {
		t.Live = t.Shown
		if err := f.mark(t, change.Drop); err != nil {
			return err
		}
		if err := f.flush(); err != nil {
			return err
		}
	}
	f.remove(t)
	if !exists || contract.IsLog(f.sink) {
		return f.setAside(t)
	}
	f.say(t, Streaming, "is no longer copied")
	return nil
}
