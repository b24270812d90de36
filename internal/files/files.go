// Package files stores files in a folder or on S3. A file is written once, under a name that is
// never used again. Keys are relative to the store, with / between their parts.
package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// Store holds files. It is safe for concurrent use. A missing file is an fs.ErrNotExist.
type Store interface {
	// URL is what other engines put before a key.
	URL() string
	Open(ctx context.Context, key string) (File, error)
	Read(ctx context.Context, key string) ([]byte, error)
	// List returns the files in a folder, at any depth.
	List(ctx context.Context, folder string) ([]Entry, error)

	Create(ctx context.Context, key string) (Upload, error)
	Write(ctx context.Context, key string, data []byte) error
	Copy(ctx context.Context, from, to string) error
	// Sync returns once every finished file would outlast a loss of power.
	Sync() error
	// Delete passes over files that are not there.
	Delete(ctx context.Context, keys []string) error
}

// File is a file that is being read.
type File interface {
	io.ReaderAt
	io.Seeker
	io.Closer
}

// Upload is a file that is being written. It must end with one call of Finish or Abandon.
type Upload interface {
	io.Writer
	Finish(context.Context) error
	Abandon()
}

// Entry is a file in a list.
type Entry struct {
	Key      string
	Size     int64
	Modified time.Time
}

// Scratch returns a temporary file that has no name, so that nothing is left of it after a crash.
func Scratch() (*os.File, error) {
	file, err := os.CreateTemp("", "instep-")
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary file: %w\n  set TMPDIR to a folder on a disk", err)
	}
	return file, os.Remove(file.Name())
}

// ErrReadOnly is the answer to any write to a lake that was opened for reading.
var ErrReadOnly = errors.New("the lake is open read-only")

// ReadOnly returns a store that refuses every write.
func ReadOnly(s Store) Store { return readOnly{s} }

// It does not embed the store, so that a new method cannot slip through.
type readOnly struct{ store Store }

func (r readOnly) URL() string                                        { return r.store.URL() }
func (r readOnly) Open(ctx context.Context, key string) (File, error) { return r.store.Open(ctx, key) }
func (r readOnly) Read(ctx context.Context, key string) ([]byte, error) {
	return r.store.Read(ctx, key)
}
func (r readOnly) List(ctx context.Context, folder string) ([]Entry, error) {
	return r.store.List(ctx, folder)
}
func (readOnly) Create(context.Context, string) (Upload, error) { return nil, ErrReadOnly }
func (readOnly) Write(context.Context, string, []byte) error    { return ErrReadOnly }
func (readOnly) Copy(context.Context, string, string) error     { return ErrReadOnly }
func (readOnly) Sync() error                                    { return ErrReadOnly }
func (readOnly) Delete(context.Context, []string) error         { return ErrReadOnly }
