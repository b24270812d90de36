package lake

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"instep/internal/lake/catalog"
	"instep/internal/schema"
)

// keptMetadataFiles are the earlier ones that stay, for readers who have just looked the table up.
const keptMetadataFiles = 32

// Stage writes all that the next commit needs. Position is the place in a source's log that the
// rows stand for, or is empty if that has not changed.
func (w *Writer) Stage(ctx context.Context, position string) error {
	w.mu.Lock()
	idle := w.failed == nil && !w.read && !w.Moved()
	w.mu.Unlock()
	if idle { // its contents are not needed, and may be damaged
		return w.writeMetadata(ctx, position)
	}
	return w.do(ctx, func() error {
		if err := w.flush(ctx); err != nil {
			return err
		}
		return w.writeMetadata(ctx, position)
	})
}

func (w *Writer) writeMetadata(ctx context.Context, position string) error {
	if !w.dirty {
		return nil
	}
	m := &w.meta
	// Only the last snapshot has the position. One before it may lie within a transaction of the source.
	position = cmp.Or(position, m.Properties[positionProperty])
	if position != "" && w.fresh {
		w.set(positionProperty, position)
		w.Current().Summary[positionProperty] = position
	}
	if w.draft != "" {
		m.Snapshots = m.Snapshots[len(m.Snapshots)-1:]
	}
	w.expire(time.Now(), w.Retention())
	number := 0
	if w.Location != "" {
		previous, _, _ := strings.Cut(path.Base(w.Location), "-")
		number, _ = strconv.Atoi(previous) // it only sorts the files for people
		number++
		if w.staged == "" {
			m.MetadataLog = append(m.MetadataLog, loggedFile{w.Location, m.LastUpdated})
		}
	}
	for ; len(m.MetadataLog) > keptMetadataFiles; m.MetadataLog = m.MetadataLog[1:] {
		if key, err := keyOf(m.MetadataLog[0].File); err == nil {
			w.obsolete = append(w.obsolete, key)
		}
	}
	if superseded, err := keyOf(w.staged); err == nil {
		w.obsolete = append(w.obsolete, superseded)
	}
	key := w.newKey(metadataPart, fmt.Sprintf("%05d", number), ".metadata.json")
	m.Properties[formatProperty], m.Properties[fileProperty] = strconv.Itoa(Format), path.Base(key)
	m.LastUpdated = max(time.Now().UnixMilli(), m.LastUpdated, w.Current().Timestamp)
	m.link()
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if err := w.lake.store.Write(ctx, key, text); err != nil {
		return err
	}
	w.staged = w.lake.locationOf(key)
	w.dirty = false
	w.fresh = false
	return nil
}

// Commit is changes to the catalog that are made together.
type Commit struct {
	Fence
	Records map[string]string
	// Tables are staged, and will have these names.
	Tables map[schema.Name]*Writer
	// Drafts are staged, and stay hidden.
	Drafts []*Writer
	// Dropped are the tables that lose their names. They are hidden under these ids, to be erased.
	Dropped map[string]*Writer
	// Forgotten are the ids of hidden tables that have been shown or erased.
	Forgotten []string
}

// Commit makes a commit. After an error its writers can make no other.
func (l *Lake) Commit(ctx context.Context, c Commit) error {
	err := l.store.Sync()
	if err == nil {
		err = l.Catalog.Commit(ctx, c.apply)
	}
	for name, w := range c.Tables {
		w.committed(ctx, name, err)
	}
	for _, w := range c.Drafts {
		w.committed(ctx, w.Name, err)
	}
	return err
}

func (c Commit) apply(tx *catalog.Tx) error {
	var err error
	then := func(step func() error) {
		if err == nil {
			err = step()
		}
	}
	if c.Owner != "" {
		err = tx.Fence(c.Owner, c.Epoch)
	}
	for id, w := range c.Dropped {
		then(func() error { return tx.Swap(w.Name, w.Location, "") })
		then(func() error { return tx.Hide(c.Owner, id, w.Location) })
	}
	for name, w := range c.Tables { // first, since two may swap their names
		if w.Location != "" && w.Name != name {
			then(func() error { return tx.Swap(w.Name, w.Location, "") })
		}
	}
	for name, w := range c.Tables {
		if w.Name != name {
			then(func() error { return tx.Swap(name, "", cmp.Or(w.staged, w.Location)) })
		} else if w.staged != "" {
			then(func() error { return tx.Swap(name, w.Location, w.staged) })
		}
	}
	for _, w := range c.Drafts {
		if w.staged != "" {
			then(func() error { return tx.Hide(c.Owner, w.draft, w.staged) })
		}
	}
	for _, id := range c.Forgotten {
		then(func() error { return tx.Hide(c.Owner, id, "") })
	}
	then(func() error { return tx.Store(c.Owner, catalog.Record, c.Records) })
	return err
}

func (w *Writer) committed(ctx context.Context, name schema.Name, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		// A reader that is given only the folder would take the loser's metadata for the table's.
		if key, keyErr := keyOf(w.staged); keyErr == nil && (errors.Is(err, catalog.ErrConflict) || errors.Is(err, catalog.ErrDeposed)) {
			_ = w.lake.store.Delete(ctx, []string{key}) // else a sweep will
		}
		w.failed = err
		return
	}
	if w.migrated {
		Migrations.Add(1)
	}
	if len(w.obsolete) > 0 {
		_ = w.lake.store.Delete(ctx, w.obsolete) // else a sweep will
	}
	w.Name, w.Location, w.staged, w.migrated = name, cmp.Or(w.staged, w.Location), "", false
	w.written = nil
	w.obsolete = nil
	w.changed = false
}

// Fence is the claim of the copy that commits, if one does. The commit fails once it has a later epoch.
type Fence struct {
	Owner string
	Epoch uint32
}

// CommitAlone stages the writer, and commits it under its name.
func (w *Writer) CommitAlone(ctx context.Context, name schema.Name, f Fence) error {
	if err := w.Stage(ctx, ""); err != nil || w.staged == "" {
		return err
	}
	return w.lake.Commit(ctx, Commit{Fence: f, Tables: map[schema.Name]*Writer{name: w}})
}
