package replicate

import (
	"context"
	"time"

	"instep/internal/change"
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

// DroppedStatus is a table that the source has dropped, and the copy has set aside.
type DroppedStatus struct {
	Name   string    `json:"name"`
	KeptAs string    `json:"kept_as"`
	At     time.Time `json:"dropped_at"`
	Until  time.Time `json:"kept_until"`
}

// TableStatus is the state of a table in a copy.
type TableStatus struct {
	Name  string `json:"name"`
	State Phase  `json:"state"`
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
	stored, sinkErr := c.stored(ctx)
	var position *change.Position
	if sinkErr == nil {
		position = stored.Position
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
	for _, t := range stored.tables {
		status.Tables = append(status.Tables, statusOf(t))
	}
	if stored.History { // which keeps everything, under its old name
		return status, nil
	}
	for _, g := range stored.dropped {
		status.Dropped = append(status.Dropped, DroppedStatus{
			Name: g.Dropped.Name.String(), KeptAs: g.Table.Name.Table, At: g.Dropped.At, Until: g.Dropped.At.Add(c.retention()),
		})
	}
	return status, nil
}

func (c *Copy) stored(ctx context.Context) (*state, error) {
	sink, err := c.Sink(ctx)
	if err != nil {
		return nil, err
	}
	defer sink.Close()
	return readState(ctx, sink)
}

func statusOf(t *tableState) TableStatus {
	s := TableStatus{Name: t.name().String(), State: t.Phase, Stale: t.Phase != Streaming, Why: t.Why, Rows: t.Load.Rows, Total: t.Load.Total}
	if s.Stale {
		s.StaleFor = seconds(time.Since(t.Since))
	}
	if t.Suspect && !s.Stale {
		s.Stale = true
		s.StaleFor = seconds(time.Since(t.Since))
		s.Why = "rows that a foreign key may have changed are yet to be read again"
	}
	if t.Failure != "" {
		s.State, s.Why = Failed, t.Failure
	}
	return s
}

func seconds(d time.Duration) float64 { return float64(max(d, 0).Milliseconds()) / 1000 }
