package store

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"instep/internal/clickhouse/backup/manifest"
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

// Summarize describes a complete backup.
func Summarize(name string, m *manifest.Manifest) Summary {
	s := Summary{Name: name, State: Complete, Created: m.Created, Databases: []string{}, Tables: len(m.Objects)}
	s.Partial = m.SchemaOnly || len(m.Partitions) > 0
	for _, d := range m.Databases {
		s.Databases = append(s.Databases, d.Name)
		s.Partial = s.Partial || len(d.Omitted) > 0
	}
	for _, o := range m.Objects {
		s.Partial = s.Partial || o.Storage().Unsaved != ""
	}
	s.Parts, s.Bytes = manifest.Measure(m.Objects)
	return s
}

// List describes the store's backups, oldest first. Of several that have one name, it gives the last complete one, or else the last.
func (s *Store) List(ctx context.Context) ([]Summary, error) {
	running, backups, err := s.allEntries(ctx)
	if err != nil {
		return nil, err
	}
	summaries := []Summary{}
	listed := map[string]bool{}
	add := func(summary Summary) {
		listed[summary.Name] = true
		summaries = append(summaries, summary)
	}
	for _, e := range slices.Backward(backups) {
		if !e.hasDocument || listed[e.id.name] {
			continue
		}
		m, err := s.readManifest(ctx, e.id.manifestKey())
		switch {
		case err == nil:
			add(Summarize(e.id.name, m))
		case is[damagedError](err) || is[NewerFormatError](err):
			add(Summary{Name: e.id.name, State: Unreadable, Created: e.modified.UTC(), Databases: []string{}, Problem: err.Error()})
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	for _, e := range slices.Backward(running) {
		if !e.hasDocument || listed[e.id.name] {
			continue
		}
		state := Incomplete
		if e.seemsAlive() {
			state = Running
		}
		add(Summary{Name: e.id.name, State: state, Created: e.id.began(), Databases: []string{}})
	}
	slices.SortStableFunc(summaries, func(a, b Summary) int { return a.Created.Compare(b.Created) })
	return summaries, nil
}
