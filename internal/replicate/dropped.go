package replicate

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"instep/internal/replicate/contract"

	"instep/internal/schema"
)

// DefaultRetention is how long a mirror keeps a table that the source has dropped.
const DefaultRetention = 7 * 24 * time.Hour

// droppedTable is a table that is set aside. To a sink it is a stale table that has been renamed.
type droppedTable struct {
	id    schema.TableID
	shown *Generation
	// final, until the next commit, has the changes that came between the last one and the drop.
	final *Generation
	// unsaved says that its record and its name are yet to be stored.
	unsaved bool
}

// droppedTables are those that a mirror has set aside, by their names there.
type droppedTables map[string]*droppedTable

// adopt takes up stored tables, less the columns that have been excluded since.
func (ds droppedTables) adopt(stored []*Generation, exclude []string) {
	for _, g := range stored {
		name := g.Table.Name
		asBefore := g.Renamed(g.Dropped.Name)
		less := withoutExcluded(asBefore, marks{}.update(exclude, asBefore.Table))
		ds[name.Table] = &droppedTable{id: droppedID(name), shown: less.Renamed(name), unsaved: true}
	}
}

func droppedID(name schema.Name) schema.TableID { return schema.TableID(droppedPrefix + name.Table) }

// add sets a table aside, and returns its name there. Either generation may be nil.
func (ds droppedTables) add(ctx context.Context, sink Sink, name schema.Name, shown, live *Generation) (schema.Name, error) {
	dropped := &schema.Dropped{Name: name, At: time.Now().UTC()}
	aside := dropped.NewName()
	d := &droppedTable{id: droppedID(aside), shown: shown.Renamed(aside), final: live.Renamed(aside), unsaved: true}
	for _, g := range []*Generation{d.shown, d.final} {
		if g != nil {
			g.Dropped = dropped
		}
	}
	ds[aside.Table] = d
	if live == nil || !contract.IsTransactional(sink) {
		return aside, nil
	}
	d.id = live.Table.ID
	err := sink.Evolve(ctx, live, d.final, nil)
	if is[Fault](err) || errors.Is(err, ErrReload) {
		d.final = nil
		return aside, nil
	}
	return aside, err
}

// holds reports whether a generation has been set aside already.
func (ds droppedTables) holds(g *Generation) bool {
	return slices.ContainsFunc(ds.generations(), func(o *Generation) bool { return o.ID == g.ID })
}

func (ds droppedTables) generations() (all []*Generation) {
	for _, d := range ds {
		if d.shown != nil {
			all = append(all, d.shown)
		}
	}
	return all
}

func (ds droppedTables) standings() (all []Standing) {
	for _, d := range ds {
		all = append(all, Standing{ID: d.id, Shown: d.shown, Live: d.final, Current: d.final != nil})
	}
	return all
}

// save adds to the records of a commit that has been prepared, and returns what is to be shown after it.
// A table whose final changes the sink could not take keeps its state of the commit before.
func (ds droppedTables) save(records Records, faults map[schema.TableID]error) (show []*Generation) {
	for name, d := range ds {
		if !d.unsaved {
			continue
		}
		if d.final != nil && faults[d.id] == nil {
			d.shown = d.final
		}
		if d.shown == nil {
			ds.forget(name, records)
			continue
		}
		ds[name] = &droppedTable{id: droppedID(d.shown.Table.Name), shown: d.shown}
		records[droppedPrefix+name] = encode(d.shown)
		show = append(show, d.shown)
	}
	return show
}

func (ds droppedTables) forget(name string, records Records) {
	delete(ds, name)
	records[droppedPrefix+name] = ""
}

// expire forgets the tables whose retention has passed, and returns their last generations.
func (ds droppedTables) expire(retention time.Duration, records Records) (expired []*Generation) {
	for _, name := range slices.Sorted(maps.Keys(ds)) {
		d := ds[name]
		if !d.unsaved && time.Since(d.shown.Dropped.At) > retention {
			expired = append(expired, d.shown)
			ds.forget(name, records)
		}
	}
	return expired
}
