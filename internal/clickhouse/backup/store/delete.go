package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"instep/internal/wait"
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
	running, backups, err := s.allEntries(ctx)
	if err != nil {
		return Removal{}, err
	}
	entries := named(slices.Concat(running, backups), name)
	if len(entries) == 0 {
		return Removal{}, s.noSuchBackup(name)
	}
	return s.remove(ctx, entries, false)
}

// awaitSilence fails if a process is working on a backup. It waits to see if one that was has been killed.
func (s *Store) awaitSilence(ctx context.Context, name string) error {
	first := map[backupID]time.Time{}
	for began := time.Now(); time.Since(began) < silentAfter; {
		running, err := s.entries(ctx, runningFolder)
		running = named(running, name)
		if err != nil || !slices.ContainsFunc(running, (*entry).seemsAlive) {
			return err
		}
		for _, e := range running {
			if modified, seen := first[e.id]; seen && e.modified.After(modified) {
				return fmt.Errorf("backup %s is being made\n  nothing was removed; let it finish, or stop its create first", name)
			}
			first[e.id] = e.modified
		}
		if err := wait.Sleep(ctx, heartbeatEvery/8); err != nil {
			return err
		}
	}
	return nil
}

// remove takes some backups away, and then every piece that nothing needs.
func (s *Store) remove(ctx context.Context, entries []*entry, dryRun bool) (Removal, error) {
	removal := Removal{Backups: []string{}, DryRun: dryRun}
	going := keysOf(entries)
	sw, err := s.planSweep(ctx, going) // all that could refuse comes before the first change
	if err != nil {
		return removal, err
	}
	for _, e := range entries {
		if !slices.Contains(removal.Backups, e.id.name) {
			removal.Backups = append(removal.Backups, e.id.name)
		}
	}
	if dryRun {
		removal.Freed = sw.size()
		return removal, nil
	}
	deleteErr := s.files.Delete(ctx, going)
	// A manifest must not come back after a loss of power, when its parts have gone. That holds for
	// those that a failed delete has removed too.
	syncErr := s.files.Sync()
	if err := errors.Join(deleteErr, syncErr); err != nil {
		return removal, err
	}
	if err := sw.removePieces(ctx); err != nil {
		return removal, fmt.Errorf("%w\n  the next delete or prune removes the parts that are left", err)
	}
	removal.Freed = sw.size()
	return removal, s.files.Delete(ctx, sw.finishedLists())
}
