package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/sink"
)

// RestoreOptions say what is restored, and where.
type RestoreOptions struct {
	Options
	Tables  []string // patterns
	Into    string   // another name for the database
	Replace bool
	// KeepFailing puts a table in place although one of its mutations fails.
	KeepFailing bool
}

// Restored describes a finished restore.
type Restored struct {
	Name      string   `json:"name"`
	Databases []string `json:"databases"`
	Tables    int      `json:"tables"`
	Parts     int      `json:"parts"`
	Bytes     int64    `json:"bytes"`
	Mutations int      `json:"mutations"`
}

type restorer struct {
	*host
	RestoreOptions
	store    *Store
	manifest *manifest
	// All are by the names in the backup.
	targets map[string]*target
	items   map[clickhouse.Name]*item
	known   map[clickhouse.Name]*object

	downloads *semaphore.Weighted
	progress  *meter
	room      *room
	stagings  atomic.Int64
}

// Restore makes a backup's databases and tables on a server. It first stages every table that it can
// and checks the files of the others, and only then puts the objects in place, one by one.
func (s *Store) Restore(ctx context.Context, server Server, name string, opts RestoreOptions) (Restored, error) {
	h, err := connect(ctx, server)
	if err != nil {
		return Restored{}, err
	}
	defer h.Close()
	a, m, err := s.find(ctx, name)
	if err != nil {
		return Restored{}, err
	}
	r := &restorer{
		host: h, RestoreOptions: opts, store: s, manifest: m, downloads: semaphore.NewWeighted(int64(opts.Threads)),
		targets: map[string]*target{}, items: map[clickhouse.Name]*item{}, known: map[clickhouse.Name]*object{},
	}
	for _, o := range m.Objects {
		r.known[o.name()] = o
	}
	databases, objects, err := r.choose()
	if err != nil {
		return Restored{}, err
	}
	restored := Restored{Name: name, Databases: []string{}, Tables: len(objects)}
	restored.Parts, restored.Bytes = measure(objects)
	var targets []*target
	for _, d := range databases {
		t, err := openTarget(ctx, h, d, cmp.Or(opts.Into, d.Name), a.id)
		if err != nil {
			return Restored{}, err
		}
		defer t.unlock()
		r.targets[d.Name] = t
		targets = append(targets, t)
		restored.Databases = append(restored.Databases, t.name)
	}
	items := make([]*item, len(objects))
	for i, o := range objects {
		t := r.targets[o.Database]
		items[i] = &item{object: o, target: t, to: clickhouse.Name{Database: t.name, Table: o.Name}}
		r.items[o.name()], restored.Mutations = items[i], restored.Mutations+len(o.storage().Mutations)
	}
	items, err = r.admit(ctx, r.order(items))
	if err != nil {
		return Restored{}, err
	}
	r.warnOf(items)
	return restored, r.end(ctx, targets, r.run(ctx, targets, items))
}

func (r *restorer) run(ctx context.Context, targets []*target, items []*item) (err error) {
	for _, t := range targets {
		if err := t.begin(ctx); err != nil {
			return err
		}
	}
	r.room, err = r.measureRoom(ctx)
	if err != nil {
		return err
	}
	var all, late []*object
	var early []*item
	for _, it := range items {
		all = append(all, it.object)
		if it.storage().hasParts() && len(it.tableNeeds) == 0 {
			early = append(early, it)
		} else {
			late = append(late, it.object)
		}
	}
	_, bytes := measure(all)
	r.progress = &meter{total: bytes, tell: r.Progress}
	quiet := Options{Threads: r.Threads, Progress: func(int64, int64) {}}
	if faults, err := r.store.faults(ctx, late, map[piece]error{}, quiet); err != nil {
		return err
	} else if len(faults) > 0 {
		return errors.New(strings.Join(faults, "\n  "))
	}
	if err := each(ctx, r.Threads, early, r.stage); err != nil {
		return err
	}
	for _, t := range targets {
		if err := t.ensure(ctx, r.Warn); err != nil {
			return err
		}
	}
	for _, it := range items {
		if it.storage().hasParts() && it.stagedUUID == "" {
			if err := r.stage(ctx, it); err != nil {
				return err
			}
		}
		it.target.touched = true
		if err := r.publish(ctx, it); err != nil {
			return fmt.Errorf("cannot put %s in place: %w\n  mend the cause, or %s", it.to, err, leaveOut(it.name()))
		}
	}
	for _, it := range r.items {
		if it.isState() && it.Unsaved == "" {
			if err := sink.Resume(ctx, r.DB, it.to.Database); err != nil {
				return err
			}
		}
	}
	return nil
}

// end tidies up after a run, however that has ended, and says what a failure has left.
func (r *restorer) end(ctx context.Context, targets []*target, failure error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyFor)
	defer cancel()
	for _, t := range targets {
		if err := t.end(ctx, failure == nil); err != nil {
			r.warnf("cannot remove the database %s, which the next restore will: %s", t.scratch, err)
		}
	}
	switch {
	case failure == nil:
		return nil
	case slices.ContainsFunc(targets, func(t *target) bool { return t.touched }):
		return fmt.Errorf("%w\n  some tables may be in place already; the same command restores the rest", failure)
	}
	return fmt.Errorf("%w\n  no table was made or replaced", failure)
}
