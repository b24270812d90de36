package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"instep/internal/clickhouse/backup/manifest"
	"instep/internal/clickhouse/backup/piece"
)

// sweep removes the pieces that nothing needs. It takes the steps a to d of the package's doc.
type sweep struct {
	store *Store
	// present are the keys of all pieces, and unneeded the sizes of those that no document so far needs.
	present  map[string]bool
	unneeded map[string]int64
	// seen are the claims and manifests that have been read. None ever changes.
	seen map[string]bool
	// earlier are the delete lists of other sweeps, and list the key of its own, once it has one.
	earlier map[string]*deleteList
	list    string
}

// planSweep finds the pieces that nothing would need without some documents. It changes nothing.
func (s *Store) planSweep(ctx context.Context, going []string) (*sweep, error) {
	earlier, err := s.deleteLists(ctx)
	if err != nil {
		return nil, err
	}
	files, err := s.files.List(ctx, piece.Folder)
	if err != nil {
		return nil, err
	}
	sw := &sweep{store: s, present: map[string]bool{}, unneeded: map[string]int64{}, seen: map[string]bool{}, earlier: earlier}
	for _, f := range files {
		if _, ours := piece.ParseUploadKey(f.Key); ours {
			sw.present[f.Key] = true
			sw.unneeded[f.Key] = f.Size
		}
	}
	if err := sw.keepNeeded(ctx, going); err != nil {
		return nil, fmt.Errorf("%w\n  nothing was removed", err)
	}
	return sw, nil
}

func (s *Store) deleteLists(ctx context.Context) (map[string]*deleteList, error) {
	files, err := s.files.List(ctx, sweepsFolder)
	if err != nil {
		return nil, err
	}
	lists := map[string]*deleteList{}
	for _, f := range files {
		if name, ok := strings.CutSuffix(strings.TrimPrefix(f.Key, sweepsFolder+"/"), ".json"); !ok || !only(name, alphanumerics) {
			continue
		}
		list, err := read[deleteList](ctx, s, f.Key)
		switch {
		case err == nil:
			lists[f.Key] = list
		case is[damagedError](err):
			return nil, fmt.Errorf("%w\n  remove that file while no delete or prune is running", err)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return lists, nil
}

// size is that of the unneeded pieces, in bytes.
func (sw *sweep) size() (bytes int64) {
	for _, size := range sw.unneeded {
		bytes += size
	}
	return bytes
}

// removePieces writes a delete list, and removes the pieces that have not come to be needed before that.
func (sw *sweep) removePieces(ctx context.Context) error {
	if len(sw.unneeded) == 0 {
		return nil
	}
	sw.list = sweepsFolder + "/" + nonce() + ".json"
	if err := write(ctx, sw.store, sw.list, 1, &deleteList{slices.Collect(maps.Keys(sw.unneeded))}); err != nil {
		return err
	}
	if err := sw.keepNeeded(ctx, nil); err != nil {
		return err
	}
	return sw.store.files.Delete(ctx, slices.Collect(maps.Keys(sw.unneeded)))
}

// finishedLists returns the delete lists that have no more use after removePieces: its own, and any other
// whose keys have all gone, since a key never comes back.
func (sw *sweep) finishedLists() (finished []string) {
	if sw.list != "" {
		finished = append(finished, sw.list)
	}
	remains := func(key string) bool {
		_, removed := sw.unneeded[key]
		return sw.present[key] && !removed
	}
	for key, list := range sw.earlier {
		if !slices.ContainsFunc(list.Keys, remains) {
			finished = append(finished, key)
		}
	}
	return finished
}

// keepNeeded takes out of unneeded what the claims and then the manifests need, but for those that are going.
func (sw *sweep) keepNeeded(ctx context.Context, going []string) error {
	if err := sw.visit(ctx, runningFolder, backupID.claimKey, going, sw.readClaim); err != nil {
		return err
	}
	return sw.visit(ctx, backupsFolder, backupID.manifestKey, going, sw.readManifest)
}

// documentReader reads a claim or a manifest, and returns a function that keeps its pieces.
type documentReader func(ctx context.Context, key string) (keep func(), err error)

// visit reads a folder's documents that it has not seen. One that is going is read too, since a later
// format must be refused.
func (sw *sweep) visit(ctx context.Context, folder string, keyOf func(backupID) string, going []string, read documentReader) error {
	entries, err := sw.store.entries(ctx, folder)
	if err != nil {
		return err
	}
	for _, e := range entries {
		key := keyOf(e.id)
		if !e.hasDocument || sw.seen[key] {
			continue
		}
		keep, err := read(ctx, key)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case slices.Contains(going, key) && (err == nil || is[damagedError](err)):
		case is[damagedError](err):
			return fmt.Errorf("%w\n  so it is unknown which parts backup %s needs; put that file right, or delete that backup first",
				err, e.id.name)
		case err != nil:
			return err
		default:
			sw.seen[key] = true
			keep()
		}
	}
	return nil
}

func (sw *sweep) readClaim(ctx context.Context, key string) (keep func(), err error) {
	c, err := read[claim](ctx, sw.store, key)
	return func() {
		claimed := map[string]bool{}
		for _, id := range c.Parts {
			claimed[id] = true
		}
		maps.DeleteFunc(sw.unneeded, func(key string, _ int64) bool {
			slot, _ := piece.ParseUploadKey(key)
			return claimed[slot.PartID()]
		})
	}, err
}

func (sw *sweep) readManifest(ctx context.Context, key string) (keep func(), err error) {
	m, err := sw.store.readManifest(ctx, key)
	return func() {
		for _, p := range manifest.Parts(m.Objects) {
			for _, stored := range p.Pieces {
				delete(sw.unneeded, stored.Key)
			}
		}
	}, err
}
