package store

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/piece"
	"instep/internal/clickhouse/backup/transfer"
)

// Verification is what a reading of all of a backup has found.
type Verification struct {
	Name   string   `json:"name"`
	Parts  int      `json:"parts"`
	Bytes  int64    `json:"bytes"`
	Faults []string `json:"faults"`
}

// Verify checks every checksum of a backup or, if the name is empty, of all that are complete.
func (s *Store) Verify(ctx context.Context, name string, opts transfer.Options) ([]Verification, error) {
	names, err := s.namesToVerify(ctx, name)
	if err != nil {
		return nil, err
	}
	var results []Verification
	checked := checkedPieces{}
	for _, name := range names {
		v, err := s.verify(ctx, name, checked, opts)
		if is[damagedError](err) {
			v.Faults = []string{err.Error()}
		} else if err != nil {
			return nil, err
		}
		results = append(results, v)
	}
	return results, nil
}

func (s *Store) namesToVerify(ctx context.Context, name string) (names []string, err error) {
	if name != "" {
		return []string{name}, nil
	}
	complete, err := s.complete(ctx)
	if err != nil {
		return nil, err
	}
	if len(complete) == 0 {
		return nil, fmt.Errorf("%s has no complete backup", s)
	}
	for _, e := range complete {
		if !slices.Contains(names, e.id.name) {
			names = append(names, e.id.name)
		}
	}
	return names, nil
}

func (s *Store) verify(ctx context.Context, name string, checked checkedPieces, opts transfer.Options) (Verification, error) {
	v := Verification{Name: name}
	_, m, err := s.Find(ctx, name)
	if err != nil {
		return v, err
	}
	v.Parts, v.Bytes = manifest.Measure(m.Objects)
	v.Faults, err = s.faults(ctx, m.Objects, checked, opts)
	return v, err
}

// Faults reads the pieces of some objects, and describes each that is corrupt or missing.
func (s *Store) Faults(ctx context.Context, objects []*manifest.Object, opts transfer.Options) ([]string, error) {
	return s.faults(ctx, objects, checkedPieces{}, opts)
}

// checkedPieces has the fault of each piece that has been read, or nil. Backups share pieces.
type checkedPieces map[manifest.Piece]error

func (s *Store) faults(ctx context.Context, objects []*manifest.Object, checked checkedPieces, opts transfer.Options) ([]string, error) {
	var unread []manifest.Piece
	meter := &transfer.Meter{Progress: opts.Progress}
	for _, p := range manifest.Parts(objects) {
		for _, stored := range p.Pieces {
			if _, ok := checked[stored]; !ok {
				checked[stored] = nil
				unread = append(unread, stored)
				meter.Total += stored.Size
			}
		}
	}
	var mu sync.Mutex
	err := transfer.Each(ctx, opts.Threads, unread, func(ctx context.Context, p manifest.Piece) error {
		err := s.Unpack(ctx, p, func(s piece.Segment, r io.Reader) error { return piece.CopyExactly(io.Discard, r, s.Size) })
		if err != nil && !is[damagedError](err) && !is[missingError](err) {
			return err
		}
		meter.Add(p.Size)
		mu.Lock()
		defer mu.Unlock()
		checked[p] = err
		return nil
	})
	faults := []string{}
	for o, p := range manifest.Parts(objects) {
		for _, stored := range p.Pieces {
			if fault := checked[stored]; fault != nil {
				faults = append(faults, fmt.Sprintf("part %s of %s: %s", p.Name, o.FullName(), fault))
			}
		}
	}
	return faults, err
}
