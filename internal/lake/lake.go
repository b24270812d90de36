package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"instep/internal/blob"
	"instep/internal/lake/catalog"
	"instep/internal/lake/content"
	"instep/internal/lake/manifest"
	"instep/internal/lake/metadata"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

// Migrations counts the steps by which this process has brought stored metadata up to date.
var Migrations atomic.Int64

// Lake is an open lake. It is safe for concurrent use.
type Lake struct {
	At Location
	// Catalog gives a copy its records. Tables change only through Commit.
	Catalog   *catalog.Catalog
	warehouse *warehouse.Warehouse
}

// Open opens a lake for writing. It makes one that is missing, and migrates an older one.
func Open(ctx context.Context, at Location) (*Lake, error) {
	store := at.files.Store()
	folder, local := store.(*blob.Folder)
	if local {
		folder.Private = true
		if err := at.makeFolder(ctx, folder); err != nil {
			return nil, fmt.Errorf("cannot make the lake's folder: %w", err)
		}
	}
	l, err := open(ctx, at, store, false)
	if err != nil {
		return nil, err
	}
	steps, err := l.Catalog.Migrate(ctx)
	Migrations.Add(int64(steps))
	if err != nil {
		l.Close()
		return nil, err
	}
	if local {
		folder.Like, err = l.modelEntry(ctx, folder)
		if err != nil {
			l.Close()
			return nil, err
		}
	}
	return l, nil
}

// modelEntry returns the key of something that the lake has in its folder, or "". New namespaces get its permissions.
func (l *Lake) modelEntry(ctx context.Context, folder *blob.Folder) (string, error) {
	locations, err := l.Catalog.Tables(ctx)
	for _, location := range slices.Sorted(maps.Values(locations)) {
		key, _ := warehouse.KeyOf(location) // empty for another engine's table
		if namespace, _, ok := strings.Cut(key, "/"); ok && folder.Has(namespace) {
			return namespace, nil
		}
	}
	if folder.Has(catalogFile) {
		return catalogFile, err
	}
	return "", err
}

// OpenReadOnly opens a lake whose files and catalog refuse every write. One that is missing is empty.
func OpenReadOnly(ctx context.Context, at Location) (*Lake, error) {
	return open(ctx, at, blob.ReadOnly(at.files.Store()), true)
}

func open(ctx context.Context, at Location, store blob.Store, readOnly bool) (_ *Lake, err error) {
	l := &Lake{At: at, warehouse: &warehouse.Warehouse{Store: store}}
	if at.server != nil {
		l.Catalog, err = at.server.Open(ctx, store.URL(), readOnly)
	} else {
		l.Catalog, err = catalog.Embedded(ctx, filepath.Join(at.files.Folder, catalogFile), readOnly)
	}
	if err != nil {
		return nil, err
	}
	if err := l.Catalog.Check(ctx); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close ends the connection to the catalog.
func (l *Lake) Close() { l.Catalog.Close() }

// ErrNoTable says that the catalog has no table of a name.
var ErrNoTable = errors.New("the lake has no such table")

// Table returns a table as it is now.
func (l *Lake) Table(ctx context.Context, name schema.Name) (*Table, error) {
	location, err := l.Catalog.Table(ctx, name)
	if err != nil {
		return nil, err
	}
	if location == "" {
		return nil, fmt.Errorf("%s: %w", name, ErrNoTable)
	}
	t := l.load(ctx, name, location)
	return t, t.Err
}

// Tables returns all tables, by name. One that cannot be read has its Err set.
func (l *Lake) Tables(ctx context.Context) ([]*Table, error) {
	locations, err := l.Catalog.Tables(ctx)
	if err != nil {
		return nil, err
	}
	names := slices.SortedFunc(maps.Keys(locations), func(a, b schema.Name) int { return cmp.Compare(a.String(), b.String()) })
	tables := make([]*Table, len(names))
	return tables, warehouse.InParallel(ctx, len(names), func(ctx context.Context, i int) error {
		tables[i] = l.load(ctx, names[i], locations[names[i]])
		return ctx.Err()
	})
}

func (l *Lake) manifests() manifest.Reader { return manifest.Reader{Warehouse: l.warehouse} }

func (l *Lake) content() content.Reader { return content.Reader{Warehouse: l.warehouse} }

// readSnapshot reads a snapshot's manifests and its deletes.
func (l *Lake) readSnapshot(ctx context.Context, s metadata.Snapshot) (manifest.List, content.Set, error) {
	list, files, err := l.manifests().Snapshot(ctx, s)
	if err != nil {
		return nil, files, err
	}
	return list, files, l.content().ReadDeletes(ctx, files.Data, files.Deletes)
}
