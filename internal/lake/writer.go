package lake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/google/uuid"

	"instep/internal/lake/catalog"
	"instep/internal/schema"
)

// Writer changes one table. Nothing that it does counts until it is committed, and it can go on from
// there. After an error it refuses all else. Only Load may run beside its other methods.
type Writer struct {
	// Table is the table as the writer has left it. Its Name and Location are those in the catalog.
	Table
	contents

	mu     sync.Mutex
	failed error
	read   bool // whether contents have been read
	// draft is the id under which the catalog hides it, if it is not yet a table. See NewDraft.
	draft   string
	settled bool

	changes
	// staged is the metadata that the next commit is for, and dirty says that something is not in it.
	staged string
	dirty  bool
	// fresh says that the last snapshot has not been staged.
	fresh bool
	// written are the files since the last commit, and obsolete those to remove after the next.
	written, obsolete []string
	migrated, changed bool
}

// Writer begins a change from this state of the table.
func (t *Table) Writer() *Writer {
	w := &Writer{Table: *t}
	w.Schemas, w.meta.Properties = slices.Clone(t.Schemas), maps.Clone(t.meta.Properties)
	w.meta.Schemas = slices.Clone(t.meta.Schemas)
	w.meta.Snapshots = slices.Clone(t.meta.Snapshots)
	w.meta.MetadataLog = slices.Clone(t.meta.MetadataLog)
	return w
}

// NewTable begins a table that is not in the catalog yet.
func (l *Lake) NewTable(table *schema.Table) (*Writer, error) {
	w := l.blank(newFolder(table.Name))
	plan, err := w.Plan(table, nil)
	if err != nil {
		return nil, err
	}
	return w, w.addSchema(plan)
}

func (l *Lake) blank(folder string) *Writer {
	w := &Writer{Table: Table{lake: l, folder: folder, meta: newMetadata(uuid.NewString())}, read: true, dirty: true}
	w.meta.Location = w.Folder()
	w.set(sweptProperty, strconv.FormatInt(time.Now().UnixMilli(), 10))
	return w
}

// harmless is an error after which the writer can go on.
type harmless struct{ error }

var errClosed = errors.New("the table is no longer being written")

// do runs a step that needs the table's contents.
func (w *Writer) do(ctx context.Context, step func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed == nil && !w.read {
		w.failed = w.overtaken(ctx, w.readContents(ctx))
	}
	if w.failed != nil {
		return w.failed
	}
	err := step()
	if h, ok := errors.AsType[harmless](err); ok {
		return h.error
	}
	w.failed = w.overtaken(ctx, err)
	return w.failed
}

// overtaken tells damage from a file that another writer has replaced and swept meanwhile.
func (t *Table) overtaken(ctx context.Context, err error) error {
	if !errors.Is(err, fs.ErrNotExist) || t.Location == "" || path.Base(path.Dir(t.Location)) != metadataPart {
		return err
	}
	if now, catalogErr := t.lake.Catalog.Table(ctx, t.Name); catalogErr == nil && now != t.Location {
		return fmt.Errorf("%s: %w", t.Name, catalog.ErrConflict)
	}
	return err
}

func (w *Writer) readContents(ctx context.Context) error {
	c, err := w.lake.contents(ctx, w.Current())
	if err != nil {
		return err
	}
	w.contents, w.read = *c, true
	if w.draft != "" {
		for _, f := range w.data {
			f.role = roleOf(f.key)
		}
	}
	return nil
}

// Failed is the error that has ended the writer, if one has.
func (w *Writer) Failed() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failed
}

// Changed reports whether the table has taken rows or a schema since its last commit.
func (w *Writer) Changed() bool { return w.changed }

// Close frees the writer's temporary files. What it has not committed is lost.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failed = errClosed
	w.forget()
}

// set changes a property. An empty value removes it.
func (w *Writer) set(property, value string) {
	if w.meta.Properties[property] == value {
		return
	}
	w.meta.Properties[property], w.dirty = value, true
	if value == "" {
		delete(w.meta.Properties, property)
	}
}

// Own says which copy feeds the table, with which generation, and for which table of its source.
func (w *Writer) Own(owner, generation string, holder schema.TableID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.set(ownerProperty, owner)
	w.set(generationProperty, generation)
	w.set(holderProperty, string(holder))
}

// addSchema makes a planned version the current one.
func (w *Writer) addSchema(p Plan) error {
	if p.Schema.Version <= len(w.Schemas) {
		return nil
	}
	ours, err := json.Marshal(p.Schema)
	if err != nil {
		return err
	}
	theirs, err := json.Marshal(p.Schema.iceberg())
	if err != nil {
		return err
	}
	w.Schemas, w.meta.Schemas, w.changed = append(w.Schemas, p.Schema), append(w.meta.Schemas, theirs), true
	w.meta.CurrentSchemaID, w.meta.LastColumnID = p.Schema.Version, max(w.meta.LastColumnID, p.lastField)
	w.set(schemaProperty+strconv.Itoa(p.Schema.Version), string(ours))
	return nil
}

// pending reports whether the files differ from those of the last snapshot.
func (w *Writer) pending() bool {
	return len(w.meta.Snapshots) == 0 || w.Current().Version != w.Schema().Version || w.Moved() ||
		slices.ContainsFunc(w.data, func(f *file) bool { return f.snapshot == 0 || f.removed || f.killed.count > 0 })
}

// flush makes a snapshot of the changes so far, if there are any.
func (w *Writer) flush(ctx context.Context) error {
	if err := w.resolve(ctx); err != nil || !w.pending() {
		return err
	}
	if w.Moved() && !slices.ContainsFunc(w.data, func(f *file) bool { return f.snapshot == 0 || f.killed.count > 0 }) {
		return w.snapshot(ctx, Moved)
	}
	if len(w.meta.Snapshots) == 0 {
		return w.snapshot(ctx, Created)
	}
	return w.snapshot(ctx, Written)
}

// snapshot records the files as they are. In a lake that has been moved, it also gives all of them
// their new locations.
func (w *Writer) snapshot(ctx context.Context, cause Cause) (err error) {
	if err := w.writeDeletes(ctx, w.staleDeletes(w.Moved())); err != nil {
		return err
	}
	// An id below 2^53 survives any parser of JSON.
	s := Snapshot{ID: 1<<52 + rand.Int64N(1<<52), SequenceNumber: w.meta.LastSequenceNumber + 1, Timestamp: time.Now().UnixMilli(), Version: w.Schema().Version}
	if len(w.meta.Snapshots) > 0 {
		s.Parent, s.Timestamp = w.Current().ID, max(s.Timestamp, w.Current().Timestamp+1)
	}
	s.Summary = w.summary(cause)
	s.ManifestList, err = w.writeManifests(ctx, &s)
	if err != nil {
		return fmt.Errorf("cannot write the manifests: %w", err)
	}
	w.data, w.deletes = slices.DeleteFunc(w.data, isRemoved), slices.DeleteFunc(w.deletes, isRemoved)
	w.meta.Snapshots, w.meta.LastSequenceNumber = append(w.meta.Snapshots, s), s.SequenceNumber
	w.migrated, w.meta.Location = w.migrated || w.Moved(), w.Folder()
	w.set(litterProperty, "true")
	w.dirty, w.fresh = true, true
	return nil
}

func (w *Writer) summary(cause Cause) map[string]string {
	counts := map[string]int64{
		"total-data-files": 0, "total-records": 0, "total-delete-files": 0, "total-position-deletes": 0, "total-equality-deletes": 0, "total-files-size": 0,
	}
	tally := func(list []*file, files, rows, gone string) {
		for _, f := range list {
			var prefixes []string
			switch {
			case !f.removed && f.snapshot == 0:
				prefixes = []string{"total-", "added-"}
			case !f.removed:
				prefixes = []string{"total-"}
			case f.snapshot != 0:
				prefixes = []string{gone}
			}
			for _, prefix := range prefixes {
				counts[prefix+files]++
				counts[prefix+rows] += f.rows
			}
			if !f.removed {
				counts["total-files-size"] += f.size
			}
		}
	}
	tally(w.data, "data-files", "records", "deleted-")
	tally(w.deletes, "delete-files", "position-deletes", "removed-")
	operation := "overwrite"
	switch takes := counts["deleted-data-files"]+counts["added-delete-files"]+counts["removed-delete-files"] > 0; {
	case cause == Compacted || cause == Moved:
		operation = "replace"
	case !takes:
		operation = "append"
	case counts["added-data-files"] == 0:
		operation = "delete"
	}
	summary := map[string]string{"operation": operation, causeKey: string(cause)}
	for key, n := range counts {
		summary[key] = strconv.FormatInt(n, 10)
	}
	return summary
}
