package replicate

import (
	"context"
	"maps"
	"slices"
	"time"

	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// droppedTable is a table that the source has dropped and the copy keeps. To a sink it is a stale table that has been renamed.
type droppedTable struct {
	id    schema.TableID
	shown *contract.Generation
	// final, until the next commit, has the changes that came between the last one and the drop.
	final *contract.Generation
	// unsaved says that its record and its name are yet to be stored.
	unsaved bool
}

// droppedTables are all such tables, by the names under which they are kept.
type droppedTables map[string]*droppedTable

// newDroppedTables takes up stored tables, less the columns that have been excluded since.
func newDroppedTables(stored []*contract.Generation, exclude []string) droppedTables {
	ds := droppedTables{}
	for _, g := range stored {
		name := g.Table.Name
		asBefore := g.Renamed(g.Dropped.Name)
		less := mask.WithoutExcluded(asBefore, mask.Marks{}.Update(exclude, asBefore.Table))
		ds[name.Table] = &droppedTable{id: droppedID(name), shown: less.Renamed(name), unsaved: true}
	}
	return ds
}

func droppedID(name schema.Name) schema.TableID { return schema.TableID(state.DroppedKey(name.Table)) }

// add keeps a table, and returns its new name. Either generation may be nil.
func (ds droppedTables) add(
	ctx context.Context, sink contract.Sink, name schema.Name, shown, live *contract.Generation,
) (schema.Name, error) {
	dropped := &schema.Dropped{Name: name, At: time.Now().UTC()}
	keptAs := dropped.NewName()
	d := &droppedTable{id: droppedID(keptAs), shown: shown.Renamed(keptAs), final: live.Renamed(keptAs), unsaved: true}
	for _, g := range []*contract.Generation{d.shown, d.final} {
		if g != nil {
			g.Dropped = dropped
		}
	}
	ds[keptAs.Table] = d
	if live == nil || !contract.IsTransactional(sink) {
		return keptAs, nil
	}
	d.id = live.Table.ID
	err := sink.Evolve(ctx, live, d.final, nil)
	if contract.ConcernsOneTable(err) {
		d.final = nil
		return keptAs, nil
	}
	return keptAs, err
}

// holds reports whether a generation is kept already.
func (ds droppedTables) holds(g *contract.Generation) bool {
	return slices.ContainsFunc(ds.generations(), func(o *contract.Generation) bool { return o.ID == g.ID })
}

func (ds droppedTables) generations() (all []*contract.Generation) {
	for _, d := range ds {
		if d.shown != nil {
			all = append(all, d.shown)
		}
	}
	return all
}

func (ds droppedTables) atCommit() (all []contract.TableAtCommit) {
	for _, d := range ds {
		all = append(all, contract.TableAtCommit{ID: d.id, Shown: d.shown, Live: d.final, Current: d.final != nil})
	}
	return all
}

// save adds to the records of a commit that has been prepared, and returns what is to be shown after it.
// A table whose final changes the sink could not take keeps its state of the commit before.
func (ds droppedTables) save(records contract.Records, faults map[schema.TableID]error) (show []*contract.Generation) {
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
		records[state.DroppedKey(name)] = state.Encode(d.shown)
		show = append(show, d.shown)
	}
	return show
}

func (ds droppedTables) forget(name string, records contract.Records) {
	delete(ds, name)
	records[state.DroppedKey(name)] = ""
}

// expire forgets the tables whose retention has passed, and returns their last generations.
func (ds droppedTables) expire(retention time.Duration, records contract.Records) (expired []*contract.Generation) {
	for _, name := range slices.Sorted(maps.Keys(ds)) {
		d := ds[name]
		if !d.unsaved && time.Since(d.shown.Dropped.At) > retention {
			expired = append(expired, d.shown)
			ds.forget(name, records)
		}
	}
	return expired
}
