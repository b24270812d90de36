package maintenance

import (
	"context"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"

	"instep/internal/blob"
	"instep/internal/lake/manifest"
	"instep/internal/lake/metadata"
	"instep/internal/lake/warehouse"
)

const (
	// readersGrace is how long a file stays after it is written, for the queries that have planned on it.
	readersGrace = time.Hour
	// sweepEvery is the time between sweeps, each of which reads all manifests.
	sweepEvery = 15 * time.Minute
)

// SweepDue reports whether a sweep may find something, and the last was long enough ago.
func SweepDue(t *metadata.Table, now time.Time) bool {
	last := time.UnixMilli(t.Number(metadata.SweptProperty))
	if now.Sub(last) < min(sweepEvery, t.Retention()) {
		return false
	}
	return t.Properties[metadata.OrphansProperty] != "" || t.HasExpired(now)
}

// Reachable returns the keys of all that a table's metadata refers to, and of the metadata files at some locations.
func Reachable(ctx context.Context, r manifest.Reader, t *metadata.Table, locations ...string) (map[string]bool, error) {
	reachable := map[string]bool{}
	reach := func(location string) {
		if key, err := warehouse.KeyOf(location); err == nil {
			reachable[key] = true
		}
	}
	for _, location := range locations {
		reach(location)
	}
	for _, logged := range t.MetadataLog {
		reach(logged.File)
	}
	var mu sync.Mutex
	manifests := map[string]iceberg.ManifestFile{}
	err := warehouse.InParallel(ctx, len(t.Snapshots), func(ctx context.Context, i int) error {
		entries, err := r.Entries(ctx, t.Snapshots[i])
		mu.Lock()
		defer mu.Unlock()
		reach(t.Snapshots[i].ManifestList)
		for _, entry := range entries {
			reach(entry.FilePath())
			manifests[entry.FilePath()] = entry
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	entries := slices.Collect(maps.Values(manifests))
	err = warehouse.InParallel(ctx, len(entries), func(ctx context.Context, i int) error {
		m, err := r.Manifest(ctx, entries[i])
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, f := range m.Files {
			reachable[f.Key] = true
		}
		return nil
	})
	return reachable, err
}

// Sweep says which files of a table's folder must stay.
type Sweep struct {
	Reachable map[string]bool
	// DraftFolders hold the drafts that are in use.
	DraftFolders []string
	// KnowsDrafts is true for the copy that owns the table. Anyone else leaves alone the drafts of any
	// generation later than the table's Generation.
	KnowsDrafts bool
	Generation  string
	// Files that were written less than OlderThan before Now stay for their readers, up to an hour.
	Now       time.Time
	OlderThan time.Duration
}

// Orphans are files of instep's that nothing refers to.
type Orphans struct {
	Keys []string
	Size int64
	// More says that others have been left for a later sweep.
	More bool
}

// Orphans picks the files to remove from a listing of the folder.
func (s Sweep) Orphans(listed []blob.Entry) (o Orphans) {
	for _, e := range listed {
		switch {
		case s.Reachable[e.Key] || !warehouse.IsOurs(e.Key) || slices.Contains(s.DraftFolders, path.Dir(e.Key)):
		case s.mayBeDraft(e.Key) || s.mayBeRead(e):
			o.More = true
		default:
			o.Keys = append(o.Keys, e.Key)
			o.Size += e.Size
		}
	}
	return o
}

func (s Sweep) mayBeRead(e blob.Entry) bool {
	return s.OlderThan > 0 && s.Now.Sub(e.Modified) < min(s.OlderThan, readersGrace)
}

func (s Sweep) mayBeDraft(key string) bool {
	id, ok := warehouse.DraftOf(key)
	return !s.KnowsDrafts && ok && slices.Compare(ordinal(id), ordinal(s.Generation)) > 0
}

// ordinal orders the ids of a copy's generations, which are an epoch and a count.
func ordinal(id string) (numbers []int) {
	for part := range strings.SplitSeq(id, "_") {
		n, _ := strconv.Atoi(part) // any other id comes first
		numbers = append(numbers, n)
	}
	return numbers
}
