// Package store keeps backups in a folder or on S3, and shares their parts among them.
//
//	parts/ID-N-NONCE           piece N of the part whose content has the digest ID
//	backups/NAME~UNIQUE.json   a manifest, which names pieces by their keys
//	running/NAME~UNIQUE.json   a claim: the IDs that an unfinished backup may use
//	running/NAME~UNIQUE.beat   a heartbeat, rewritten while its process lives
//	sweeps/NONCE.json          a delete list: the keys that a delete or a prune is about to remove
//
// # Why nothing needed is removed
//
// There is no lock, and safety rests on no clock: a process may stall for any time at any step. The
// store must only show a finished write to the next read or list.
//
//	create                                  sweep
//	1. write the claim                      a. write the delete list
//	2. read the delete lists                b. read the claims, and then the manifests
//	3. list the pieces                      c. remove the listed keys that none of them needs
//	4. upload what is missing or listed     d. remove the list
//	5. write the manifest
//	6. see that the claim is there; remove it
//
// If step 2 misses a list, then either (a) came after 1, so that (b) finds the claim or the manifest,
// or (d) came before 2, so that 3 sees what (c) has left. An upload has a key that was never used, so
// a sweep that wakes up late cannot hit it. Clocks decide only when a claim counts as abandoned. If
// that is wrong, step 6 finds it gone, and the backup takes its manifest back and fails.
package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"instep/internal/blob"
	"instep/internal/clickhouse/backup/manifest"
)

// The store's folders, beside piece.Folder.
const (
	backupsFolder = "backups"
	runningFolder = "running"
	sweepsFolder  = "sweeps"
)

// Store holds backups.
type Store struct{ files blob.Store }

// New returns the store that some files make up.
func New(files blob.Store) *Store { return &Store{files} }

// Open reads a folder's path, or a file:// or s3:// URL. It touches nothing.
func Open(address string) (*Store, error) {
	at, err := blob.Parse(address, blob.ParseOptions{Noun: "store"})
	if err != nil {
		return nil, err
	}
	return New(at.Store()), nil
}

func (s *Store) String() string { return s.files.URL() }

func (s *Store) url(key string) string { return s.files.URL() + "/" + key }

// Find returns the manifest of a complete backup, and an id that no other backup of that name has.
func (s *Store) Find(ctx context.Context, name string) (id string, _ *manifest.Manifest, _ error) {
	complete, err := s.complete(ctx)
	if err != nil {
		return "", nil, err
	}
	if found := named(complete, name); len(found) > 0 {
		last := found[len(found)-1].id
		m, err := s.readManifest(ctx, last.manifestKey())
		return last.unique, m, err
	}
	running, err := s.entries(ctx, runningFolder)
	if err != nil {
		return "", nil, err
	}
	if len(named(running, name)) > 0 {
		return "", nil, fmt.Errorf("backup %s in %s is incomplete\n  if its create has ended, run that again to finish it", name, s)
	}
	return "", nil, s.noSuchBackup(name)
}

func (s *Store) noSuchBackup(name string) error {
	return fmt.Errorf("%s has no backup %s\n  instep backup list shows those that it has", s, name)
}

// nonce returns 16 characters that no other call does.
func nonce() string { return strings.ToLower(rand.Text()[:16]) }

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
