package lake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"instep/internal/lake/catalog"
	"instep/internal/lake/evolution"
	"instep/internal/lake/maintenance"
	"instep/internal/lake/metadata"
	"instep/internal/lake/warehouse"
	"instep/internal/schema"
)

// Table is a table as of one commit.
type Table struct {
	Name schema.Name
	// Location is that of its metadata file, which is what other engines must be given.
	Location string
	// Err, if set, says why nothing else is known of it, but perhaps its owner.
	Err error
	// Schemas are all its versions, from 1.
	Schemas []*evolution.Schema

	lake   *Lake
	folder string // the key that those of its files begin with
	meta   metadata.Table
}

func (l *Lake) load(ctx context.Context, name schema.Name, location string) *Table {
	t := &Table{Name: name, Location: location, lake: l}
	if err := t.read(ctx); err != nil {
		t.Err = fmt.Errorf("%s: %w", name, err)
	}
	return t
}

const errForeign = catalog.Refusal("instep did not make it, and leaves it alone")

func (t *Table) read(ctx context.Context) error {
	key, err := warehouse.KeyOf(t.Location)
	if err != nil {
		return errForeign
	}
	if !warehouse.IsOurs(key) {
		return t.explainForeign(ctx, key)
	}
	text, err := t.lake.warehouse.Read(ctx, key)
	if err != nil {
		return err
	}
	t.Schemas, err = t.meta.Decode(path.Base(key), text)
	if _, tooNew := errors.AsType[catalog.Refusal](err); tooNew {
		return err
	}
	if err != nil {
		return t.lake.warehouse.Damaged(key, err)
	}
	t.folder = warehouse.TableFolderOf(key)
	return nil
}

// explainForeign tells another engine's table from one of ours to which it has committed.
func (t *Table) explainForeign(ctx context.Context, key string) error {
	text, err := t.lake.warehouse.Read(ctx, key)
	if err != nil {
		return errForeign
	}
	err = json.Unmarshal(text, &t.meta)
	ours := t.meta.Properties[metadata.FileProperty]
	if err != nil || ours == "" {
		return errForeign
	}
	return catalog.Refusal("another engine has committed to it, and instep cannot follow that\n" +
		"  set its metadata_location in iceberg_tables back to " + t.lake.warehouse.LocationOf(path.Join(path.Dir(key), ours)) +
		", and let other engines only read")
}

// Foreign reports whether another engine made the table.
func (t *Table) Foreign() bool { return errors.Is(t.Err, errForeign) }

// Owner names the copy that feeds the table, as pipeline/copy, or is empty.
func (t *Table) Owner() string { return t.meta.Properties[metadata.OwnerProperty] }

// Generation is the id of the load that a copy's table shows.
func (t *Table) Generation() string { return t.meta.Properties[metadata.GenerationProperty] }

// SourceTable is the table of the source that this one copies.
func (t *Table) SourceTable() schema.TableID {
	return schema.TableID(t.meta.Properties[metadata.SourceTableProperty])
}

// Folder is the URL of the folder that holds the table's files.
func (t *Table) Folder() string { return t.lake.warehouse.LocationOf(t.folder) }

// Moved reports whether its metadata names another folder, so that other engines cannot read it here.
func (t *Table) Moved() bool { return t.meta.Location != t.Folder() }

// Schema is the current version.
func (t *Table) Schema() *evolution.Schema { return t.Schemas[len(t.Schemas)-1] }

// Snapshots are those that have not expired, from the oldest.
func (t *Table) Snapshots() []metadata.Snapshot { return t.meta.Snapshots }

// Current is the last snapshot.
func (t *Table) Current() metadata.Snapshot { return t.meta.Current() }

// Snapshot finds one by its id.
func (t *Table) Snapshot(id int64) (metadata.Snapshot, error) {
	if i := slices.IndexFunc(t.meta.Snapshots, func(s metadata.Snapshot) bool { return s.ID == id }); i >= 0 {
		return t.meta.Snapshots[i], nil
	}
	return metadata.Snapshot{}, fmt.Errorf("%s has no snapshot %d; it may have expired\n  instep lake history lists those that it has",
		t.Name, id)
}

// AsOf finds the last snapshot that was made by a time. It is not exact if later ones have been
// thinned out that may have been made by then too.
func (t *Table) AsOf(at time.Time) (_ metadata.Snapshot, exact bool, _ error) {
	all := t.meta.Snapshots
	for i, s := range slices.Backward(all) {
		if !s.Time().After(at) {
			return s, i == len(all)-1 || all[i+1].Parent == s.ID || s.Timestamp == at.UnixMilli(), nil
		}
	}
	return metadata.Snapshot{}, false, fmt.Errorf("%s has no snapshot from that early: its oldest is of %s",
		t.Name, all[0].Time().Format(time.RFC3339Nano))
}

// Retention is how long the table keeps a state after the next has replaced it.
func (t *Table) Retention() time.Duration { return t.meta.Retention() }

// SweepDue reports whether a sweep may find something, and the last was long enough ago.
func (t *Table) SweepDue() bool { return maintenance.SweepDue(&t.meta, time.Now()) }

// Plan works out what it takes to give the table another schema. The zero Table plans a new one.
func (t *Table) Plan(to *schema.Table, fill map[schema.ColumnID]schema.Value) (evolution.Plan, error) {
	from := &evolution.Schema{}
	if len(t.Schemas) > 0 {
		from = t.Schema()
	}
	return evolution.NewPlan(from, t.meta.LastColumnID, to, fill)
}

// clone returns a copy that a writer can change.
func (t *Table) clone() Table {
	clone := *t
	clone.Schemas = slices.Clone(t.Schemas)
	clone.meta = t.meta.Clone()
	return clone
}

// conflictIfSwept tells damage from a file that another writer has replaced and swept meanwhile.
func (t *Table) conflictIfSwept(ctx context.Context, err error) error {
	if !errors.Is(err, fs.ErrNotExist) || !warehouse.InMetadataFolder(t.Location) {
		return err
	}
	current, catalogErr := t.lake.Catalog.Table(ctx, t.Name)
	if catalogErr == nil && current != t.Location {
		return fmt.Errorf("%s: %w", t.Name, catalog.ErrConflict)
	}
	return err
}
