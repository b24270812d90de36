package lake

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"

	"instep/internal/schema"
)

// DefaultRetention is how long a table keeps its earlier states unless it is told otherwise.
const DefaultRetention = 7 * 24 * time.Hour

const (
	// unthinned is the number of snapshots up to which all stay for as long as the retention.
	unthinned = 100
	// readersPatience is how long a file stays after it is written, for the queries that have planned on it.
	readersPatience = time.Hour
	// sweepEvery is the time between sweeps, each of which reads all manifests.
	sweepEvery = 15 * time.Minute
)

// Retention is how long the table keeps a state after the next has replaced it.
func (t *Table) Retention() time.Duration {
	if t.meta.Properties[retentionProperty] == "" {
		return DefaultRetention
	}
	return time.Duration(t.meta.number(retentionProperty)) * time.Millisecond
}

// SetRetention sets it.
func (w *Writer) SetRetention(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if d != w.Retention() {
		w.set(retentionProperty, strconv.FormatInt(d.Milliseconds(), 10))
	}
}

// grain is the time within which one snapshot of an age is kept. Every commit writes the whole list,
// so a week of commits a second apart cannot stay.
func grain(age time.Duration) time.Duration {
	switch {
	case age < 5*time.Minute:
		return time.Millisecond
	case age < time.Hour:
		return time.Minute
	case age < DefaultRetention:
		return time.Hour
	}
	return 24 * time.Hour
}

// surviving returns the snapshots that have not expired. The last state before each change of schema
// and each load is never thinned out.
func surviving(all []Snapshot, now time.Time, retention time.Duration) (kept []Snapshot) {
	for i, s := range all[:len(all)-1] {
		next := all[i+1]
		age := max(now.Sub(next.Time()), 0)
		thinned := len(all) > unthinned && s.Version == next.Version && next.Cause() != Loaded &&
			s.Time().Truncate(grain(age)).Equal(next.Time().Truncate(grain(age)))
		if age < retention && !thinned {
			kept = append(kept, s)
		}
	}
	return append(kept, all[len(all)-1])
}

func (w *Writer) expire(now time.Time, retention time.Duration) {
	if kept := surviving(w.meta.Snapshots, now, retention); len(kept) < len(w.meta.Snapshots) {
		w.meta.Snapshots, w.dirty = kept, true
		w.set(litterProperty, "true")
	}
}

// SweepDue reports whether a sweep may find something, and the last was long enough ago.
func (t *Table) SweepDue() bool {
	now := time.Now()
	return now.Sub(time.UnixMilli(t.meta.number(sweptProperty))) >= min(sweepEvery, t.Retention()) &&
		(t.meta.Properties[litterProperty] != "" || len(surviving(t.meta.Snapshots, now, t.Retention())) < len(t.meta.Snapshots))
}

// Swept is what a sweep has removed.
type Swept struct {
	Snapshots, Files int
	Size             int64
}

// Sweep expires the states that were replaced longer ago than some time, commits, and removes the
// files that nothing needs. The copy that owns the table gives its fence and its drafts. Anyone else
// leaves alone what may be a draft.
func (w *Writer) Sweep(ctx context.Context, olderThan time.Duration, fence Fence, drafts []*Writer) (swept Swept, err error) {
	before := len(w.meta.Snapshots)
	if err := w.Stage(ctx, ""); err != nil {
		return swept, err
	}
	now := time.Now()
	listed, err := w.lake.store.List(ctx, w.folder)
	if err != nil {
		return swept, err
	}
	w.expire(now, olderThan)
	needed, err := w.needed(ctx)
	if err != nil {
		return swept, err
	}
	var keys []string
	var litter string
	for _, e := range listed {
		switch {
		case needed[e.Key] || !isOurs(e.Key) || inDraft(e.Key, drafts):
		case fence.Owner == "" && w.mayBeDraft(e.Key), olderThan > 0 && now.Sub(e.Modified) < min(olderThan, readersPatience):
			litter = "true"
		default:
			keys, swept.Size = append(keys, e.Key), swept.Size+e.Size
		}
	}
	swept.Snapshots, swept.Files = max(before-len(w.meta.Snapshots), 0), len(keys)
	w.set(litterProperty, litter)
	w.set(sweptProperty, strconv.FormatInt(max(now.UnixMilli(), w.meta.number(sweptProperty)+1), 10))
	if err := w.CommitAlone(ctx, w.Name, fence); err != nil {
		return Swept{}, err
	}
	return swept, w.lake.store.Delete(ctx, keys)
}

// ordinal orders the ids of a copy's generations, which are an epoch and a count.
func ordinal(id string) (numbers []int) {
	for part := range strings.SplitSeq(id, "_") {
		n, _ := strconv.Atoi(part) // any other id comes first
		numbers = append(numbers, n)
	}
	return numbers
}

// mayBeDraft reports whether a file is of a later generation than the one that the table shows.
func (t *Table) mayBeDraft(key string) bool {
	id, ok := strings.CutPrefix(path.Base(path.Dir(key)), draftPart)
	return ok && slices.Compare(ordinal(id), ordinal(t.Generation())) > 0
}

// needed returns the keys of all that the table refers to.
func (w *Writer) needed(ctx context.Context) (map[string]bool, error) {
	var mu sync.Mutex
	needed, manifests := map[string]bool{}, map[string]iceberg.ManifestFile{}
	need := func(location string) {
		if key, err := keyOf(location); err == nil {
			needed[key] = true
		}
	}
	need(w.Location)
	need(w.staged)
	for _, logged := range w.meta.MetadataLog {
		need(logged.File)
	}
	if err := inParallel(ctx, len(w.meta.Snapshots), func(ctx context.Context, i int) error {
		list, err := w.lake.readManifestList(ctx, w.meta.Snapshots[i])
		mu.Lock()
		defer mu.Unlock()
		need(w.meta.Snapshots[i].ManifestList)
		for _, entry := range list {
			need(entry.FilePath())
			manifests[entry.FilePath()] = entry
		}
		return err
	}); err != nil {
		return nil, err
	}
	entries := slices.Collect(maps.Values(manifests))
	return needed, inParallel(ctx, len(entries), func(ctx context.Context, i int) error {
		m, err := w.lake.readManifest(ctx, entries[i])
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		for _, f := range m.files {
			needed[f.key] = true
		}
		return nil
	})
}

func (w *Writer) fields(property string) (fields []int) {
	_ = json.Unmarshal([]byte(w.meta.Properties[property]), &fields) // one that is not set lists none
	return fields
}

func (w *Writer) setFields(property string, fields []int) {
	text, _ := json.Marshal(fields) // numbers cannot fail
	w.set(property, string(text))
}

// Exclude notes the columns of which Purge must leave no value. That is stored, since by then the table
// may follow another of its source, to which the ids mean nothing.
func (w *Writer) Exclude(source schema.TableID, columns []schema.ColumnID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(columns) == 0 {
		return
	}
	fields := w.fields(excludedProperty)
	for _, s := range w.Schemas {
		for _, c := range s.Columns {
			if s.Source == source && slices.Contains(columns, c.ID) && !slices.Contains(fields, c.Field) {
				fields = append(fields, c.Field)
				w.setFields(excludedProperty, fields)
			}
		}
	}
}

// Purge leaves no value of the excluded columns in any file. If a version has had one of them, that
// costs the table all its earlier states.
func (w *Writer) Purge(ctx context.Context, fence Fence, drafts []*Writer) error {
	purged := w.fields(purgedProperty)
	fields := slices.DeleteFunc(w.fields(excludedProperty), func(field int) bool { return slices.Contains(purged, field) })
	has := func(s *Schema) bool {
		return slices.ContainsFunc(s.Columns, func(c Column) bool { return slices.Contains(fields, c.Field) })
	}
	if len(fields) == 0 {
		return nil
	}
	if has(w.Schema()) {
		return errors.New("a column that the table shows cannot be purged")
	}
	if err := w.do(ctx, func() error {
		if files := slices.DeleteFunc(slices.Clone(w.data), func(f *file) bool { return !has(w.Schemas[f.version-1]) }); len(files) > 0 {
			if err := w.compact(ctx, files); err != nil {
				return err
			}
		}
		// The entries of removed files hold the bounds of their values.
		for _, m := range w.manifests {
			m.stale = true
		}
		return w.snapshot(ctx, Compacted)
	}); err != nil {
		return err
	}
	if _, err := w.Sweep(ctx, 0, fence, drafts); err != nil {
		return err
	}
	w.setFields(purgedProperty, append(purged, fields...))
	return w.CommitAlone(ctx, w.Name, fence)
}

// discard removes the files of a writer that surely has not committed.
func (w *Writer) discard(ctx context.Context) {
	w.Close()
	_ = w.lake.store.Delete(context.WithoutCancel(ctx), w.written) // else a sweep will
}
