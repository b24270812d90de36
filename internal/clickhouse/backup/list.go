package backup

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"
)

// State is how far a backup has come.
type State string

// The states. Only a complete backup can be restored.
const (
	Complete   State = "complete"
	Running    State = "running"
	Incomplete State = "incomplete"
	Unreadable State = "unreadable"
)

// Summary describes a backup.
type Summary struct {
	Name      string    `json:"name"`
	State     State     `json:"state"`
	Created   time.Time `json:"created"`
	Databases []string  `json:"databases"`
	Tables    int       `json:"tables"` // with views and dictionaries
	Parts     int       `json:"parts"`
	Bytes     int64     `json:"bytes"` // with those that it shares
	// Partial says that it lacks tables or rows of its databases.
	Partial bool   `json:"partial,omitempty"`
	Problem string `json:"problem,omitempty"`
}

func (m *manifest) summary(name string) Summary {
	s := Summary{Name: name, State: Complete, Created: m.Created, Databases: []string{}, Tables: len(m.Objects), Partial: m.SchemaOnly || len(m.Partitions) > 0}
	for _, d := range m.Databases {
		s.Databases = append(s.Databases, d.Name)
		s.Partial = s.Partial || len(d.Omitted) > 0
	}
	for _, o := range m.Objects {
		s.Partial = s.Partial || o.storage().Unsaved != ""
	}
	s.Parts, s.Bytes = measure(m.Objects)
	return s
}

// List describes the store's backups, oldest first.
func (s *Store) List(ctx context.Context) ([]Summary, error) {
	running, backups, err := s.allTraces(ctx)
	if err != nil {
		return nil, err
	}
	summaries, listed := []Summary{}, map[string]bool{}
	add := func(t *trace, summary Summary) {
		listed[t.name], summaries = true, append(summaries, summary)
	}
	for _, t := range slices.Backward(backups) {
		if !t.document || listed[t.name] {
			continue
		}
		switch m, err := read[manifest](ctx, s, t.manifestKey()); {
		case err == nil:
			add(t, m.summary(t.name))
		case is[damagedError](err) || is[newerError](err):
			add(t, Summary{Name: t.name, State: Unreadable, Created: t.touched.UTC(), Databases: []string{}, Problem: err.Error()})
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	for _, t := range slices.Backward(running) {
		if summary := (Summary{Name: t.name, State: Incomplete, Created: t.began(), Databases: []string{}}); t.document && !listed[t.name] {
			if t.seemsAlive() {
				summary.State = Running
			}
			add(t, summary)
		}
	}
	slices.SortStableFunc(summaries, func(a, b Summary) int { return a.Created.Compare(b.Created) })
	return summaries, nil
}
