package lake

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"instep/internal/blob"
	"instep/internal/lake/catalog"
)

// catalogFile is the embedded catalog's name in a lake's folder.
const catalogFile = "instep-catalog.db"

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

// Probe reports whether the lake's files can be listed. A folder that is still to be made has none.
func (l Location) Probe(ctx context.Context) error {
	_, err := l.files.Store().List(ctx, "instep-probe")
	return err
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
