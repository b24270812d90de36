package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"instep/internal/lake"
	"instep/internal/lake/catalog"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// compact takes the steps of compaction that there is time for. It must directly follow a commit.
func (s *Sink) compact(ctx context.Context) error {
	s.schedule.beginCompaction()
	defer s.schedule.endCompaction()
	for name, w := range s.tables() {
		if s.schedule.credit < 0 || s.schedule.paused(name) {
			continue
		}
		began := time.Now()
		did, err := w.CompactSome(ctx, s.schedule.budget())
		if did && err == nil {
			err = w.CommitAlone(ctx, name, s.fence)
		}
		s.schedule.credit -= time.Since(began)
		if err != nil {
			if err := s.rollBack(ctx, name, "compact", err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Sink) tables() map[schema.Name]*lake.Writer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.writers.tables)
}

// rollBack goes back to a table as it is stored, after maintenance has failed. That loses no change, since
// maintenance follows a commit.
func (s *Sink) rollBack(ctx context.Context, name schema.Name, verb string, cause error) error {
	if ctx.Err() != nil || errors.Is(cause, catalog.ErrTakenOver) {
		return cause
	}
	t, err := s.lake.Table(ctx, name)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writers.tables[name].Close()
	s.writers.tables[name] = t.Writer()
	if !errors.Is(cause, catalog.ErrConflict) {
		s.schedule.pause(name, fmt.Errorf("cannot %s %s: %w", verb, name, cause))
	}
	return nil
}

// Sweep implements contract.Sink.
func (s *Sink) Sweep(ctx context.Context, shown, hidden []*contract.Generation) error {
	drafts, err := s.eraseHidden(ctx, hidden)
	if err != nil {
		return err
	}
	tables := s.tables()
	for _, g := range shown {
		name := g.Table.Name
		w := tables[name]
		if w == nil || s.schedule.paused(name) {
			continue
		}
		err := w.Purge(ctx, s.fence, drafts)
		if err == nil && w.Table.SweepDue() {
			_, err = w.Sweep(ctx, w.Table.Retention(), s.fence, drafts)
		}
		if err != nil {
			if err := s.rollBack(ctx, name, "sweep", err); err != nil {
				return err
			}
		}
	}
	if err := s.schedule.takeFailures(); err != nil {
		return contract.Fault{Err: err}
	}
	return nil
}

// eraseHidden erases the dropped tables and the drafts that are not wanted, and returns the others.
func (s *Sink) eraseHidden(ctx context.Context, wanted []*contract.Generation) (drafts []*lake.Writer, err error) {
	s.mu.Lock()
	unwanted := maps.Clone(s.writers.hidden)
	for _, g := range wanted {
		if w := unwanted[g.ID]; w != nil {
			drafts = append(drafts, w)
			delete(unwanted, g.ID)
		}
	}
	others := slices.AppendSeq(slices.Clone(drafts), maps.Values(s.writers.tables))
	maps.DeleteFunc(s.writers.hidden, func(id string, _ *lake.Writer) bool { return unwanted[id] != nil })
	s.mu.Unlock()
	if len(unwanted) == 0 {
		return drafts, nil
	}
	// Only a writer that has not been taken over knows what is wanted.
	if err := s.lake.Commit(ctx, lake.Commit{Fence: s.fence}); err != nil {
		return nil, err
	}
	for _, w := range unwanted {
		if err := w.Erase(ctx, others); err != nil {
			return nil, err
		}
	}
	return drafts, s.lake.Commit(ctx, lake.Commit{Fence: s.fence, Forgotten: slices.Collect(maps.Keys(unwanted))})
}
