package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/ClickHouse/ch-go/proto"

	"instep/internal/clickhouse"
	"instep/internal/clickhouse/sink"
	"instep/internal/wait"
)

const (
	// maxTries bounds the freezes of one table, and the rounds over the catalog.
	maxTries = 30
	// alterSettles is the time that an ALTER is given between changing a definition and queuing its mutation.
	alterSettles = 300 * time.Millisecond
)

// capturer freezes tables.
type capturer struct {
	*freezer
	CreateOptions
	selection selection

	mu       sync.Mutex
	captured map[clickhouse.Name]*object
	failures map[clickhouse.Name]string // of mutations
	listed   []*object                  // all that the databases hold, chosen or not
	matched  map[string]bool            // those of the Partitions that some part is in
}

// capture returns the chosen objects with their parts, once a listing of the databases finds each as it was frozen.
func (c *capturer) capture(ctx context.Context, databases []database) ([]*object, error) {
	c.captured = map[clickhouse.Name]*object{}
	c.failures = map[clickhouse.Name]string{}
	c.matched = map[string]bool{}
	generations := map[string]string{}
	for try := 0; ; try++ {
		all, err := c.objects(ctx, databases)
		if err != nil {
			return nil, err
		}
		c.listed = all
		listed, broken, err := c.selection.choose(all)
		if err != nil {
			return nil, err
		}
		if err := c.forgetChangedCopies(ctx, listed, generations); err != nil {
			return nil, err
		}
		var done, states, others []*object
		for _, o := range listed {
			switch {
			case !utf8.ValidString(o.name().String()):
				return nil, fmt.Errorf("the name %q is not UTF-8\n  rename the table, or %s", o.name(), leaveOut(o.name()))
			case o.storage().lazy:
				return nil, lazyError(o.storage().name())
			case o.sameAs(c.captured[o.name()]):
				done = append(done, c.captured[o.name()])
			case o.Name != sink.StateTable:
				others = append(others, o)
			case broken[o.Database] || len(c.Partitions) > 0:
				o.Unsaved = "it is the state of a copy, and the backup has only a part of that copy"
				fallthrough
			default:
				states = append(states, o)
			}
		}
		changed := slices.Concat(states, others)
		if len(changed) == 0 {
			return done, nil
		}
		if try == maxTries {
			return nil, restless(changed[0].name())
		}
		for _, objects := range [][]*object{states, others} { // a checkpoint comes before its rows
			if err := each(ctx, c.Threads, objects, c.captureObject); err != nil {
				return nil, err
			}
		}
	}
}

func restless(name clickhouse.Name) error {
	return fmt.Errorf("%s has changed during each of %d attempts to freeze it\n  try again when it is altered, mutated or replaced less often, or %s", name, maxTries, leaveOut(name))
}

// forgetChangedCopies has all of a copy frozen again if any of it has changed but for its rows. So is
// what belongs to no copy, since a view may feed it from one, and it must not be older than the checkpoint.
func (c *capturer) forgetChangedCopies(ctx context.Context, listed []*object, generations map[string]string) error {
	changed, names := map[string]bool{}, map[clickhouse.Name]bool{}
	for _, o := range listed {
		names[o.name()] = true
		if o.OfCopy && !o.sameAs(c.captured[o.name()]) {
			changed[o.Database] = true
		}
		if o.Name == sink.StateTable {
			now, err := sink.Generations(ctx, c.DB, o.Database)
			if err != nil {
				return fmt.Errorf("cannot read %s: %w", o.name(), err)
			}
			changed[o.Database], generations[o.Database] = changed[o.Database] || now != generations[o.Database], now
		}
	}
	for name, o := range c.captured {
		changed[o.Database] = changed[o.Database] || o.OfCopy && !names[name]
	}
	anyChanged := slices.Contains(slices.Collect(maps.Values(changed)), true)
	maps.DeleteFunc(c.captured, func(_ clickhouse.Name, o *object) bool { return changed[o.Database] || anyChanged && !o.OfCopy })
	return nil
}

// captureObject leaves an object that is no longer as it was listed to the next round.
func (c *capturer) captureObject(ctx context.Context, o *object) error {
	table, failure := o.storage(), ""
	if !table.hasParts() && table.Unsaved != "" && !c.SchemaOnly && len(c.Partitions) == 0 {
		if err := c.carry(ctx, table); err != nil {
			return fmt.Errorf("cannot back up %s: %w\n  %s; --schema-only saves its definition", o.name(), err, leaveOut(o.name()))
		}
	}
	for try := 1; table.hasParts() && table.Carrier == "" && table.Unsaved == "" && !c.SchemaOnly; try++ {
		r, settled, err := c.captureTable(ctx, table)
		switch {
		case err != nil:
			return fmt.Errorf("cannot back up %s: %w", o.name(), err)
		case !table.sameAs(r.table):
			return nil
		}
		if risks := table.risks(); settled && len(risks) > 0 && !c.SaveInexact {
			if err := c.outwait(ctx, table, risks[0]); err != nil {
				return fmt.Errorf("cannot back up %s: %w", o.name(), err)
			}
			settled = false
		}
		if settled {
			failure = r.failure
			break
		}
		if try == maxTries {
			return restless(o.name())
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.captured[o.name()], c.failures[o.name()] = o, failure
	return nil
}

// captureTable freezes a table once, and returns the last reading of it.
func (c *capturer) captureTable(ctx context.Context, table *object) (after reading, settled bool, err error) {
	before, err := c.read(ctx, table.name())
	if err != nil || !table.sameAs(before.table) {
		return before, false, err
	}
	parts, failure := c.freeze(ctx, table.name(), before.patches)
	var columns map[string]string
	if failure == nil {
		columns, failure = c.columns(ctx, table.name())
	}
	if failure == nil {
		parts, failure = c.inPartitions(ctx, table.name(), parts)
	}
	after, err = c.read(ctx, table.name())
	if err != nil || !before.sameAs(after) {
		return after, false, err
	}
	if code := clickhouse.Code(failure); errors.Is(failure, fs.ErrNotExist) || code == proto.ErrUnknownTable || code == proto.ErrTableIsDropped {
		return after, false, nil
	} else if failure != nil {
		return after, false, failure
	}
	slices.SortFunc(parts, func(a, b *part) int { return strings.Compare(a.Name, b.Name) })
	table.Parts, table.Mutations = parts, owed(after.mutations, parts)
	found, err := disagreements(table, columns)
	if err != nil || len(found) == 0 {
		return after, err == nil, err
	}
	if err := wait.Sleep(ctx, alterSettles); err != nil {
		return after, false, err
	}
	after, err = c.read(ctx, table.name())
	if err != nil || !before.sameAs(after) {
		return after, false, err
	}
	if !c.SkipColumnCheck {
		err = found.refusal()
	}
	return after, err == nil, err
}

// inPartitions checks the names of parts, and keeps those that are wanted.
func (c *capturer) inPartitions(ctx context.Context, table clickhouse.Name, parts []*part) ([]*part, error) {
	for _, p := range parts {
		if _, err := readPartName(p.Name); err != nil {
			return nil, err
		}
	}
	if len(c.Partitions) == 0 {
		return parts, nil
	}
	values, err := c.partitions(ctx, table, "1") // a frozen part may no longer be active
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(parts, func(p *part) bool {
		id := p.parsed().partition
		for _, wanted := range c.Partitions {
			c.matched[wanted] = c.matched[wanted] || namesPartition(wanted, id, values[id])
		}
		return !isAmong(c.Partitions, id, values[id])
	}), err
}

// owed keeps the mutations that some part has yet to get.
func owed(mutations []mutation, parts []*part) []mutation {
	lowest := map[string]partName{} // in each partition, and in all
	for _, p := range parts {
		name := p.parsed()
		for _, partition := range []string{name.partition, ""} {
			if least, ok := lowest[partition]; !ok || name.version < least.version {
				lowest[partition] = name
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(mutations), func(m mutation) bool {
		least, ok := lowest[m.Partition]
		return !ok || !m.owedTo(least)
	})
}
