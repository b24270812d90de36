package blob

import (
	"context"
	"errors"
	"io"
)

// ErrReadOnly is the answer to any write to a lake that was opened for reading.
var ErrReadOnly = errors.New("the lake is open read-only")

// ReadOnly returns a store that refuses every write.
func ReadOnly(s Store) Store { return readOnly{s} }

// readOnly does not embed the store, so that a new method cannot slip through.
type readOnly struct{ store Store }

func (r readOnly) URL() string { return r.store.URL() }

func (r readOnly) Open(ctx context.Context, key string) (File, error) { return r.store.Open(ctx, key) }

func (r readOnly) Stream(ctx context.Context, key string) (io.ReadCloser, error) {
	return r.store.Stream(ctx, key)
}

func (r readOnly) Read(ctx context.Context, key string) ([]byte, error) {
	return r.store.Read(ctx, key)
}

func (r readOnly) List(ctx context.Context, folder string) ([]Entry, error) {
	return r.store.List(ctx, folder)
}

func (readOnly) Create(context.Context, string) (Upload, error)           { return nil, ErrReadOnly }
func (readOnly) Write(context.Context, string, []byte) error              { return ErrReadOnly }
func (readOnly) Put(context.Context, string, func(io.Writer) error) error { return ErrReadOnly }
func (readOnly) Copy(context.Context, string, string) error               { return ErrReadOnly }
func (readOnly) Sync() error                                              { return ErrReadOnly }
func (readOnly) Delete(context.Context, []string) error                   { return ErrReadOnly }
