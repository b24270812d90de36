package lake

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"instep/internal/lake/content"
	"instep/internal/lake/evolution"
	"instep/internal/lake/manifest"
	"instep/internal/lake/metadata"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

// transaction is what a writer has done to a table since its last commit. It turns changed files into
// snapshots, and those into a metadata file. The writer's lock guards it.
type transaction struct {
	warehouse *warehouse.Warehouse
	// table is changed in place, through meta.
	table *Table
	meta  *metadata.Builder
	names *warehouse.Namer

	// files are those of the last snapshot and the changes since. output adds to them.
	files     content.Set
	output    *content.Writer
	manifests manifest.List

	// staged is the location of the metadata file that the next commit is for, if one has been written.
	staged string
	// obsolete are the files to remove after the next commit.
	obsolete []string
	// changed says that it has rows or a schema, and relocated that it gives a moved table its new locations.
	changed, relocated bool
}

func newTransaction(t *Table, draftID string) *transaction {
	tx := &transaction{
		warehouse: t.lake.warehouse,
		table:     t,
		meta:      metadata.NewBuilder(&t.meta),
		names:     &warehouse.Namer{Folder: t.folder, Draft: draftID},
	}
	tx.output = content.NewWriter(tx.warehouse, tx.names, &tx.files)
	return tx
}

// addSchema makes a planned version the current one.
func (tx *transaction) addSchema(p evolution.Plan) error {
	if p.Schema.Version <= len(tx.table.Schemas) {
		return nil
	}
	if err := tx.meta.AddSchema(p); err != nil {
		return err
	}
	tx.table.Schemas = append(tx.table.Schemas, p.Schema)
	tx.changed = true
	return nil
}

// snapshotIfChanged makes a snapshot, unless the last one describes the table as it is.
func (tx *transaction) snapshotIfChanged(ctx context.Context) error {
	t := tx.table
	switch {
	case t.Moved() && !tx.files.RowsChanged():
		return tx.snapshot(ctx, metadata.Moved)
	case len(t.Snapshots()) == 0:
		return tx.snapshot(ctx, metadata.Created)
	case tx.files.Changed() || t.Current().Version != t.Schema().Version:
		return tx.snapshot(ctx, metadata.Written)
	}
	return nil
}

// snapshot records the files as they are. In a lake that has been moved, it also gives all of them
// their new locations.
func (tx *transaction) snapshot(ctx context.Context, cause metadata.Cause) error {
	moved := tx.table.Moved()
	if err := tx.output.WriteDeletes(ctx, moved); err != nil {
		return err
	}
	if moved {
		tx.manifests.MarkStale()
	}
	s := tx.meta.NextSnapshot(cause, tx.files.Counts())
	writer := manifest.Writer{Warehouse: tx.warehouse, Names: tx.names, Schemas: tx.table.Schemas, Snapshot: s}
	list, location, err := writer.Write(ctx, tx.manifests, &tx.files)
	if err != nil {
		return fmt.Errorf("cannot write the manifests: %w", err)
	}
	s.ManifestList = location
	tx.meta.AddSnapshot(s, tx.table.Folder())
	tx.manifests = list
	tx.files.DropRemoved()
	tx.relocated = tx.relocated || moved
	return nil
}

// compact rewrites some data files, if there are any, and makes a snapshot of that.
func (tx *transaction) compact(ctx context.Context, files []*content.File) error {
	if len(files) == 0 {
		return nil
	}
	s := tx.table.Schema()
	if err := tx.output.Rewrite(ctx, files, s, s, nil); err != nil {
		return err
	}
	return tx.snapshot(ctx, metadata.Compacted)
}

// importMode says how a table gets the data files of another.
type importMode int

const (
	shareFiles importMode = iota // they lie in its folder already
	copyFiles
)

// importRows adds another's schema and rows, and makes a snapshot. Files of its earlier versions are
// written again, since ClickHouse reads a file by the schema of the snapshot that added it.
func (tx *transaction) importRows(ctx context.Context, from *transaction, mode importMode) (err error) {
	theirs := from.table.Schema()
	if len(tx.table.Schemas) == 0 || !theirs.Equal(tx.table.Schema()) {
		next := *theirs
		next.Version = len(tx.table.Schemas) + 1
		if err := tx.addSchema(evolution.Plan{Schema: &next, LastField: from.table.meta.LastColumnID}); err != nil {
			return err
		}
	}
	ours := tx.table.Schema()
	var earlier []*content.File
	for _, f := range from.files.Data {
		if !f.HasLiveRows() {
			continue
		}
		if f.Version != theirs.Version {
			earlier = append(earlier, f.Frozen())
			continue
		}
		key := f.Key
		if mode == copyFiles {
			key, err = tx.output.Copy(ctx, f)
			if err != nil {
				return err
			}
		}
		tx.files.Data = append(tx.files.Data, f.Imported(key, ours.Version))
	}
	if err := tx.output.Rewrite(ctx, earlier, ours, ours, nil); err != nil {
		return err
	}
	return tx.snapshot(ctx, metadata.Loaded)
}

// stage writes the metadata file for the next commit, unless nothing has changed.
func (tx *transaction) stage(ctx context.Context, position string) error {
	if !tx.meta.Dirty() {
		return nil
	}
	tx.meta.SetPosition(position)
	if tx.names.Draft != "" {
		tx.meta.DropHistory()
	}
	tx.meta.ExpireSnapshots(time.Now(), tx.table.Retention())
	committed := tx.table.Location
	if committed != "" && tx.staged == "" {
		tx.meta.LogPrevious(committed)
	}
	for _, location := range tx.meta.TrimLog() {
		tx.markObsolete(location)
	}
	tx.markObsolete(tx.staged)
	key := tx.names.MetadataKey(nextFileNumber(committed), ".metadata.json")
	text, err := tx.meta.Encode(path.Base(key))
	if err != nil {
		return err
	}
	if err := tx.warehouse.Store.Write(ctx, key, text); err != nil {
		return err
	}
	tx.staged = tx.warehouse.LocationOf(key)
	tx.meta.MarkWritten()
	return nil
}

// nextFileNumber begins the name of the metadata file that follows one. It only sorts the files for people.
func nextFileNumber(previous string) string {
	if previous == "" {
		return "00000"
	}
	digits, _, _ := strings.Cut(path.Base(previous), "-")
	number, _ := strconv.Atoi(digits)
	return fmt.Sprintf("%05d", number+1)
}

func (tx *transaction) markObsolete(location string) {
	if key, err := warehouse.KeyOf(location); err == nil {
		tx.obsolete = append(tx.obsolete, key)
	}
}

// committed begins the next transaction, now that the catalog has this one under a name.
func (tx *transaction) committed(ctx context.Context, name schema.Name) {
	if tx.relocated {
		Migrations.Add(1)
	}
	if len(tx.obsolete) > 0 {
		tx.warehouse.Discard(ctx, tx.obsolete...)
	}
	tx.table.Name = name
	tx.table.Location = cmp.Or(tx.staged, tx.table.Location)
	tx.names.Uncommitted = nil
	tx.staged = ""
	tx.obsolete = nil
	tx.changed = false
	tx.relocated = false
}

// rejected removes the staged metadata file of a commit that has surely failed. A reader that is given
// only the folder would take it for the table's.
func (tx *transaction) rejected(ctx context.Context) {
	if key, err := warehouse.KeyOf(tx.staged); err == nil {
		tx.warehouse.Discard(ctx, key)
	}
}
