package capture

import (
	"context"
	"fmt"
	"slices"
	"time"

	"instep/internal/migrate/rebuild/keyreplay"
	"instep/internal/mysql/alter/journal"
	"instep/internal/mysql/alter/preflight"
	"instep/internal/mysql/alter/shadow"
	"instep/internal/mysql/alter/spec"
)

// checkEvery is how often the catalog is read for changes that reach neither the binary log nor a trigger.
const checkEvery = 2 * time.Second

// Set is the captures of a group of tables.
type Set struct {
	group    *shadow.Group
	captures map[*shadow.Table]*Capture
	counter  *writeCounter // nil if the server's count cannot be read

	replicationChecked time.Time
}

// Start begins to capture the changes to the group's tables, whose shadows must be mapped. The Set must be stopped.
func Start(ctx context.Context, group *shadow.Group, j *journal.Journal) (*Set, error) {
	counter, err := newWriteCounter(ctx, group.DB)
	if err != nil {
		return nil, err
	}
	s := &Set{group: group, captures: map[*shadow.Table]*Capture{}, counter: counter}
	for _, table := range group.Tables {
		c, err := start(ctx, group, table, j)
		if err != nil {
			s.Stop()
			return nil, err
		}
		s.captures[table] = c
	}
	return s, nil
}

// Stop ends the reading of the binary log. Triggers stay until DropKeyLog.
func (s *Set) Stop() {
	for _, c := range s.captures {
		c.stop()
	}
}

// Of returns the capture of one of the group's tables.
func (s *Set) Of(table *shadow.Table) *Capture { return s.captures[table] }

// ReadsBinlog reports whether any table is captured from the binary log.
func (s *Set) ReadsBinlog() bool {
	return slices.ContainsFunc(s.group.Specs, func(r *spec.Rebuild) bool { return !r.ByTriggers() })
}

// CheckBeforeSwap fails unless the tables, and the cascades that reach them, are as they were at the start.
// It also makes the next CheckReplication look, however recent the last one was.
func (s *Set) CheckBeforeSwap(ctx context.Context) error {
	if err := s.group.Each(ctx, (*shadow.Table).CheckSource); err != nil {
		return err
	}
	for _, table := range s.group.Tables {
		if err := s.Of(table).base.checkStorage(ctx); err != nil {
			return err
		}
	}
	for _, table := range s.group.Tables {
		if err := s.Of(table).base.checkWatches(ctx); err != nil {
			return err
		}
	}
	s.replicationChecked = time.Time{}
	return nil
}

// CheckReplication fails if the server has been given a source whose writes the capture cannot see.
// It looks only every few seconds.
func (s *Set) CheckReplication(ctx context.Context) error {
	if time.Since(s.replicationChecked) < checkEvery {
		return nil
	}
	s.replicationChecked = time.Now()
	byTriggers := slices.ContainsFunc(s.group.Specs, (*spec.Rebuild).ByTriggers)
	f, err := preflight.ReplicatedWrites(ctx, s.group.DB, byTriggers)
	if err != nil {
		return err
	}
	if f.Problem != "" {
		return fmt.Errorf("cannot go on with the rebuild of %s: %s\n  %s", s.group, f.Problem, f.Advice)
	}
	return nil
}

// CanTally reports whether the server's count of writes can be read.
func (s *Set) CanTally() bool { return s.counter != nil }

// Tally says how the server's count of writes has moved against the binary log since the last Tally.
// The writers must be stopped, and all their changes collected.
func (s *Set) Tally(ctx context.Context) (keyreplay.Tally, error) {
	tally := keyreplay.Balanced
	for _, table := range s.group.Tables {
		c := s.Of(table).binlog
		if c == nil {
			continue
		}
		now, err := c.unlogged(ctx, s.counter)
		switch {
		case err != nil:
			return 0, err
		case c.lastUnlogged == nil:
			tally = keyreplay.FirstTally
		case *c.lastUnlogged != now:
			tally = keyreplay.Unbalanced
		}
		c.lastUnlogged = &now
	}
	return tally, nil
}
