package backup

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
)

// Verdict is what a reading of all of a backup has found.
type Verdict struct {
	Name   string   `json:"name"`
	Parts  int      `json:"parts"`
	Bytes  int64    `json:"bytes"`
	Faults []string `json:"faults"`
}

// Verify checks every checksum of a backup or, if the name is empty, of all that are whole.
func (s *Store) Verify(ctx context.Context, name string, opts Options) ([]Verdict, error) {
	names := []string{name}
	if name == "" {
		whole, err := s.whole(ctx)
		if err != nil {
			return nil, err
		}
		if len(whole) == 0 {
			return nil, fmt.Errorf("%s has no complete backup", s)
		}
		names = nil
		for _, t := range whole {
			if !slices.Contains(names, t.name) {
				names = append(names, t.name)
			}
		}
	}
	var verdicts []Verdict
	checked := map[piece]error{}
	for _, name := range names {
		v := Verdict{Name: name, Faults: []string{}}
		_, m, err := s.find(ctx, name)
		if err == nil {
			v.Parts, v.Bytes = measure(m.Objects)
			v.Faults, err = s.faults(ctx, m.Objects, checked, opts)
		}
		if is[damagedError](err) {
			v.Faults = []string{err.Error()}
		} else if err != nil {
			return nil, err
		}
		verdicts = append(verdicts, v)
	}
	return verdicts, nil
}

// faults reads the pieces that have not been checked, and describes each that is corrupt or missing.
func (s *Store) faults(ctx context.Context, objects []*object, checked map[piece]error, opts Options) ([]string, error) {
	var unread []piece
	progress := &meter{tell: opts.Progress}
	for _, p := range partsOf(objects) {
		for _, piece := range p.Pieces {
			if _, ok := checked[piece]; !ok {
				checked[piece], unread = nil, append(unread, piece)
				progress.total += piece.Size
			}
		}
	}
	var mu sync.Mutex
	err := each(ctx, opts.Threads, unread, func(ctx context.Context, p piece) error {
		err := s.unpack(ctx, p, func(s segment, r io.Reader) error { return copyExactly(io.Discard, r, s.Size) })
		if err != nil && !is[damagedError](err) && !is[missingError](err) {
			return err
		}
		progress.add(p.Size)
		mu.Lock()
		defer mu.Unlock()
		checked[p] = err
		return nil
	})
	faults := []string{}
	for o, p := range partsOf(objects) {
		for _, piece := range p.Pieces {
			if fault := checked[piece]; fault != nil {
				faults = append(faults, fmt.Sprintf("part %s of %s: %s", p.Name, o.name(), fault))
			}
		}
	}
	return faults, err
}
