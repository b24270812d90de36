package migrate

import (
	"context"
	"time"
)

// Phase is what an apply is doing.
type Phase string

// The phases, in the order of a rebuild.
const (
	Planned   Phase = "planned"
	Executing Phase = "executing" // a statement that needs no rebuild
	Batching  Phase = "batching"  // an UPDATE or a DELETE in chunks
	Preparing Phase = "preparing"
	Copying   Phase = "copying"
	Indexing  Phase = "indexing"
	Verifying Phase = "verifying"
	Holding   Phase = "holding"
	Swapping  Phase = "swapping"
	Tidying   Phase = "tidying"
	Resending Phase = "resending" // rows, so that subscribers get values that only the source can compute
	Done      Phase = "done"
	Failed    Phase = "failed"
)

// Progress is what a run is doing now. It is stored in the journal for status to show.
type Progress struct {
	Phase     Phase  `json:"phase"`
	Statement int    `json:"statement,omitempty"` // counted from 1
	SQL       string `json:"sql,omitempty"`
	Table     string `json:"table,omitempty"`
	Server    string `json:"server,omitempty"` // the subscriber that is being changed
	Rows      int64  `json:"rows,omitempty"`
	Total     int64  `json:"total_rows,omitempty"` // an estimate until the phase ends
	Rate      int64  `json:"rows_per_second,omitempty"`
	ETA       int64  `json:"eta_seconds,omitempty"`
	Throttled string `json:"throttled,omitempty"` // why the work is paused
}

// Event tells the user of a change of phase, of progress within one, or of something in Message.
type Event struct {
	Time time.Time `json:"time"`
	Progress
	Message string `json:"message,omitempty"`
	Plan    *Plan  `json:"plan,omitempty"`
	// Changed counts the rows that a statement in chunks has changed, in the event at its end.
	Changed int64 `json:"-"`
}

// Observer is the user's side of an apply.
type Observer interface {
	// Observe may be called from several goroutines.
	Observe(Event)
	// Confirm is called once, before anything changes. An error ends the apply.
	Confirm(ctx context.Context, plan *Plan) error
}
