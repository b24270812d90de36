package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"instep/internal/blob"
	"instep/internal/lake/catalog"
	"instep/internal/schema"
)

// catalogFile is the embedded catalog's name in a lake's folder.
const catalogFile = "instep-catalog.db"

// parallelReads hides the latency of S3 where many small files are read.
const parallelReads = 16

// Migrations counts the steps by which this process has brought stored metadata up to date.
var Migrations atomic.Int64

// Location says where a lake is.
type Location struct {
	files  blob.Address
	server *catalog.Server
}

// Locate reads a folder, file:// or s3://, and the URL of a catalog in Postgres, which may be empty.
// A relative path starts at the folder base. It touches nothing.
func Locate(address, catalogURL, base string) (l Location, err error) {
	if catalogURL != "" {
		l.server, err = catalog.ParseServer(catalogURL)
		if err != nil {
			return l, err
		}
	}
	l.files, err = blob.Parse(address, blob.ParseOptions{Noun: "lake", Base: base, LooseFileURL: true})
	switch {
	case err != nil:
		return l, err
	case l.Remote() && l.server == nil:
		return l, errors.New("a lake on S3 needs a catalog in Postgres\n  give its URL as catalog: in the pipeline file, or with --catalog")
	case filepath.Dir(l.files.Folder) == l.files.Folder:
		return l, errors.New("the root folder cannot be a lake")
	}
	return l, nil
}

// String is the lake's URL.
func (l Location) String() string { return l.files.Store().URL() }

// Remote reports whether the lake is on S3.
func (l Location) Remote() bool { return l.files.Bucket != nil }

// Exists reports false for a folder in which no lake has been made.
func (l Location) Exists() bool {
	if l.server != nil {
		return true
	}
	_, err := os.Stat(filepath.Join(l.files.Folder, catalogFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// Lake is an open lake. It is safe for concurrent use.
type Lake struct {
	At Location
	// Catalog gives a copy its records. Tables change only through Commit.
	Catalog *catalog.Catalog
	store   blob.Store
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

// makeFolder also makes the embedded catalog's file, which SQLite would let every user read.
func (l Location) makeFolder(ctx context.Context, folder *blob.Folder) error {
	if err := folder.Make(); err != nil || l.Exists() {
		return err
	}
	err := folder.Write(ctx, catalogFile, nil)
	if errors.Is(err, fs.ErrExist) { // another process was first
		return nil
	}
	return err
}

// modelEntry returns the key of something that the lake has in its folder, or "". New namespaces get its permissions.
func (l *Lake) modelEntry(ctx context.Context, folder *blob.Folder) (string, error) {
	locations, err := l.Catalog.Tables(ctx)
	for _, location := range slices.Sorted(maps.Values(locations)) {
		key, _ := keyOf(location) // empty for another engine's table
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
	l := &Lake{At: at, store: store}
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
	return tables, inParallel(ctx, len(names), func(ctx context.Context, i int) error {
		tables[i] = l.load(ctx, names[i], locations[names[i]])
		return ctx.Err()
	})
}

func inParallel(ctx context.Context, n int, each func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i := range n {
		group.Go(func() error { return each(ctx, i) })
	}
	return group.Wait()
}

// keyOf finds a file in the lake, wherever the lake was when the location was written: a copy of a
// lake must never reach into the original. Every key is namespace/table/part/file.
func keyOf(location string) (string, error) {
	const depth = 4
	parts := strings.Split(location, "/")
	if len(parts) > depth {
		if key := strings.Join(parts[len(parts)-depth:], "/"); fs.ValidPath(key) {
			return key, nil
		}
	}
	return "", Damage{location, errors.New("it is not where instep keeps files")}
}

func (l *Lake) locationOf(key string) string { return l.store.URL() + "/" + key }

// Damage is a file that is missing, or is not as it was written.
type Damage struct {
	Location string
	Err      error
}

func (d Damage) Error() string {
	if errors.Is(d.Err, fs.ErrNotExist) {
		return "the file " + d.Location + " is missing"
	}
	return fmt.Sprintf("the file %s is damaged: %v", d.Location, d.Err)
}

func (d Damage) Unwrap() error { return d.Err }

// missing marks the one error of the store that will not pass.
func (l *Lake) missing(key string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return Damage{l.locationOf(key), err}
	}
	return err
}

func (l *Lake) read(ctx context.Context, key string) ([]byte, error) {
	data, err := l.store.Read(ctx, key)
	return data, l.missing(key, err)
}
