// Package state is what a copy stores about itself, as JSON records in its sink: the checkpoint, each
// table's definition and generations at that checkpoint, and the dropped tables that it keeps.
//
// The keys and the JSON names are a released format, and must not change.
package state

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/mask"
	"instep/internal/schema"
)

// Format numbers the records, and the way in which sinks lay out generations. Format 2 only adds to
// format 1, but a binary that knows only that would remove the dropped tables that a copy keeps.
const Format = 2

// The keys of the records.
const (
	CheckpointKey   = "checkpoint"
	writeAheadKey   = "frontier"
	droppedPrefix   = "dropped:"
	tablePrefix     = "table:"
	inheritedPrefix = "legacy:"
	resyncPrefix    = "resync:"
)

// TableKey is the key of a Table.
func TableKey(id schema.TableID) string { return tablePrefix + string(id) }

// InheritedKey is the key of a table's InheritedExclusions.
func InheritedKey(id schema.TableID) string { return inheritedPrefix + string(id) }

// DroppedKey is the key of a dropped table's generation, by the name under which it is kept.
func DroppedKey(name string) string { return droppedPrefix + name }

// NewResyncKey returns an unused key for a request whose value is a pattern of tables.
func NewResyncKey() string { return resyncPrefix + rand.Text() }

// PollEvery is how often a command that waits for a run reads the copy's state.
const PollEvery = 100 * time.Millisecond

// Checkpoint is the place in the source's log from which a run resumes.
type Checkpoint struct {
	Format int `json:"format"`
	// IsLog says that the copy keeps every change.
	IsLog    bool             `json:"history,omitempty"`
	Position *change.Position `json:"position,omitempty"`
	// Era counts the times that the source was rewound. It leads the versions, so they never fall.
	Era uint64 `json:"era,omitempty"`
}

// InheritedExclusions are those of a table that the copy does not follow now, but may: one that has
// been renamed out of the patterns, or a partition that has been detached. Each is a mark's full name.
type InheritedExclusions struct {
	ByID   mask.Marks        `json:"by_id,omitempty"`
	ByName map[string]string `json:"by_name,omitempty"`
	// Table is the one that ByID is about, as it last was.
	Table *schema.Table `json:"table,omitempty"`
}

// State is a copy's records, decoded.
type State struct {
	Checkpoint Checkpoint
	Tables     []*Table // by name
	Inherited  map[schema.TableID]InheritedExclusions
	WriteAhead WriteAhead
	Dropped    []*contract.Generation // from the earliest
}

// Read returns a sink's committed state.
func Read(ctx context.Context, store contract.StateStore) (*State, error) {
	records, err := store.Records(ctx)
	if err != nil {
		return nil, err
	}
	return Decode(records)
}

// Decode returns a Fatal if a record is damaged, or is of a later format. It ignores unknown keys.
func Decode(records contract.Records) (*State, error) {
	s := &State{Inherited: map[schema.TableID]InheritedExclusions{}}
	if text, ok := records[CheckpointKey]; ok {
		if err := s.decodeCheckpoint([]byte(text)); err != nil {
			return nil, err
		}
	}
	for key, text := range records {
		ok := s.decode(key, []byte(text))
		if !ok {
			return nil, contract.Fatalf("its record %s is damaged", key)
		}
	}
	SortByName(s.Tables)
	slices.SortFunc(s.Dropped, func(a, b *contract.Generation) int { return a.Dropped.At.Compare(b.Dropped.At) })
	return s, nil
}

func (s *State) decodeCheckpoint(text []byte) error {
	var head struct{ Format int }
	if err := json.Unmarshal(text, &head); err == nil && head.Format > Format {
		return contract.Fatalf("its state has format %d, and this instep knows up to %d\n  nothing was changed; use a newer instep",
			head.Format, Format)
	}
	if err := json.Unmarshal(text, &s.Checkpoint); err != nil {
		return contract.Fatalf("its checkpoint is damaged: %w", err)
	}
	return nil
}

// decode takes in a record other than the checkpoint, and reports false if it is damaged.
func (s *State) decode(key string, text []byte) (ok bool) {
	switch {
	case key == writeAheadKey:
		return json.Unmarshal(text, &s.WriteAhead) == nil
	case strings.HasPrefix(key, tablePrefix):
		t := &Table{}
		err := json.Unmarshal(text, t)
		s.Tables = append(s.Tables, t)
		return err == nil && t.Source.Table != nil && t.Copied != nil
	case strings.HasPrefix(key, droppedPrefix):
		g := &contract.Generation{}
		err := json.Unmarshal(text, g)
		s.Dropped = append(s.Dropped, g)
		return err == nil && g.Table != nil && g.Dropped != nil
	case strings.HasPrefix(key, inheritedPrefix):
		var inherited InheritedExclusions
		err := json.Unmarshal(text, &inherited)
		s.Inherited[schema.TableID(strings.TrimPrefix(key, inheritedPrefix))] = inherited
		return err == nil
	}
	return true
}

// Encode returns a record's text.
func Encode[T Checkpoint | Table | InheritedExclusions | WriteAhead | contract.Generation](record *T) string {
	text, err := json.Marshal(record)
	if err != nil {
		panic(fmt.Sprintf("a record cannot be encoded: %v", err))
	}
	return string(text)
}

// Named returns the table of a name, or nil.
func (s *State) Named(name schema.Name) *Table {
	if i := slices.IndexFunc(s.Tables, func(t *Table) bool { return t.Name() == name }); i >= 0 {
		return s.Tables[i]
	}
	return nil
}

// Originals returns the tables that have exclusions, or have had them.
func Originals(tables []*Table, inherited map[schema.TableID]InheritedExclusions) (all mask.Originals) {
	for _, t := range tables {
		all = all.With(t.Source.Table, t.Excluded)
	}
	for _, exclusions := range inherited {
		all = all.With(exclusions.Table, exclusions.ByID)
	}
	return all
}
