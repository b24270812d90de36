package create

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"unicode/utf8"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/backup/host"
	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/transfer"
	"instep/internal/clickhouse/sink"
)

// maxTries bounds the freezes of one table, and the rounds over the catalog.
const maxTries = 30

func changesTooOften(name clickhouse.Name) error {
	return fmt.Errorf("%s has changed during each of %d attempts to freeze it\n"+
		"  try again when it is altered, mutated or replaced less often, or %s", name, maxTries, manifest.LeaveOut(name))
}

// collector gathers the chosen objects of some databases, with their parts.
type collector struct {
	host      *host.Host
	opts      Options
	selection manifest.Selection
	freezer   *freezer
	tables    *tableFreezer

	// listed is all that the databases held in the last round, chosen or not.
	listed []*manifest.Object
	// generations are those of each database's copy in the last round.
	generations map[string]string

	mu     sync.Mutex
	frozen map[clickhouse.Name]*manifest.Object
	// failures say why a table's mutation has last failed.
	failures map[clickhouse.Name]string
}

func newCollector(h *host.Host, f *freezer, opts Options) *collector {
	return &collector{
		host:        h,
		opts:        opts,
		selection:   manifest.NewSelection(opts.Tables),
		freezer:     f,
		tables:      &tableFreezer{host: h, freezer: f, opts: opts, partitions: newPartitionFilter(opts.Partitions)},
		generations: map[string]string{},
		frozen:      map[clickhouse.Name]*manifest.Object{},
		failures:    map[clickhouse.Name]string{},
	}
}

// collect returns the chosen objects with their parts, once a listing of the databases finds each as it was frozen.
func (c *collector) collect(ctx context.Context, databases []manifest.Database) ([]*manifest.Object, error) {
	for try := 0; ; try++ {
		r, err := c.list(ctx, databases)
		if err != nil {
			return nil, err
		}
		changed := slices.Concat(r.states, r.others)
		if len(changed) == 0 {
			return r.done, nil
		}
		if try == maxTries {
			return nil, changesTooOften(changed[0].FullName())
		}
		for _, objects := range [][]*manifest.Object{r.states, r.others} { // a checkpoint comes before its rows
			if err := transfer.Each(ctx, c.opts.Transfer.Threads, objects, c.freezeObject); err != nil {
				return nil, err
			}
		}
	}
}

// round is one listing of the chosen objects.
type round struct {
	// done are as they were frozen.
	done []*manifest.Object
	// The rest are still to be frozen: the state tables of copies, and all others.
	states, others []*manifest.Object
}

func (c *collector) list(ctx context.Context, databases []manifest.Database) (r round, err error) {
	c.listed, err = c.host.Objects(ctx, databases)
	if err != nil {
		return r, err
	}
	chosen, partialCopies, err := c.selection.Choose(c.listed)
	if err != nil {
		return r, err
	}
	if err := c.forgetChangedCopies(ctx, chosen); err != nil {
		return r, err
	}
	for _, o := range chosen {
		name := o.FullName()
		switch {
		case !utf8.ValidString(name.String()):
			return r, fmt.Errorf("the name %q is not UTF-8\n  rename the table, or %s", name, manifest.LeaveOut(name))
		case o.Storage().Lazy:
			return r, host.LazyError(o.Storage().FullName())
		case o.SameAs(c.frozen[name]):
			r.done = append(r.done, c.frozen[name])
		case o.Name == sink.StateTable:
			if partialCopies[o.Database] || len(c.opts.Partitions) > 0 {
				o.Unsaved = "it is the state of a copy, and the backup has only a part of that copy"
			}
			r.states = append(r.states, o)
		default:
			r.others = append(r.others, o)
		}
	}
	return r, nil
}

// forgetChangedCopies has all of a copy frozen again if any of it has changed but for its rows. So is
// what belongs to no copy, since a view may feed it from one, and it must not be older than the checkpoint.
func (c *collector) forgetChangedCopies(ctx context.Context, chosen []*manifest.Object) error {
	changed := map[string]bool{} // by database
	exists := map[clickhouse.Name]bool{}
	for _, o := range chosen {
		exists[o.FullName()] = true
		if o.OfCopy && !o.SameAs(c.frozen[o.FullName()]) {
			changed[o.Database] = true
		}
		if o.Name != sink.StateTable {
			continue
		}
		generations, err := sink.Generations(ctx, c.host.DB, o.Database)
		if err != nil {
			return fmt.Errorf("cannot read %s: %w", o.FullName(), err)
		}
		if generations != c.generations[o.Database] {
			changed[o.Database] = true
		}
		c.generations[o.Database] = generations
	}
	for name, o := range c.frozen {
		if o.OfCopy && !exists[name] {
			changed[o.Database] = true
		}
	}
	maps.DeleteFunc(c.frozen, func(_ clickhouse.Name, o *manifest.Object) bool {
		return changed[o.Database] || len(changed) > 0 && !o.OfCopy
	})
	return nil
}

// freezeObject gives an object its parts and mutations. One that is no longer as it was listed is left to the next round.
func (c *collector) freezeObject(ctx context.Context, o *manifest.Object) error {
	name := o.FullName()
	table := o.Storage()
	failure := ""
	switch {
	case c.opts.SchemaOnly:
	case !table.HasParts() && table.Unsaved != "" && len(c.opts.Partitions) == 0:
		if err := c.freezer.freezeIntermediate(ctx, table); err != nil {
			return fmt.Errorf("cannot back up %s: %w\n  %s; --schema-only saves its definition", name, err, manifest.LeaveOut(name))
		}
	case table.HasParts() && table.Unsaved == "":
		state, err := c.tables.freeze(ctx, name, table)
		if err != nil || !table.SameAs(state.table) {
			return err
		}
		failure = state.failure
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.frozen[name] = o
	c.failures[name] = failure
	return nil
}
