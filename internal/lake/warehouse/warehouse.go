// Package warehouse says where a lake's files lie and what they are called, and tells a damaged file
// from a store that is down.
//
//	NAMESPACE/TABLE-RANDOM/metadata/   metadata files, manifest lists and manifests
//	NAMESPACE/TABLE-RANDOM/data/       data files and delete files
//	NAMESPACE/TABLE-RANDOM/data-ID/    all files of the draft ID
//
// A file is called KIND-instep-RANDOM.EXTENSION, and no name is used twice. A key is a path within the
// store, and a location is the URL of one.
package warehouse

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sync/errgroup"

	"instep/internal/blob"
)

// Warehouse is a lake's store. It is safe for concurrent use.
type Warehouse struct{ Store blob.Store }

// LocationOf returns the URL by which metadata refers to a key.
func (w *Warehouse) LocationOf(key string) string { return w.Store.URL() + "/" + key }

// KeyOf finds a file in the lake, wherever the lake was when the location was written: a copy of a
// lake must never reach into the original. Every key is namespace/table/part/file.
func KeyOf(location string) (string, error) {
	const depth = 4
	parts := strings.Split(location, "/")
	if len(parts) > depth {
		if key := strings.Join(parts[len(parts)-depth:], "/"); fs.ValidPath(key) {
			return key, nil
		}
	}
	return "", Damage{location, errors.New("it is not where instep keeps files")}
}

// Read returns a whole file. One that is missing is a Damage.
func (w *Warehouse) Read(ctx context.Context, key string) ([]byte, error) {
	data, err := w.Store.Read(ctx, key)
	return data, w.DamageIfMissing(key, err)
}

// Discard removes files that nothing refers to. What it cannot remove is left to a sweep.
func (w *Warehouse) Discard(ctx context.Context, keys ...string) { _ = w.Store.Delete(ctx, keys) }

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

// Damaged returns the Damage of a key.
func (w *Warehouse) Damaged(key string, cause error) error { return Damage{w.LocationOf(key), cause} }

// DamageIfMissing makes a Damage of the one error of the store that no retry fixes, and returns any other as it is.
func (w *Warehouse) DamageIfMissing(key string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return w.Damaged(key, err)
	}
	return err
}

// IsDamage reports whether an error has a Damage in its chain.
func IsDamage(err error) bool {
	_, ok := errors.AsType[Damage](err)
	return ok
}

// parallelReads hides the latency of S3 where many small files are read.
const parallelReads = 16

// InParallel runs n reads, several at once, until one fails.
func InParallel(ctx context.Context, n int, each func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i := range n {
		group.Go(func() error { return each(ctx, i) })
	}
	return group.Wait()
}
