package lake

import (
	"encoding/json"
	"strconv"
	"time"
)

// Format numbers instep's properties and summaries, and the names of its files.
const Format = 1

// The table properties.
const (
	formatProperty = "instep.format"
	// fileProperty names the metadata file that instep wrote. Another engine's commit carries it on.
	fileProperty = "instep.metadata-file"
	// schemaProperty is followed by a version.
	schemaProperty     = "instep.schema."
	ownerProperty      = "instep.owner"
	generationProperty = "instep.generation"
	holderProperty     = "instep.source-table"
	positionProperty   = "instep.position"
	// droppedProperty is set on a table that its source has dropped.
	droppedProperty = "instep.dropped"
	// sweptProperty is the time of the last sweep. litterProperty is set while one may find something.
	sweptProperty  = "instep.swept-at"
	litterProperty = "instep.litter"
	// excludedProperty lists the fields of which no file may have a value, and purgedProperty those of which none has.
	excludedProperty  = "instep.excluded-fields"
	purgedProperty    = "instep.purged-fields"
	retentionProperty = "history.expire.max-snapshot-age-ms"
)

// metadata is Iceberg's table metadata, for a table without partitions, sort order or branches.
type metadata struct {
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

func newMetadata(uuid string) metadata {
	return metadata{
		FormatVersion: 2, UUID: uuid, LastPartitionID: 999, Properties: map[string]string{}, MetadataLog: []loggedFile{},
		PartitionSpecs: json.RawMessage(`[{"spec-id":0,"fields":[]}]`), SortOrders: json.RawMessage(`[{"order-id":0,"fields":[]}]`),
	}
}

func (m *metadata) number(property string) int64 {
	n, _ := strconv.ParseInt(m.Properties[property], 10, 64) // one that is not set is 0
	return n
}

// link sets what follows from the list of snapshots. Iceberg wants no gap in their log, so that a
// reader who asks for a time gets no state from before one.
func (m *metadata) link() {
	m.SnapshotLog = nil
	for i, s := range m.Snapshots {
		if i > 0 && s.Parent != m.Snapshots[i-1].ID {
			m.SnapshotLog = nil
		}
		m.SnapshotLog, m.CurrentSnapshotID = append(m.SnapshotLog, loggedID{s.ID, s.Timestamp}), s.ID
	}
	m.Refs = map[string]ref{"main": {m.CurrentSnapshotID, "branch"}}
}

// Snapshot is a state that a table has had.
type Snapshot struct {
	ID             int64             `json:"snapshot-id"`
	Parent         int64             `json:"parent-snapshot-id,omitempty"`
	SequenceNumber int64             `json:"sequence-number"`
	Timestamp      int64             `json:"timestamp-ms"`
	ManifestList   string            `json:"manifest-list"`
	Summary        map[string]string `json:"summary"`
	Version        int               `json:"schema-id"`
}

// Cause is what a snapshot was made for.
type Cause string

// The causes.
const (
	Created   Cause = "create"
	Written   Cause = "write"
	Loaded    Cause = "load"
	Evolved   Cause = "evolve"
	Rewritten Cause = "rewrite"
	Compacted Cause = "compact"
	Moved     Cause = "move"
)

const causeKey = "instep.cause"

// Time is when it was made.
func (s Snapshot) Time() time.Time { return time.UnixMilli(s.Timestamp).UTC() }

// Cause is what it was made for.
func (s Snapshot) Cause() Cause { return Cause(s.Summary[causeKey]) }

// Position is the place in the source's log with which it was committed, if a pipeline made it.
func (s Snapshot) Position() string { return s.Summary[positionProperty] }

func (s Snapshot) count(key string) int64 {
	n, _ := strconv.ParseInt(s.Summary[key], 10, 64) // one that is left out is 0
	return n
}

// Rows is the number of rows that a reader sees.
func (s Snapshot) Rows() int64 { return s.count("total-records") - s.count("total-position-deletes") }

// Files is the number of its data and delete files.
func (s Snapshot) Files() int64 { return s.count("total-data-files") + s.count("total-delete-files") }

// Size is that of those files, in bytes.
func (s Snapshot) Size() int64 { return s.count("total-files-size") }
