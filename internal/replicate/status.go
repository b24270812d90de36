package replicate

import (
	"context"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/state"
)

// Status is the state of a copy. Its fields are part of the interface.
type Status struct {
	Name string `json:"name"`
	// State is running, stopped, detached or new.
	State    string `json:"state"`
	Holder   string `json:"holder,omitempty"`
	Position string `json:"position,omitempty"`
	// Lag is the age of the last moment of which the copy is known to have everything.
	Lag      float64         `json:"lag_seconds"`
	Behind   int64           `json:"behind_bytes"`
	Retained int64           `json:"retained_bytes"`
	Tables   []TableStatus   `json:"tables"`
	Dropped  []DroppedStatus `json:"dropped,omitempty"`
}

// DroppedStatus is a table that the source has dropped, and the copy keeps for the retention.
type DroppedStatus struct {
	Name   string    `json:"name"`
	KeptAs string    `json:"kept_as"`
	At     time.Time `json:"dropped_at"`
	Until  time.Time `json:"kept_until"`
}

// TableStatus is the state of a table in a copy.
type TableStatus struct {
	Name  string      `json:"name"`
	State state.Phase `json:"state"`
	// Stale says that readers see an earlier state of the table, or none.
	Stale    bool    `json:"stale"`
	StaleFor float64 `json:"stale_seconds,omitempty"`
	Why      string  `json:"why,omitempty"`
	Rows     int64   `json:"rows,omitempty"`
	Total    int64   `json:"total_rows,omitempty"`
}

// Status reads the copy's state from both ends, whether or not it is being fed. If only the source
// answers, it returns what that knows together with the error.
func (c *Copy) Status(ctx context.Context) (Status, error) {
	status := Status{Name: c.Name, State: "unknown", Tables: []TableStatus{}}
	source, err := c.Source(ctx)
	if err != nil {
		return status, err
	}
	defer source.Close()
	stored, sinkErr := c.readState(ctx)
	var position *change.Position
	if sinkErr == nil {
		position = stored.Checkpoint.Position
	}
	place, err := source.Inspect(ctx, position)
	if err != nil {
		return status, err
	}
	status.Holder = place.Holder
	status.Behind = place.Behind
	status.Retained = place.Retained
	if sinkErr != nil {
		return status, sinkErr
	}
	switch {
	case place.Holder != "":
		status.State = "running"
	case position == nil:
		status.State = "new"
	case place.Attached:
		status.State = "stopped"
	default:
		status.State = "detached"
	}
	if position != nil {
		status.Position = position.Text
		if position.Order != place.Now.Order {
			status.Lag = seconds(place.Now.Time.Sub(position.Time))
		}
	}
	for _, t := range stored.Tables {
		status.Tables = append(status.Tables, statusOf(t))
	}
	if stored.Checkpoint.IsLog { // which keeps everything, under its old name
		return status, nil
	}
	for _, g := range stored.Dropped {
		status.Dropped = append(status.Dropped, DroppedStatus{
			Name: g.Dropped.Name.String(), KeptAs: g.Table.Name.Table, At: g.Dropped.At, Until: g.Dropped.At.Add(c.retention()),
		})
	}
	return status, nil
}

func statusOf(t *state.Table) TableStatus {
	s := TableStatus{Name: t.Name().String(), State: t.Phase, Why: t.WhyStale(), Rows: t.Backfill.Rows, Total: t.Backfill.Total}
	if t.Phase != state.Streaming || t.Suspect {
		s.Stale = true
		s.StaleFor = seconds(time.Since(t.Since))
	}
	if t.Failure != "" {
		s.State = state.Failed
	}
	return s
}

func seconds(d time.Duration) float64 { return float64(max(d, 0).Milliseconds()) / 1000 }
