// Package blobtest lets a test stall or fail a store at any step.
package blobtest

import (
	"context"
	"io"
	"strings"

	"instep/internal/blob"
)

// Gated asks Gate before each Put, Read, List and deleted file, and fails as that does. A Put asks once its
// bytes are written, and before they count.
type Gated struct {
	blob.Store
	Gate func(step string) error
	// Exempt, if set, ends the keys that are put without asking.
	Exempt string
}

// Put implements blob.Store.
func (g Gated) Put(ctx context.Context, key string, fill func(io.Writer) error) error {
	if g.Exempt != "" && strings.HasSuffix(key, g.Exempt) {
		return g.Store.Put(ctx, key, fill)
	}
	return g.Store.Put(ctx, key, func(w io.Writer) error {
		if err := fill(w); err != nil {
			return err
		}
		return g.Gate("put " + key)
	})
}

// Read implements blob.Store.
func (g Gated) Read(ctx context.Context, key string) ([]byte, error) {
	if err := g.Gate("read " + key); err != nil {
		return nil, err
	}
	return g.Store.Read(ctx, key)
}

// List implements blob.Store.
func (g Gated) List(ctx context.Context, folder string) ([]blob.Entry, error) {
	if err := g.Gate("list " + folder); err != nil {
		return nil, err
	}
	return g.Store.List(ctx, folder)
}

// Delete implements blob.Store.
func (g Gated) Delete(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := g.Gate("delete " + key); err != nil {
			return err
		}
		if err := g.Store.Delete(ctx, []string{key}); err != nil {
			return err
		}
	}
	return nil
}
