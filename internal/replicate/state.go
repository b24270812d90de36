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

// stateFormat numbers the records below, and the way in which sinks lay out generations.
const stateFormat = 1

// The keys of the records.
const (
	checkpointKey = "checkpoint"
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
	Copied *schema.Table `json:"copied"`
	Phase  Phase         `json:"phase"`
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
		if strings.HasPrefix(key, tablePrefix) {
			t := &tableState{}
			if err := json.Unmarshal([]byte(text), t); err != nil || t.Source.Table == nil || t.Copied == nil {
				return nil, Fatalf("its record %s is damaged", key)
			}
			s.tables = append(s.tables, t)
		} else if id, ok := strings.CutPrefix(key, legacyPrefix); ok {
			var l legacy
			if err := json.Unmarshal([]byte(text), &l); err != nil {
				return nil, Fatalf("its record %s is damaged", key)
			}
			s.legacies[schema.TableID(id)] = l
		}
	}
	slices.SortFunc(s.tables, byName)
	return s, nil
}

func readState(ctx context.Context, sink Sink) (*state, error) {
	records, err := sink.Records(ctx)
	if err != nil {
		return nil, err
	}
	return decodeState(records)
}

func encode[T checkpoint | tableState | legacy](record *T) string {
	text, err := json.Marshal(record)
	if err != nil {
		panic(fmt.Sprintf("a record cannot be encoded: %v", err))
	}
	return string(text)
}
