package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"instep/internal/clickhouse/backup/manifest"
)

// PruneOptions say which backups stay.
type PruneOptions struct {
	// Keep is how many newer backups must be able to stand in for each database of one that is removed.
	Keep   int
	DryRun bool
}

// Prune removes the backups that enough newer ones replace, those that have been abandoned, and the parts that no other needs.
func (s *Store) Prune(ctx context.Context, opts PruneOptions) (Removal, error) {
	running, backups, err := s.allEntries(ctx)
	if err != nil {
		return Removal{}, err
	}
	var going []*entry
	for _, e := range slices.Concat(running, backups) {
		isComplete := e.hasDocument && !slices.Contains(running, e)
		if e.abandoned() && !isComplete {
			going = append(going, e)
		}
	}
	kept := map[string][]contents{}
	for _, e := range slices.Backward(backups) {
		if _, nameKept := kept[e.id.name]; nameKept || !e.hasDocument || isUnconfirmed(e, running) {
			continue
		}
		m, err := s.readManifest(ctx, e.id.manifestKey())
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case is[damagedError](err):
			return Removal{}, fmt.Errorf("%w\n"+
				"  so it is unknown what backup %s holds; put that file right, or delete that backup first\n"+
				"  nothing was removed", err, e.id.name)
		case err != nil:
			return Removal{}, err
		}
		if held := contentsOf(m); replaced(held, kept, opts.Keep) {
			going = append(going, e)
		} else {
			kept[e.id.name] = held
		}
	}
	removal, err := s.remove(ctx, going, opts.DryRun)
	removal.Backups = slices.DeleteFunc(removal.Backups, func(name string) bool {
		_, stays := kept[name]
		return stays
	})
	return removal, err
}

// isUnconfirmed reports whether a backup still has its claim. Its process may yet take its manifest back, so it replaces no other.
func isUnconfirmed(backup *entry, running []*entry) bool {
	return slices.ContainsFunc(running, func(e *entry) bool { return e.id == backup.id && e.hasDocument && !e.abandoned() })
}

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
	database   manifest.Database
	server     string
	schemaOnly bool
	partitions []string
	// tables says of each whether its rows were saved, as far as the above allow.
	tables  map[string]bool
	hasRows bool
}

func contentsOf(m *manifest.Manifest) (all []contents) {
	for _, d := range m.Databases {
		c := contents{database: d, server: m.ServerID, schemaOnly: m.SchemaOnly, partitions: m.Partitions, tables: map[string]bool{}}
		for _, o := range m.Objects {
			if o.Database == d.Name {
				c.tables[o.Name] = o.Storage().Unsaved == ""
				c.hasRows = c.hasRows || len(o.Storage().Parts) > 0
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
	if c.database.Name != newer.database.Name || otherServer || c.hasRows && !newer.hasRows || !c.schemaOnly && !newer.hasPartitionsOf(c) {
		return false
	}
	for table, saved := range c.tables {
		savedAgain, listed := newer.tables[table]
		dropped := newer.database.Omitted != nil && !slices.Contains(newer.database.Omitted, table)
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
