package backup

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"instep/internal/blob"
)

// format is the newest of the store's layout, its documents and its pieces.
const format = 2

// The store's folders.
const (
	partsFolder   = "parts"
	backupsFolder = "backups"
	runningFolder = "running"
	sweepsFolder  = "sweeps"
)

// Store holds backups.
type Store struct{ files blob.Store }

// OpenStore reads a folder's path, or a file:// or s3:// URL. It touches nothing.
func OpenStore(address string) (*Store, error) {
	at, err := blob.Parse(address, blob.ParseOptions{Noun: "store"})
	if err != nil {
		return nil, err
	}
	return &Store{at.Store()}, nil
}

func (s *Store) String() string { return s.files.URL() }

// document lists what is stored as JSON.
type document interface{ manifest | draft | doomed }

// envelope is what every release can read of a document.
type envelope struct {
	Format int             `json:"format"`
	SHA256 string          `json:"sha256"` // of the body, without the spaces between its tokens
	Body   json.RawMessage `json:"body"`
}

// newerError says that a later release has written a document.
type newerError struct {
	url           string
	format, known int
}

func (e newerError) Error() string {
	return fmt.Sprintf("%s has format %d, and this instep knows up to %d; use a newer instep", e.url, e.format, e.known)
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// nonce returns 16 characters that no other call does.
func nonce() string { return strings.ToLower(rand.Text()[:16]) }

func write[D document](ctx context.Context, s *Store, key string, d *D) error {
	body, err := json.Marshal(d)
	if err != nil {
		return err
	}
	e := envelope{Format: 1, SHA256: digest(body), Body: body}
	if m, ok := any(d).(*manifest); ok {
		e.Format = m.format()
	}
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
	if e.Format > format {
		return nil, newerError{s.url(key), e.Format, format}
	}
	d, body := new(D), bytes.NewBuffer(data[:0])
	if err == nil {
		err = json.Compact(body, e.Body)
	}
	if err == nil && digest(body.Bytes()) != e.SHA256 {
		err = errChecksum
	}
	if err == nil {
		err = json.Unmarshal(e.Body, d)
	}
	if m, ok := any(d).(*manifest); ok && err == nil {
		err = m.validate()
	}
	if err != nil {
		return nil, damagedError{s.url(key), err}
	}
	return d, nil
}

func (s *Store) url(key string) string { return s.files.URL() + "/" + key }

var errChecksum = errors.New("its checksum is wrong")

// damagedError says that a file could be read, and is not as it was written.
type damagedError struct {
	url   string
	cause error
}

func (e damagedError) Error() string { return e.url + " is corrupt: " + e.cause.Error() }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
