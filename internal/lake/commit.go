package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"instep/internal/lake/catalog"
	"instep/internal/schema"
)

// Stage writes all that the next commit needs. Position is the place in a source's log that the
// rows stand for, or is empty if that has not changed.
func (w *Writer) Stage(ctx context.Context, position string) error {
	if w.untouched() {
		return w.tx.stage(ctx, position)
	}
	return w.do(ctx, func() error {
		if err := w.flush(ctx); err != nil {
			return err
		}
		return w.tx.stage(ctx, position)
	})
}

// Fence is the claim of the copy that commits, if one does. The commit fails once it has a later epoch.
type Fence struct {
	Owner string
	Epoch uint32
}

// Commit is changes to the catalog that are made together.
type Commit struct {
	Fence   Fence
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
	err := l.syncAndCommit(ctx, c)
	for name, w := range c.Tables {
		w.endCommit(ctx, name, err)
	}
	for _, w := range c.Drafts {
		w.endCommit(ctx, w.Table.Name, err)
	}
	return err
}

func (l *Lake) syncAndCommit(ctx context.Context, c Commit) error {
	if err := l.warehouse.Store.Sync(); err != nil {
		return err
	}
	return l.Catalog.Commit(ctx, c.apply)
}

func (c Commit) apply(tx *catalog.Tx) error {
	if c.Fence.Owner != "" {
		if err := tx.Fence(c.Fence.Owner, c.Fence.Epoch); err != nil {
			return err
		}
	}
	if err := c.freeNames(tx); err != nil { // first, since two tables may swap their names
		return err
	}
	if err := c.moveTables(tx); err != nil {
		return err
	}
	if err := c.updateHidden(tx); err != nil {
		return err
	}
	return tx.Store(c.Fence.Owner, catalog.Record, c.Records)
}

// freeNames takes their names from the tables that are dropped or renamed.
func (c Commit) freeNames(tx *catalog.Tx) error {
	for id, w := range c.Dropped {
		if err := tx.Swap(w.Table.Name, w.Table.Location, ""); err != nil {
			return err
		}
		if err := tx.Hide(c.Fence.Owner, id, w.Table.Location); err != nil {
			return err
		}
	}
	for name, w := range c.Tables {
		if w.Table.Location == "" || w.Table.Name == name {
			continue
		}
		if err := tx.Swap(w.Table.Name, w.Table.Location, ""); err != nil {
			return err
		}
	}
	return nil
}

// moveTables points each name at its table's new metadata file.
func (c Commit) moveTables(tx *catalog.Tx) (err error) {
	for name, w := range c.Tables {
		switch {
		case w.Table.Name != name:
			err = tx.Swap(name, "", cmp.Or(w.tx.staged, w.Table.Location))
		case w.tx.staged != "":
			err = tx.Swap(name, w.Table.Location, w.tx.staged)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c Commit) updateHidden(tx *catalog.Tx) error {
	for _, w := range c.Drafts {
		if w.tx.staged == "" {
			continue
		}
		if err := tx.Hide(c.Fence.Owner, w.tx.names.Draft, w.tx.staged); err != nil {
			return err
		}
	}
	for _, id := range c.Forgotten {
		if err := tx.Hide(c.Fence.Owner, id, ""); err != nil {
			return err
		}
	}
	return nil
}

// endCommit tells the writer how its commit has ended.
func (w *Writer) endCommit(ctx context.Context, name schema.Name, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.tx.committed(ctx, name)
		return
	}
	if errors.Is(err, catalog.ErrConflict) || errors.Is(err, catalog.ErrTakenOver) {
		w.tx.rejected(ctx)
	}
	w.failed = err
}

// CommitAlone stages the writer, and commits it under a name.
func (w *Writer) CommitAlone(ctx context.Context, name schema.Name, f Fence) error {
	if err := w.Stage(ctx, ""); err != nil {
		return err
	}
	if w.tx.staged == "" {
		return nil
	}
	return w.Table.lake.Commit(ctx, Commit{Fence: f, Tables: map[schema.Name]*Writer{name: w}})
}

// Update runs a change that ends in a commit. If another writer was first, it begins again from there.
func (l *Lake) Update(ctx context.Context, name schema.Name, change func(*Writer) error) error {
	for range 3 {
		t, err := l.Table(ctx, name)
		if err != nil {
			return err
		}
		w := t.Writer()
		err = change(w)
		if !errors.Is(err, catalog.ErrConflict) {
			w.Close()
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		}
		w.discard(ctx)
	}
	return fmt.Errorf("%s: %w\n  nothing was changed; whatever writes to it also compacts and expires it", name, catalog.ErrConflict)
}
