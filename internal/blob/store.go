// Package blob stores files in a folder or on S3, for the lake and for backups. Parse reads the
// address of either. Keys are relative to the store, with / between their parts.
package blob

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"
)

// Store holds files. It is safe for concurrent use. A missing file is an fs.ErrNotExist.
type Store interface {
	// URL is what other engines put before a key.
	URL() string
	// Open is for reading at any offset, and Stream for reading once from the start.
	Open(ctx context.Context, key string) (File, error)
	Stream(ctx context.Context, key string) (io.ReadCloser, error)
	Read(ctx context.Context, key string) ([]byte, error)
	// List returns the files in a folder, at any depth.
	List(ctx context.Context, folder string) ([]Entry, error)

	// Create, Write and Copy need a key that was never used. A kill may leave a part of the file under it.
	Create(ctx context.Context, key string) (Upload, error)
	Write(ctx context.Context, key string, data []byte) error
	Copy(ctx context.Context, from, to string) error
	// Put stores what fill writes, in place of any file of that key. The file appears whole or not at all.
	Put(ctx context.Context, key string, fill func(io.Writer) error) error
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
