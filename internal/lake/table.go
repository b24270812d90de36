package lake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	"instep/internal/lake/catalog"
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
	Schemas []*Schema

	lake   *Lake
	folder string // the key that those of its files begin with
	meta   metadata
}

func (l *Lake) load(ctx context.Context, name schema.Name, location string) *Table {
	t := &Table{Name: name, Location: location, lake: l}
	if err := t.read(ctx); err != nil {
		t.Err = fmt.Errorf("%s: %w", name, err)
	}
	return t
}

const foreign = catalog.Refusal("instep did not make it, and leaves it alone")

func (t *Table) read(ctx context.Context) error {
	key, err := keyOf(t.Location)
	if err != nil || !isOurs(key) {
		return t.foreign(ctx, key)
	}
	text, err := t.lake.read(ctx, key)
	if err != nil {
		return err
	}
	// A later format may differ in anything else.
	err = json.Unmarshal(text, &t.meta)
	if format := int(t.meta.number(formatProperty)); format > Format {
		return catalog.TooNew("its metadata", format, Format)
	} else if err == nil && (format < 1 || len(t.meta.Snapshots) == 0 || t.meta.Properties[fileProperty] != path.Base(key)) {
		err = errors.New("it lacks what instep stores there")
	}
	for version := 1; err == nil && version <= t.meta.CurrentSchemaID; version++ {
		s := &Schema{Version: version}
		err, t.Schemas = json.Unmarshal([]byte(t.meta.Properties[schemaProperty+strconv.Itoa(version)]), s), append(t.Schemas, s)
		if err == nil {
			err = s.validate()
		}
	}
	if err == nil && slices.ContainsFunc(t.meta.Snapshots, func(s Snapshot) bool { return s.Version < 1 || s.Version > len(t.Schemas) }) {
		err = errors.New("a snapshot has no schema")
	}
	if err != nil {
		return Damage{t.lake.locationOf(key), err}
	}
	t.folder = path.Dir(path.Dir(key))
	return nil
}

// foreign tells another engine's table from one of ours to which it has committed.
func (t *Table) foreign(ctx context.Context, key string) error {
	if key == "" {
		return foreign
	}
	if text, err := t.lake.store.Read(ctx, key); err != nil || json.Unmarshal(text, &t.meta) != nil || t.meta.Properties[fileProperty] == "" {
		return foreign
	}
	return catalog.Refusal("another engine has committed to it, and instep cannot follow that\n  set its metadata_location in iceberg_tables back to " +
		t.lake.locationOf(path.Join(path.Dir(key), t.meta.Properties[fileProperty])) + ", and let other engines only read")
}

// Foreign reports whether another engine made the table.
func (t *Table) Foreign() bool { return errors.Is(t.Err, foreign) }

// Owner names the copy that feeds the table, as pipeline/copy, or is empty.
func (t *Table) Owner() string { return t.meta.Properties[ownerProperty] }

// Generation is the filling that a copy's table shows.
func (t *Table) Generation() string { return t.meta.Properties[generationProperty] }

// Holder is the table of the source that has this one's name.
func (t *Table) Holder() schema.TableID { return schema.TableID(t.meta.Properties[holderProperty]) }

// Folder is the URL of the folder that holds the table's files.
func (t *Table) Folder() string { return t.lake.locationOf(t.folder) }

// Moved reports whether its metadata names another folder, so that other engines cannot read it here.
func (t *Table) Moved() bool { return t.meta.Location != t.Folder() }

// Schema is the current version.
func (t *Table) Schema() *Schema { return t.Schemas[len(t.Schemas)-1] }

// Snapshots are those that have not expired, from the oldest.
func (t *Table) Snapshots() []Snapshot { return t.meta.Snapshots }

// Current is the last snapshot.
func (t *Table) Current() Snapshot { return t.meta.Snapshots[len(t.meta.Snapshots)-1] }

// Snapshot finds one by its id.
func (t *Table) Snapshot(id int64) (Snapshot, error) {
	if i := slices.IndexFunc(t.meta.Snapshots, func(s Snapshot) bool { return s.ID == id }); i >= 0 {
		return t.meta.Snapshots[i], nil
	}
	return Snapshot{}, fmt.Errorf("%s has no snapshot %d; it may have expired\n  instep lake history lists those that it has", t.Name, id)
}

// AsOf finds the last snapshot that was made by a time. It is not exact if later ones have been
// thinned out that may have been made by then too.
func (t *Table) AsOf(at time.Time) (_ Snapshot, exact bool, _ error) {
	all := t.meta.Snapshots
	for i, s := range slices.Backward(all) {
		if !s.Time().After(at) {
			return s, i == len(all)-1 || all[i+1].Parent == s.ID || s.Timestamp == at.UnixMilli(), nil
		}
	}
	return Snapshot{}, false, fmt.Errorf("%s has no snapshot from that early: its oldest is of %s", t.Name, all[0].Time().Format(time.RFC3339Nano))
}
