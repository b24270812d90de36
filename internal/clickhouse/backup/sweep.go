package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
)

// Removal is what a delete or a prune has removed.
type Removal struct {
	Backups []string `json:"removed"`
	Freed   int64    `json:"freed_bytes"`
	// DryRun says that it is what would be removed.
	DryRun bool `json:"dry_run,omitempty"`
}

// Delete removes a backup, whole or not, and the parts that no other needs.
func (s *Store) Delete(ctx context.Context, name string) (Removal, error) {
	if err := s.awaitSilence(ctx, name); err != nil {
		return Removal{}, err
	}
	running, backups, err := s.allTraces(ctx)
	if err != nil {
		return Removal{}, err
	}
	traces := named(slices.Concat(running, backups), name)
	if len(traces) == 0 {
		return Removal{}, s.noSuchBackup(name)
	}
	return s.remove(ctx, traces, false)
}

// allTraces lists the drafts first, so that a backup which finishes meanwhile is in one of the lists.
func (s *Store) allTraces(ctx context.Context) (running, backups []*trace, err error) {
	running, err = s.traces(ctx, runningFolder)
	if err == nil {
		backups, err = s.traces(ctx, backupsFolder)
	}
	return running, backups, err
}

// doomed lists the keys that a sweep may remove at any time from now on.
type doomed struct {
	Keys []string `json:"keys"`
}

func (s *Store) doomedLists(ctx context.Context) (map[string]*doomed, error) {
	entries, err := s.files.List(ctx, sweepsFolder)
	lists := map[string]*doomed{}
	for _, e := range entries {
		if name, ok := strings.CutSuffix(strings.TrimPrefix(e.Key, sweepsFolder+"/"), ".json"); !ok || !only(name, alphanumerics) {
			continue
		}
		switch list, err := read[doomed](ctx, s, e.Key); {
		case err == nil:
			lists[e.Key] = list
		case is[damagedError](err):
			return nil, fmt.Errorf("%w\n  remove that file while no delete or prune is running", err)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return lists, err
}

// remove takes the traces away, and then every piece that nothing needs.
func (s *Store) remove(ctx context.Context, traces []*trace, dryRun bool) (Removal, error) {
	removal, going := Removal{Backups: []string{}, DryRun: dryRun}, keysOf(traces)
	// All that could refuse comes before the first change.
	earlier, err := s.doomedLists(ctx)
	if err != nil {
		return removal, err
	}
	entries, err := s.files.List(ctx, partsFolder)
	if err != nil {
		return removal, err
	}
	present := make(map[string]int64, len(entries))
	for _, e := range entries {
		if _, ours := readUploadKey(e.Key); ours {
			present[e.Key] = e.Size
		}
	}
	unneeded, seen := maps.Clone(present), map[string]bool{}
	if err := s.spare(ctx, unneeded, going, seen); err != nil {
		return removal, fmt.Errorf("%w\n  nothing was removed", err)
	}
	for _, t := range traces {
		if !slices.Contains(removal.Backups, t.name) {
			removal.Backups = append(removal.Backups, t.name)
		}
	}
	if dryRun {
		for _, size := range unneeded {
			removal.Freed += size
		}
		return removal, nil
	}
	// A manifest must not come back after a loss of power, when its parts have gone.
	if err := errors.Join(s.files.Delete(ctx, going), s.files.Sync()); err != nil {
		return removal, err
	}
	var finished []string
	if len(unneeded) > 0 {
		list := sweepsFolder + "/" + nonce() + ".json"
		if err := s.sweep(ctx, list, unneeded, seen); err != nil {
			return removal, fmt.Errorf("%w\n  the next delete or prune removes the parts that are left", err)
		}
		finished = append(finished, list)
	}
	for key, size := range unneeded {
		removal.Freed += size
		delete(present, key)
	}
	// Another's list has no more use once its keys have gone, since they never come back.
	for key, list := range earlier {
		if !slices.ContainsFunc(list.Keys, func(key string) bool { _, there := present[key]; return there }) {
			finished = append(finished, key)
		}
	}
	return removal, s.files.Delete(ctx, finished)
}

// sweep dooms pieces, and removes those that have not come to be needed before that.
func (s *Store) sweep(ctx context.Context, list string, unneeded map[string]int64, seen map[string]bool) error {
	if err := write(ctx, s, list, &doomed{slices.Collect(maps.Keys(unneeded))}); err != nil {
		return err
	}
	if err := s.spare(ctx, unneeded, nil, seen); err != nil {
		return err
	}
	return s.files.Delete(ctx, slices.Collect(maps.Keys(unneeded)))
}

// spare takes out of a set the keys that a draft or a manifest needs, unless that is going. It
// passes over the documents that it has seen before, since none ever changes.
func (s *Store) spare(ctx context.Context, unneeded map[string]int64, going []string, seen map[string]bool) error {
	err := visit(ctx, s, runningFolder, attempt.draftKey, going, seen, func(d *draft) {
		claimed := map[string]bool{}
		for _, id := range d.Parts {
			claimed[id] = true
		}
		maps.DeleteFunc(unneeded, func(key string, _ int64) bool {
			at, _ := readUploadKey(key)
			return claimed[at.part()]
		})
	})
	if err != nil {
		return err
	}
	return visit(ctx, s, backupsFolder, attempt.manifestKey, going, seen, func(m *manifest) {
		for _, p := range partsOf(m.Objects) {
			for _, piece := range p.Pieces {
				delete(unneeded, piece.Key)
			}
		}
	})
}

func visit[D document](ctx context.Context, s *Store, folder string, keyOf func(attempt) string, going []string, seen map[string]bool, use func(*D)) error {
	traces, err := s.traces(ctx, folder)
	for _, t := range traces {
		key := keyOf(t.attempt)
		if !t.document || seen[key] {
			continue
		}
		switch d, err := read[D](ctx, s, key); {
		case errors.Is(err, fs.ErrNotExist), slices.Contains(going, key) && (err == nil || is[damagedError](err)):
		case is[damagedError](err):
			return fmt.Errorf("%w\n  so it is unknown which parts backup %s needs; put that file right, or delete that backup first", err, t.name)
		case err != nil:
			return err
		default:
			seen[key] = true
			use(d)
		}
	}
	return err
}
