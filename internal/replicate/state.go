package replicate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
)

// stateFormat numbers the records below, and the way in which sinks lay out generations. Format 2
// only adds to format 1, but a binary that knows only that would remove the tables that are set aside.
const stateFormat = 2

// The keys of the records.
const (
	checkpointKey = "checkpoint"
	frontierKey   = "frontier"
	droppedPrefix = "dropped:"
	tablePrefix   = "table:"
	legacyPrefix  = "legacy:"
	resyncPrefix  = "resync:"
)

type checkpoint struct {
	Format   int              `json:"format"`
	History  bool             `json:"history,omitempty"`
	Position *change.Position `json:"position,omitempty"`
	// Era counts the times that the source was rewound. It leads the versions, so they never fall.
	Era uint64 `json:"era,omitempty"`
}

const eraShift = 56

// Phase is what a copy or a table is doing.
type Phase string

// The phases. A table is in one of the first three, or has failed.
const (
	Waiting   Phase = "waiting" // for its load to begin
	Loading   Phase = "loading"
	Streaming Phase = "streaming"
	Starting  Phase = "starting"
	Retrying  Phase = "retrying"
	Failed    Phase = "failed"
	Done      Phase = "done"
)

// tableState is what is stored of a table.
type tableState struct {
	Source   change.Definition `json:"source"`
	Excluded marks             `json:"excluded,omitempty"`
	Text     marks             `json:"text,omitempty"`
	// Copied is the source's table under the mask.
	Copied  *schema.Table `json:"copied"`
	Mapping mapping       `json:"mapping,omitempty"`
	Phase   Phase         `json:"phase"`
	// Live takes the stream's changes, and Shown is what readers see. Either may be nil.
	Live  *Generation `json:"live,omitempty"`
	Shown *Generation `json:"shown,omitempty"`
	Load  loadState   `json:"load,omitzero"`
	// Why and Since explain a phase other than Streaming. Since also dates Suspect.
	Why     string    `json:"why,omitempty"`
	Since   time.Time `json:"since,omitzero"`
	Failure string    `json:"failure,omitempty"`
	// Rewound says that it keeps its rows from before the source was restored.
	Rewound bool `json:"rewound,omitempty"`
	// Suspect says that cascades may have left rows wrong, and Ahead that rows have been corrected
	// from a later state of the source than the checkpoint's.
	Suspect bool `json:"suspect,omitempty"`
	Ahead   bool `json:"ahead,omitempty"`
}

type loadState struct {
	Version change.Version `json:"version"` // of the Reload row
	Time    time.Time      `json:"time"`
	// Cursor is the last of the chunks that are stored without a gap, and Rows counts their rows.
	Cursor Chunk `json:"cursor,omitempty"`
	Rows   int64 `json:"rows"`
	Total  int64 `json:"total"`
}

func (t *tableState) name() schema.Name { return t.Source.Table.Name }

func byName(a, b *tableState) int { return cmp.Compare(a.name().String(), b.name().String()) }

// state is a copy's records, decoded.
type state struct {
	checkpoint
	tables   []*tableState // by name
	legacies map[schema.TableID]legacy
	frontier frontier
	dropped  []*Generation // from the earliest
}

func decodeState(records Records) (*state, error) {
	s := &state{legacies: map[schema.TableID]legacy{}}
	if text, ok := records[checkpointKey]; ok {
		var head struct{ Format int }
		if err := json.Unmarshal([]byte(text), &head); err == nil && head.Format > stateFormat {
			return nil, Fatalf("its state has format %d, and this instep knows up to %d\n  nothing was changed; use a newer instep", head.Format, stateFormat)
		}
		if err := json.Unmarshal([]byte(text), &s.checkpoint); err != nil {
			return nil, Fatalf("its checkpoint is damaged: %w", err)
		}
	}
	for key, text := range records {
		if !s.decode(key, []byte(text)) {
			return nil, Fatalf("its record %s is damaged", key)
		}
	}
	slices.SortFunc(s.tables, byName)
	slices.SortFunc(s.dropped, func(a, b *Generation) int { return a.Dropped.At.Compare(b.Dropped.At) })
	return s, nil
}

// decode takes in a record other than the checkpoint, and reports false if it is damaged.
func (s *state) decode(key string, text []byte) (ok bool) {
	switch {
	case key == frontierKey:
		return json.Unmarshal(text, &s.frontier) == nil
	case strings.HasPrefix(key, tablePrefix):
		t := &tableState{}
		s.tables = append(s.tables, t)
		return json.Unmarshal(text, t) == nil && t.Source.Table != nil && t.Copied != nil
	case strings.HasPrefix(key, droppedPrefix):
		g := &Generation{}
		s.dropped = append(s.dropped, g)
		return json.Unmarshal(text, g) == nil && g.Table != nil && g.Dropped != nil
	case strings.HasPrefix(key, legacyPrefix):
		var l legacy
		err := json.Unmarshal(text, &l)
		s.legacies[schema.TableID(strings.TrimPrefix(key, legacyPrefix))] = l
		return err == nil
	}
	return true
}

// originals returns the stored tables that have exclusions, or have had them.
func (s *state) originals() (all originals) {
	for _, t := range s.tables {
		all = all.with(t.Source.Table, t.Excluded)
	}
	for _, l := range s.legacies {
		all = all.with(l.Table, l.ByID)
	}
	return all
}

func readState(ctx context.Context, sink Sink) (*state, error) {
	records, err := sink.Records(ctx)
	if err != nil {
		return nil, err
	}
	return decodeState(records)
}

func encode[T checkpoint | tableState | legacy | frontier | Generation](record *T) string {
	text, err := json.Marshal(record)
	if err != nil {
		panic(fmt.Sprintf("a record cannot be encoded: %v", err))
	}
	return string(text)
}
