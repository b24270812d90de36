// Package progress is what a running copy tells its user: events as they happen, and figures for metrics.
package progress

import (
	"fmt"
	"sync/atomic"
	"time"

	"instep/internal/replicate/state"
	"instep/internal/schema"
)

// Event is news of a run. Its fields are part of the interface.
type Event struct {
	Time    time.Time   `json:"time"`
	Phase   state.Phase `json:"phase"`
	Copy    string      `json:"copy"`
	Table   string      `json:"table,omitempty"`
	Rows    int64       `json:"rows,omitempty"`
	Total   int64       `json:"total_rows,omitempty"`
	Rate    int64       `json:"rows_per_second,omitempty"`
	ETA     int64       `json:"eta_seconds,omitempty"`
	Message string      `json:"message,omitempty"`
}

// Stats are a running copy's figures.
type Stats struct {
	// Standby says that it waits while another process feeds the copy.
	Connected, Standby                 atomic.Bool
	Changes, Loaded, Reloads, Restarts atomic.Int64
	Tables, Stale, Failed              atomic.Int64
	// Complete is the time of the stored position, in microseconds since 1970.
	Complete atomic.Int64
}

// Reporter tells an observer of one copy's events. It is safe for concurrent use if the observer is.
type Reporter struct {
	Copy    string
	Observe func(Event)
}

// Tell adds the time and the copy's name to an event, and passes it on.
func (r Reporter) Tell(e Event) {
	e.Time = time.Now()
	e.Copy = r.Copy
	r.Observe(e)
}

// Say tells of a table.
func (r Reporter) Say(table schema.Name, phase state.Phase, format string, args ...any) {
	r.Tell(Event{Phase: phase, Table: table.String(), Message: fmt.Sprintf(format, args...)})
}
