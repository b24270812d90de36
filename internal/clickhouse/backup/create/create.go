// Package create makes a backup: it freezes the tables, describes them in a manifest, and has the store save that.
//
// FREEZE gives the parts of one moment. It leaves out the patch parts of lightweight updates, and says
// nothing of the definition or the mutations. Those are read before it and after it, and a table for
// which the two readings differ is frozen again. In the same way, the databases are listed until a
// listing finds every table as it was frozen.
package create

import (
	"context"
	"time"

	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/store"
	"instep/internal/clickhouse/backup/transfer"
)

// Options say what a backup holds.
type Options struct {
	Transfer        transfer.Options
	Tables          []string // patterns
	Partitions      []string // ids or values
	SchemaOnly      bool
	SkipColumnCheck bool
	// MutationWait bounds the wait for a mutation that cannot be saved exactly, unless SaveInexact saves it.
	MutationWait time.Duration
	SaveInexact  bool
}

// Result describes a new backup.
type Result struct {
	store.Summary // embedded, so that JSON has its fields beside the others
	// Added is how many of its bytes the store did not have.
	Added int64 `json:"added_bytes"`
	// Mutations counts those that a restore will finish.
	Mutations int `json:"mutations"`
}

// Run backs up the address's database, or every user's if it names none.
func Run(ctx context.Context, to *store.Store, server host.Server, name string, opts Options) (Result, error) {
	h, err := host.Connect(ctx, server)
	if err != nil {
		return Result{}, err
	}
	defer h.Close()
	f, err := newFreezer(ctx, h)
	if err != nil {
		return Result{}, err
	}
	defer func() {
		if err := f.unfreeze(ctx); err != nil {
			opts.Transfer.Warnf("%s; the next backup tries again", err)
		}
	}()
	if err := to.CheckFree(ctx, name); err != nil {
		return Result{}, err
	}
	m, err := newCollector(h, f, opts).describe(ctx)
	if err != nil {
		return Result{}, err
	}
	added, err := to.Save(ctx, name, m, opts.Transfer)
	if err != nil {
		return Result{}, err
	}
	return Result{Summary: store.Summarize(name, m), Added: added, Mutations: manifest.CountMutations(m.Objects)}, nil
}
