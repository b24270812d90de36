package lake

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"instep/internal/lake/metadata"
	"instep/internal/schema"
)

// Dropped reports whether the table's source has dropped it, and what it was called then.
func (t *Table) Dropped() (d schema.Dropped, ok bool) {
	err := json.Unmarshal([]byte(t.meta.Properties[metadata.DroppedProperty]), &d)
	return d, err == nil
}

// NameHistory is the tables that have had one name, from the earliest. All but the last have been dropped.
type NameHistory []*Table

// NameHistory returns the tables that were dropped under a name, and the one that has it now. It returns
// ErrNoTable if there is neither.
func (l *Lake) NameHistory(ctx context.Context, name schema.Name) (NameHistory, error) {
	locations, err := l.Catalog.Tables(ctx)
	if err != nil {
		return nil, err
	}
	var all NameHistory
	for keptAs, location := range locations {
		if keptAs.Schema != schema.DroppedSchema {
			continue
		}
		t := l.load(ctx, keptAs, location)
		if d, ok := t.Dropped(); ok && t.Err == nil && d.Name.String() == name.String() {
			all = append(all, t)
		}
	}
	slices.SortFunc(all, func(a, b *Table) int { return a.droppedAt().Compare(b.droppedAt()) })
	if locations[name] == "" && len(all) > 0 {
		return all, nil
	}
	present, err := l.Table(ctx, name)
	return append(all, present), err
}

func (t *Table) droppedAt() time.Time {
	d, _ := t.Dropped()
	return d.At
}

// Last is the one that had the name last.
func (h NameHistory) Last() *Table { return h[len(h)-1] }

// With returns the one that has a snapshot, or else the last.
func (h NameHistory) With(snapshot int64) *Table {
	for _, t := range h {
		if _, err := t.Snapshot(snapshot); err == nil {
			return t
		}
	}
	return h.Last()
}

// At returns the one that had the name at a time. Between two that is the earlier.
func (h NameHistory) At(at time.Time) *Table {
	for i, t := range h[:len(h)-1] {
		nextBegan := h[i+1].Snapshots()[0].Time()
		if at.Before(t.droppedAt()) || at.Before(nextBegan) {
			return t
		}
	}
	return h.Last()
}
