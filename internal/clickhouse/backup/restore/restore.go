// Package restore makes a backup's databases and tables on a server, in three stages.
//
//  1. The planner chooses the objects, orders them, and refuses what would lose rows. It changes nothing.
//  2. The stager builds each table in a scratch database, and lets the server finish its mutations there.
//  3. The publisher puts the objects in place one by one, each in one step.
//
// A table that needs another object is staged only once that is in place; its files are checked in stage 2.
// All that a restore makes has a UUID with one ending, by which a second run knows the first one's work.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/clickhouse/backup/transfer"
	"instep/internal/clickhouse/sink"
)

// Options say what is restored, and where.
type Options struct {
	Transfer transfer.Options
	Tables   []string // patterns
	Into     string   // another name for the database
	Replace  bool
	// KeepFailing puts a table in place although one of its mutations fails.
	KeepFailing bool
}

// Result describes a finished restore.
type Result struct {
	Name      string   `json:"name"`
	Databases []string `json:"databases"`
	Tables    int      `json:"tables"`
	Parts     int      `json:"parts"`
	Bytes     int64    `json:"bytes"`
	Mutations int      `json:"mutations"`
}

// Run makes a backup's databases and tables on a server.
func Run(ctx context.Context, from *store.Store, server host.Server, name string, opts Options) (Result, error) {
	h, err := host.Connect(ctx, server)
	if err != nil {
		return Result{}, err
	}
	defer h.Close()
	backupID, m, err := from.Find(ctx, name)
	if err != nil {
		return Result{}, err
	}
	p := newPlanner(h, m, opts)
	databases, objects, err := p.choose()
	if err != nil {
		return Result{}, err
	}
	result := Result{Name: name, Databases: []string{}, Tables: len(objects), Mutations: manifest.CountMutations(objects)}
	result.Parts, result.Bytes = manifest.Measure(objects)
	r := &restorer{host: h, store: from, opts: opts, names: p.names}
	for _, d := range databases {
		t, err := openTarget(ctx, h, d, cmp.Or(opts.Into, d.Name), backupID)
		if err != nil {
			return Result{}, err
		}
		defer t.unlock()
		r.targets = append(r.targets, t)
		result.Databases = append(result.Databases, t.name)
	}
	items, err := p.plan(ctx, r.targets, objects)
	if err != nil {
		return Result{}, err
	}
	err = r.run(ctx, items)
	return result, r.end(ctx, err)
}

// restorer carries a plan out.
type restorer struct {
	host    *host.Host
	store   *store.Store
	opts    Options
	names   *nameMap
	targets []*target
	// serial numbers the temporary names of tables and views.
	serial atomic.Int64
}

func (r *restorer) run(ctx context.Context, items []*item) error {
	for _, t := range r.targets {
		if err := t.begin(ctx); err != nil {
			return err
		}
	}
	stager, err := r.newStager(ctx, items)
	if err != nil {
		return err
	}
	if err := r.stageOrCheck(ctx, stager, items); err != nil {
		return err
	}
	for _, t := range r.targets {
		if err := t.create(ctx, r.opts.Transfer.Warn); err != nil {
			return err
		}
	}
	publisher := &publisher{host: r.host, opts: r.opts, names: r.names, serial: &r.serial}
	for _, it := range items {
		if it.saved.Storage().HasParts() && it.staged.uuid == "" {
			if err := stager.stage(ctx, it); err != nil {
				return err
			}
		}
		it.target.touched = true
		if err := publisher.publish(ctx, it); err != nil {
			return fmt.Errorf("cannot put %s in place: %w\n  fix the cause, or %s", it.to, err, manifest.LeaveOut(it.saved.FullName()))
		}
	}
	return r.resumeCopies(ctx)
}

func (r *restorer) newStager(ctx context.Context, items []*item) (*stager, error) {
	space, err := measureFreeSpace(ctx, r.host)
	if err != nil {
		return nil, err
	}
	var objects []*manifest.Object
	for _, it := range items {
		objects = append(objects, it.saved)
	}
	_, bytes := manifest.Measure(objects)
	downloader := newDownloader(r.store, r.host.Files.Owner, r.opts.Transfer, bytes)
	return &stager{host: r.host, opts: r.opts, names: r.names, serial: &r.serial, space: space, downloader: downloader}, nil
}

// stageOrCheck stages the tables that need no other object, and checks the files of the rest. So a
// damaged backup is found out before anything is replaced.
func (r *restorer) stageOrCheck(ctx context.Context, stager *stager, items []*item) error {
	var early []*item
	var late []*manifest.Object
	for _, it := range items {
		if it.saved.Storage().HasParts() && len(it.tableNeeds) == 0 {
			early = append(early, it)
		} else {
			late = append(late, it.saved)
		}
	}
	quiet := transfer.Options{Threads: r.opts.Transfer.Threads, Progress: func(int64, int64) {}}
	faults, err := r.store.Faults(ctx, late, quiet)
	if err != nil {
		return err
	}
	if len(faults) > 0 {
		return errors.New(strings.Join(faults, "\n  "))
	}
	return transfer.Each(ctx, r.opts.Transfer.Threads, early, stager.stage)
}

// resumeCopies lets writers claim the restored copies again, also those that an earlier run has put in place.
func (r *restorer) resumeCopies(ctx context.Context) error {
	for _, it := range r.names.items {
		if it.isState() && it.saved.Unsaved == "" {
			if err := sink.Resume(ctx, r.host.DB, it.to.Database); err != nil {
				return err
			}
		}
	}
	return nil
}

// end cleans up after a run, however that has ended, and says what a failure has left.
func (r *restorer) end(ctx context.Context, failure error) error {
	ctx, cancel := transfer.CleanupContext(ctx)
	defer cancel()
	for _, t := range r.targets {
		if err := t.end(ctx, failure == nil); err != nil {
			r.opts.Transfer.Warnf("cannot remove the database %s, which the next restore will: %s", t.scratch, err)
		}
	}
	switch {
	case failure == nil:
		return nil
	case slices.ContainsFunc(r.targets, func(t *target) bool { return t.touched }):
		return fmt.Errorf("%w\n  some tables may be in place already; the same command restores the rest", failure)
	}
	return fmt.Errorf("%w\n  no table was made or replaced", failure)
}
