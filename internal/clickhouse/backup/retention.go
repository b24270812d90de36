package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"
)

// PruneOptions say which backups stay.
type PruneOptions struct {
	// Keep is how many newer backups must be able to stand in for each database of one that is removed.
	Keep   int
	DryRun bool
}

// Prune removes the backups that enough newer ones replace, those that have been abandoned, and the parts that no other needs.
func (s *Store) Prune(ctx context.Context, opts PruneOptions) (Removal, error) {
	running, backups, err := s.allTraces(ctx)
	if err != nil {
		return Removal{}, err
	}
	var going []*trace
	for _, t := range slices.Concat(running, backups) {
		if t.abandoned() && (!t.document || slices.Contains(running, t)) {
			going = append(going, t)
		}
	}
	kept := map[string][]contents{}
	for _, t := range slices.Backward(backups) {
		// One whose process has yet to confirm it may still be taken back, so it replaces no other.
		unconfirmed := slices.ContainsFunc(running, func(r *trace) bool { return r.attempt == t.attempt && r.document && !r.abandoned() })
		if _, namesake := kept[t.name]; unconfirmed || !t.document || namesake {
			continue
		}
		m, err := read[manifest](ctx, s, t.manifestKey())
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case is[damagedError](err):
			return Removal{}, fmt.Errorf("%w\n  so it is unknown what backup %s holds; put that file right, or delete that backup first\n  nothing was removed", err, t.name)
		case err != nil:
			return Removal{}, err
		}
		if held := m.contents(); replaced(held, kept, opts.Keep) {
			going = append(going, t)
		} else {
			kept[t.name] = held
		}
	}
	removal, err := s.remove(ctx, going, opts.DryRun)
	removal.Backups = slices.DeleteFunc(removal.Backups, func(name string) bool {
		_, stays := kept[name]
		return stays
	})
	return removal, err
}

func (t *trace) abandoned() bool { return time.Since(t.touched) > abandonedAfter }

// replaced reports whether each database of a backup has enough newer backups that can stand in for it.
func replaced(held []contents, newer map[string][]contents, keep int) bool {
	for _, old := range held {
		count := 0
		for _, databases := range newer {
			if slices.ContainsFunc(databases, old.replacedBy) {
				count++
			}
		}
		if count < keep {
			return false
		}
	}
	return len(newer) >= keep
}

// contents is what a backup holds of one database.
type contents struct {
	database
	server     string
	schemaOnly bool
	partitions []string
	// tables says of each whether its rows were saved, as far as the above allow.
	tables  map[string]bool
	hasRows bool
}

func (m *manifest) contents() (all []contents) {
	for _, d := range m.Databases {
		c := contents{database: d, server: m.ServerID, schemaOnly: m.SchemaOnly, partitions: m.Partitions, tables: map[string]bool{}}
		for _, o := range m.Objects {
			if o.Database == d.Name {
				c.tables[o.Name] = o.storage().Unsaved == ""
				c.hasRows = c.hasRows || len(o.storage().Parts) > 0
			}
		}
		all = append(all, c)
	}
	return all
}

// replacedBy reports whether a newer backup has set out to hold all that this one does.
func (c contents) replacedBy(newer contents) bool {
	// The shards of a cluster have databases of one name. The first release did not record the server.
	otherServer := c.server != newer.server && c.server != "" && newer.server != ""
	if c.Name != newer.Name || otherServer || c.hasRows && !newer.hasRows || !c.schemaOnly && !newer.hasPartitionsOf(c) {
		return false
	}
	for table, saved := range c.tables {
		savedAgain, listed := newer.tables[table]
		dropped := newer.Omitted != nil && !slices.Contains(newer.Omitted, table)
		if !listed && !dropped || listed && saved && !savedAgain && !c.schemaOnly {
			return false
		}
	}
	return true
}

func (c contents) hasPartitionsOf(other contents) bool {
	if len(c.partitions) == 0 {
		return !c.schemaOnly
	}
	lacks := func(partition string) bool { return !slices.Contains(c.partitions, partition) }
	return len(other.partitions) > 0 && !slices.ContainsFunc(other.partitions, lacks)
}
