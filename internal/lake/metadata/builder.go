package metadata

import (
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"time"

	"instep/internal/lake/evolution"
)

// keptMetadataFiles are the earlier ones that stay, for readers who have just looked the table up.
const keptMetadataFiles = 32

// Builder changes a Table in place, and knows whether it needs a new metadata file.
type Builder struct {
	table *Table
	// dirty says that a change is in no metadata file yet, and newSnapshot that the last snapshot is such a change.
	dirty, newSnapshot bool
}

// NewBuilder begins from metadata that is stored, or that New has just made.
func NewBuilder(t *Table) *Builder { return &Builder{table: t} }

// Dirty reports whether anything has changed since MarkWritten.
func (b *Builder) Dirty() bool { return b.dirty }

// MarkWritten notes that what Encode returned has been stored.
func (b *Builder) MarkWritten() {
	b.dirty = false
	b.newSnapshot = false
}

// Set changes a property. An empty value removes it.
func (b *Builder) Set(property, value string) {
	if b.table.Properties[property] == value {
		return
	}
	b.dirty = true
	if value == "" {
		delete(b.table.Properties, property)
	} else {
		b.table.Properties[property] = value
	}
}

// SetNumber is the reverse of Table.Number.
func (b *Builder) SetNumber(property string, n int64) { b.Set(property, strconv.FormatInt(n, 10)) }

// SetFields is the reverse of Table.Fields.
func (b *Builder) SetFields(property string, fields []int) {
	text, _ := json.Marshal(fields) // numbers cannot fail
	b.Set(property, string(text))
}

// AddSchema makes a planned version the current one.
func (b *Builder) AddSchema(p evolution.Plan) error {
	ours, err := json.Marshal(p.Schema)
	if err != nil {
		return err
	}
	theirs, err := json.Marshal(p.Schema.Iceberg())
	if err != nil {
		return err
	}
	t := b.table
	t.Schemas = append(t.Schemas, theirs)
	t.CurrentSchemaID = p.Schema.Version
	t.LastColumnID = max(t.LastColumnID, p.LastField)
	b.Set(schemaProperty+strconv.Itoa(p.Schema.Version), string(ours))
	return nil
}

// NextSnapshot returns a snapshot that follows the current one, and lacks only its manifest list.
func (b *Builder) NextSnapshot(cause Cause, counts map[string]int64) Snapshot {
	t := b.table
	s := Snapshot{
		ID:             1<<52 + rand.Int64N(1<<52), // an id below 2^53 survives any parser of JSON
		SequenceNumber: t.LastSequenceNumber + 1,
		Timestamp:      time.Now().UnixMilli(),
		Summary:        summarize(cause, counts),
		Version:        t.CurrentSchemaID,
	}
	if len(t.Snapshots) > 0 {
		s.Parent = t.Current().ID
		s.Timestamp = max(s.Timestamp, t.Current().Timestamp+1)
	}
	return s
}

// AddSnapshot makes a snapshot the current one. Location is the folder in which its manifests find the table.
func (b *Builder) AddSnapshot(s Snapshot, location string) {
	t := b.table
	t.Snapshots = append(t.Snapshots, s)
	t.LastSequenceNumber = s.SequenceNumber
	t.Location = location
	b.Set(OrphansProperty, "true")
	b.dirty = true
	b.newSnapshot = true
}

// SetPosition gives a new snapshot its place in the source's log, or if that is empty, the last one's.
// Only the last snapshot gets it, since one before it may lie within a transaction of the source.
func (b *Builder) SetPosition(position string) {
	position = cmp.Or(position, b.table.Properties[PositionProperty])
	if position != "" && b.newSnapshot {
		b.Set(PositionProperty, position)
		b.table.Current().Summary[PositionProperty] = position
	}
}

// DropHistory keeps only the current snapshot.
func (b *Builder) DropHistory() { b.table.Snapshots = b.table.Snapshots[len(b.table.Snapshots)-1:] }

// ExpireSnapshots drops those that were replaced longer ago than a retention, and thins the others out.
func (b *Builder) ExpireSnapshots(now time.Time, retention time.Duration) {
	if kept := surviving(b.table.Snapshots, now, retention); len(kept) < len(b.table.Snapshots) {
		b.table.Snapshots = kept
		b.dirty = true
		b.Set(OrphansProperty, "true")
	}
}

// MarkSwept records a sweep. Its time always rises, so every sweep commits, and an append can tell that one has run.
func (b *Builder) MarkSwept(now time.Time, orphansLeft bool) {
	if orphansLeft {
		b.Set(OrphansProperty, "true")
	} else {
		b.Set(OrphansProperty, "")
	}
	b.SetNumber(SweptProperty, max(now.UnixMilli(), b.table.Number(SweptProperty)+1))
}

// LogPrevious adds the location of the metadata file that the next one replaces to the metadata log.
func (b *Builder) LogPrevious(location string) {
	b.table.MetadataLog = append(b.table.MetadataLog, loggedFile{location, b.table.LastUpdated})
}

// TrimLog shortens the metadata log, and returns the locations that have left it.
func (b *Builder) TrimLog() (locations []string) {
	t := b.table
	for len(t.MetadataLog) > keptMetadataFiles {
		locations = append(locations, t.MetadataLog[0].File)
		t.MetadataLog = t.MetadataLog[1:]
	}
	return locations
}

// Encode returns the text of a metadata file that will have a name.
func (b *Builder) Encode(name string) ([]byte, error) {
	t := b.table
	t.Properties[formatProperty] = strconv.Itoa(Format)
	t.Properties[FileProperty] = name
	t.LastUpdated = max(time.Now().UnixMilli(), t.LastUpdated, t.Current().Timestamp)
	t.link()
	return json.Marshal(t)
}
