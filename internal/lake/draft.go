package lake

import (
	"context"
	"errors"
	"slices"

	"instep/internal/change"
	"instep/internal/lake/content"
	"instep/internal/lake/maintenance"
	"instep/internal/lake/upsert"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

// A draft is a load of a table that readers do not see yet. It is stored like a table, within the
// folder of the one that it will replace, and the catalog lists it as hidden.
//
// NewDraft begins one, Load and Apply fill it, and Finalize ends its load. It then becomes a table in
// one of three ways: Adopt, Publish or Clone.

// NewDraft begins a draft. Replaced is the table that it will replace, or nil.
func (l *Lake) NewDraft(id string, table *schema.Table, replaced *Writer) (*Writer, error) {
	base := &Table{folder: warehouse.NewTableFolder(table.Name)}
	if replaced != nil {
		base = &replaced.Table
	}
	// With the field ids that the table would give, its files can become the table's.
	plan, err := base.Plan(table, nil)
	if err != nil {
		return nil, err
	}
	first := *plan.Schema
	first.Version = 1
	plan.Schema = &first
	w := l.emptyWriter(base.folder, id)
	return w, w.tx.addSchema(plan)
}

// Hidden returns the drafts and the dropped tables of a copy, by id. One that is damaged can only be erased.
func (l *Lake) Hidden(ctx context.Context, owner string) (map[string]*Writer, error) {
	locations, err := l.Catalog.Hidden(ctx, owner)
	if err != nil {
		return nil, err
	}
	hidden := map[string]*Writer{}
	for id, location := range locations {
		t := l.load(ctx, schema.Name{Schema: "hidden", Table: id}, location)
		if t.Err != nil && !warehouse.IsDamage(t.Err) {
			return nil, t.Err
		}
		draftID := ""
		if key, err := warehouse.KeyOf(location); err == nil {
			t.folder = warehouse.TableFolderOf(key)
			if !warehouse.InMetadataFolder(key) {
				draftID = id
			}
		}
		w := newWriter(*t, draftID)
		w.failed = t.Err
		hidden[id] = w
	}
	return hidden, nil
}

// IsDraft reports whether readers have never seen it.
func (w *Writer) IsDraft() bool { return w.tx.names.Draft != "" }

// SharesFolder reports whether the files of two lie in one table's folder.
func (w *Writer) SharesFolder(other *Writer) bool { return w.Table.folder == other.Table.folder }

// ErrLoadEnded says that a table can take no more loaded rows.
var ErrLoadEnded = errors.New("its load has ended")

// Load adds the loaded rows of a batch to a draft. Several calls may run at once, since each writes a
// file of its own without the lock.
func (w *Writer) Load(ctx context.Context, b *change.Batch) error {
	rows := upsert.Select(b, change.Load)
	if rows.Count == 0 {
		return nil
	}
	var out *content.Output
	// A load is cancelled by itself, so its errors are not the draft's.
	err := w.do(context.WithoutCancel(ctx), func() (err error) {
		if !w.loading {
			return recoverable{ErrLoadEnded}
		}
		out, err = w.tx.output.Create(ctx, w.Table.Schema(), content.Loaded)
		if err != nil {
			return recoverable{err}
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer out.Abandon()
	if err := out.Write(b, rows.Skip); err != nil {
		return err
	}
	if err := out.Finish(ctx); err != nil {
		return err
	}
	err = w.do(ctx, func() error {
		if !w.loading {
			return recoverable{ErrLoadEnded}
		}
		w.tx.files.Data = append(w.tx.files.Data, out.File)
		return nil
	})
	if err != nil { // the draft may have been erased already
		w.tx.warehouse.Discard(context.WithoutCancel(ctx), out.File.Key)
	}
	return err
}

// Finalize resolves the changes so far, and ends a draft's load. The files then hold each row once.
func (w *Writer) Finalize(ctx context.Context) error {
	if w.untouched() && !w.loading {
		return nil
	}
	return w.do(ctx, func() error { return w.finalize(ctx) })
}

func (w *Writer) finalize(ctx context.Context) error {
	if err := w.reconcile(ctx); err != nil {
		return err
	}
	if w.loading {
		for _, f := range w.tx.files.Data {
			f.Removed = f.Role == content.Tombstones
			f.Role = content.Plain
		}
		w.loading = false
	}
	return nil
}

// reconcile deletes every row that does not count, and lets a load go on.
func (w *Writer) reconcile(ctx context.Context) error {
	if err := w.upserts.Resolve(ctx, w.Table.Schema()); err != nil {
		return err
	}
	if !w.loading {
		return nil
	}
	return w.upserts.ReconcileLoad(ctx, w.Table.Schema())
}

// CanAdopt reports whether a draft's files can become this table's: they lie in its folder, and no field
// id of theirs has meanwhile been given to other values.
func (w *Writer) CanAdopt(draft *Writer) bool {
	return w.SharesFolder(draft) && draft.Table.Schema().CanFollow(w.Table.Schema(), w.Table.meta.LastColumnID)
}

// Adopt replaces the table's rows and schema by those of a finalized draft. The table keeps its
// history. If its own files are damaged, that is how it is repaired.
func (w *Writer) Adopt(ctx context.Context, draft *Writer) error {
	err := w.do(ctx, func() error { return w.flush(ctx) })
	if warehouse.IsDamage(err) { // go on as if it had no files; any other error comes up again below
		w.Close()
		w.tx.manifests = nil
		w.tx.files = content.Set{}
		w.upserts = upsert.NewWriter(&w.tx.files, w.Table.lake.content(), w.tx.output)
		w.filesRead = true
		w.failed = nil
	}
	return w.do(ctx, func() error {
		for _, f := range w.tx.files.Data {
			f.Removed = true
		}
		w.upserts.ResetIndex()
		return w.tx.importRows(ctx, draft.tx, shareFiles)
	})
}

// Publish makes a new table of a finalized draft, in its folder.
func (w *Writer) Publish(ctx context.Context) (*Writer, error) {
	table := w.Table.lake.emptyWriter(w.Table.folder, "")
	return table, table.tx.importRows(ctx, w.tx, shareFiles)
}

// Clone makes a new table of the rows that a table or a draft has now, with files of its own.
func (w *Writer) Clone(ctx context.Context, name schema.Name) (*Writer, error) {
	table := w.Table.lake.emptyWriter(warehouse.NewTableFolder(name), "")
	return table, w.do(ctx, func() error {
		if err := w.finalize(ctx); err != nil {
			return err
		}
		return table.tx.importRows(ctx, w.tx, copyFiles)
	})
}

// Erase removes the files of a hidden table or draft, but for those that others in its folder need.
func (w *Writer) Erase(ctx context.Context, others []*Writer) error {
	w.Close()
	folder := w.Table.folder
	switch {
	case folder == "":
		return nil
	case w.IsDraft():
		folder = warehouse.DraftFolder(folder, w.tx.names.Draft)
	case slices.ContainsFunc(others, func(o *Writer) bool { return o.SharesFolder(w) && !o.IsDraft() }):
		return nil // that table's own sweep will
	}
	store := w.tx.warehouse.Store
	listed, err := store.List(ctx, folder)
	if err != nil {
		return err
	}
	sweep := maintenance.Sweep{DraftFolders: draftFolders(others), KnowsDrafts: true}
	return store.Delete(ctx, sweep.Orphans(listed).Keys)
}

// draftFolders returns the folders of the drafts among some writers.
func draftFolders(writers []*Writer) (folders []string) {
	for _, w := range writers {
		if w.IsDraft() {
			folders = append(folders, warehouse.DraftFolder(w.Table.folder, w.tx.names.Draft))
		}
	}
	return folders
}
