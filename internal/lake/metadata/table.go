// Package metadata reads and builds Iceberg's table metadata file: schemas, properties and snapshots,
// and which snapshots have expired. It does no I/O.
package metadata

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"instep/internal/lake/catalog"
	"instep/internal/lake/evolution"
)

// Table is Iceberg's table metadata, for a table without partitions, sort order or branches.
type Table struct {
	FormatVersion      int               `json:"format-version"`
	UUID               string            `json:"table-uuid"`
	Location           string            `json:"location"`
	LastSequenceNumber int64             `json:"last-sequence-number"`
	LastUpdated        int64             `json:"last-updated-ms"`
	LastColumnID       int               `json:"last-column-id"`
	CurrentSchemaID    int               `json:"current-schema-id"`
	Schemas            []json.RawMessage `json:"schemas"`
	DefaultSpecID      int               `json:"default-spec-id"`
	PartitionSpecs     json.RawMessage   `json:"partition-specs"`
	LastPartitionID    int               `json:"last-partition-id"`
	DefaultSortOrderID int               `json:"default-sort-order-id"`
	SortOrders         json.RawMessage   `json:"sort-orders"`
	Properties         map[string]string `json:"properties"`
	CurrentSnapshotID  int64             `json:"current-snapshot-id"`
	Refs               map[string]ref    `json:"refs"`
	// Snapshots are in the order in which they were made. The last is the current one.
	Snapshots   []Snapshot   `json:"snapshots"`
	SnapshotLog []loggedID   `json:"snapshot-log"`
	MetadataLog []loggedFile `json:"metadata-log"`
}

type ref struct {
	SnapshotID int64  `json:"snapshot-id"`
	Type       string `json:"type"`
}

type loggedID struct {
	SnapshotID int64 `json:"snapshot-id"`
	Timestamp  int64 `json:"timestamp-ms"`
}

type loggedFile struct {
	File      string `json:"metadata-file"`
	Timestamp int64  `json:"timestamp-ms"`
}

// New returns the metadata of a table that has no schema and no snapshot yet.
func New(location string) Table {
	return Table{
		FormatVersion:   2,
		UUID:            uuid.NewString(),
		Location:        location,
		PartitionSpecs:  json.RawMessage(`[{"spec-id":0,"fields":[]}]`),
		LastPartitionID: 999,
		SortOrders:      json.RawMessage(`[{"order-id":0,"fields":[]}]`),
		Properties:      map[string]string{},
		MetadataLog:     []loggedFile{},
	}
}

// Decode reads the metadata file of a name, and returns all versions of the schema. Its error is a
// catalog.Refusal for a later format, and otherwise says how the file is damaged. What could be read stays in t.
func (t *Table) Decode(name string, text []byte) ([]*evolution.Schema, error) {
	err := json.Unmarshal(text, t)
	format := int(t.Number(formatProperty))
	switch {
	case format > Format: // first, since a later format may differ in anything else
		return nil, catalog.TooNew("its metadata", format, Format)
	case err != nil:
		return nil, err
	case format < 1 || len(t.Snapshots) == 0 || t.Properties[FileProperty] != name:
		return nil, errors.New("it lacks what instep stores there")
	}
	var schemas []*evolution.Schema
	for version := 1; version <= t.CurrentSchemaID; version++ {
		s := &evolution.Schema{Version: version}
		schemas = append(schemas, s)
		if err := json.Unmarshal([]byte(t.Properties[schemaProperty+strconv.Itoa(version)]), s); err != nil {
			return schemas, err
		}
		if err := s.Validate(); err != nil {
			return schemas, err
		}
	}
	if slices.ContainsFunc(t.Snapshots, func(s Snapshot) bool { return s.Version < 1 || s.Version > len(schemas) }) {
		return schemas, errors.New("a snapshot has no schema")
	}
	return schemas, nil
}

// Clone returns a copy that a Builder can change.
func (t *Table) Clone() Table {
	clone := *t
	clone.Properties = maps.Clone(t.Properties)
	clone.Schemas = slices.Clone(t.Schemas)
	clone.Snapshots = slices.Clone(t.Snapshots)
	clone.MetadataLog = slices.Clone(t.MetadataLog)
	return clone
}

// Current is the last snapshot.
func (t *Table) Current() Snapshot { return t.Snapshots[len(t.Snapshots)-1] }

// link sets what follows from the list of snapshots. Iceberg wants no gap in their log, so that a
// reader who asks for a time gets no state from before one.
func (t *Table) link() {
	t.SnapshotLog = nil
	for i, s := range t.Snapshots {
		if i > 0 && s.Parent != t.Snapshots[i-1].ID {
			t.SnapshotLog = nil
		}
		t.SnapshotLog = append(t.SnapshotLog, loggedID{s.ID, s.Timestamp})
		t.CurrentSnapshotID = s.ID
	}
	t.Refs = map[string]ref{"main": {t.CurrentSnapshotID, "branch"}}
}
