package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"instep/internal/clickhouse/backup/manifest"
)

// newestFormat numbers the store's layout, its documents and its pieces. Only a manifest is ever written above format 1.
const newestFormat = 2

// claim keeps every piece of some parts, present or future, from being swept.
type claim struct {
	Parts []string `json:"parts"`
}

// deleteList has the keys that a sweep may remove at any time from now on.
type deleteList struct {
	Keys []string `json:"keys"`
}

// document is what is stored as JSON. None ever changes.
type document interface {
	manifest.Manifest | claim | deleteList
}

// envelope is what every release can read of a document.
type envelope struct {
	Format int             `json:"format"`
	SHA256 string          `json:"sha256"` // of the body, without the spaces between its tokens
	Body   json.RawMessage `json:"body"`
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func write[D document](ctx context.Context, s *Store, key string, format int, d *D) error {
	body, err := json.Marshal(d)
	if err != nil {
		return err
	}
	e := envelope{Format: format, SHA256: digest(body), Body: body}
	return s.files.Put(ctx, key, func(w io.Writer) error { return json.NewEncoder(w).Encode(e) })
}

// read returns an fs.ErrNotExist for a document that is not there.
func read[D document](ctx context.Context, s *Store, key string) (*D, error) {
	data, err := s.files.Read(ctx, key)
	if err != nil {
		return nil, err
	}
	var e envelope
	err = json.Unmarshal(data, &e)
	if e.Format > newestFormat {
		return nil, NewerFormatError{s.url(key), e.Format, newestFormat}
	}
	if err != nil {
		return nil, damagedError{s.url(key), err}
	}
	body := bytes.NewBuffer(data[:0])
	if err := json.Compact(body, e.Body); err != nil {
		return nil, damagedError{s.url(key), err}
	}
	if digest(body.Bytes()) != e.SHA256 {
		return nil, damagedError{s.url(key), errors.New("its checksum is wrong")}
	}
	d := new(D)
	if err := json.Unmarshal(e.Body, d); err != nil {
		return nil, damagedError{s.url(key), err}
	}
	return d, nil
}

func (s *Store) readManifest(ctx context.Context, key string) (*manifest.Manifest, error) {
	m, err := read[manifest.Manifest](ctx, s, key)
	if err != nil {
		return nil, err
	}
	if err := m.Validate(); err != nil {
		return nil, damagedError{s.url(key), err}
	}
	return m, nil
}

// NewerFormatError says that a later release has written something.
type NewerFormatError struct {
	What          string
	Format, Known int
}

func (e NewerFormatError) Error() string {
	return fmt.Sprintf("%s has format %d, and this instep knows up to %d; use a newer instep", e.What, e.Format, e.Known)
}

// damagedError says that a file could be read, and is not as it was written.
type damagedError struct {
	url   string
	cause error
}

func (e damagedError) Error() string { return e.url + " is corrupt: " + e.cause.Error() }
