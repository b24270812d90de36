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
	"instep/internal/replicate"
	"instep/internal/schema"
)

// Compaction runs between commits, so it never races with a delete. The stream waits meanwhile, and so
// compaction gets a share of the time.
const (
	upkeepShare = 5 // a fifth
	// A run begins with so much time to spend, and saves no more than mostSaved.
	firstSaved, mostSaved = 200 * time.Millisecond, 10 * time.Second
	// compactionRate is about how many bytes of files a second of compaction reads.
	compactionRate = 16 << 20
	// failurePause is how long a table is left alone after its compaction has failed.
	failurePause = 5 * time.Minute
)

type upkeep struct {
	saved time.Duration
	at    time.Time
	// failed are the tables that are left alone, until a time.
	failed map[schema.Name]time.Time
	// untold are the failures that the next sweep reports.
	untold []error
}

func newUpkeep() upkeep {
	return upkeep{saved: firstSaved, at: time.Now(), failed: map[schema.Name]time.Time{}}
}

// maintain takes the steps of compaction that there is time for. It must directly follow a commit.
func (s *Sink) maintain(ctx context.Context) error {
	u := &s.upkeep
	u.saved = min(u.saved+time.Since(u.at)/upkeepShare, mostSaved)
	defer func() { u.at = time.Now() }()
	for name, w := range s.shown() {
		began := time.Now()
		if u.saved < 0 || began.Before(u.failed[name]) {
			continue
		}
		did, err := w.CompactSome(ctx, int64(u.saved.Seconds()*compactionRate))
		if did && err == nil {
			err = w.CommitAlone(ctx, name, s.fence)
		}
		u.saved -= time.Since(began)
		if err != nil {
			if err := s.recover(ctx, name, "compact", err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Sink) shown() map[schema.Name]*lake.Writer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.tables)
}

// recover goes back to a table as it is stored, after upkeep has failed. That loses no change, since
// upkeep follows a commit.
func (s *Sink) recover(ctx context.Context, name schema.Name, verb string, cause error) error {
	if ctx.Err() != nil || errors.Is(cause, catalog.ErrDeposed) {
		return cause
	}
	t, err := s.lake.Table(ctx, name)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables[name].Close()
	s.tables[name] = t.Writer()
	if !errors.Is(cause, catalog.ErrConflict) {
		s.upkeep.failed[name] = time.Now().Add(failurePause)
		s.upkeep.untold = append(s.upkeep.untold, fmt.Errorf("cannot %s %s: %w", verb, name, cause))
	}
	return nil
}

// Sweep implements replicate.Sink.
func (s *Sink) Sweep(ctx context.Context, shown, hidden []*replicate.Generation) error {
	drafts, err := s.eraseHidden(ctx, hidden)
	if err != nil {
		return err
	}
	tables := s.shown()
	for _, g := range shown {
		name := g.Table.Name
		w := tables[name]
		if w == nil || time.Now().Before(s.upkeep.failed[name]) {
			continue
		}
		err := w.Purge(ctx, s.fence, drafts)
		if err == nil && w.SweepDue() {
			_, err = w.Sweep(ctx, w.Retention(), s.fence, drafts)
		}
		if err != nil {
			if err := s.recover(ctx, name, "sweep", err); err != nil {
				return err
			}
		}
	}
	untold := errors.Join(s.upkeep.untold...)
	s.upkeep.untold = nil
	if untold != nil {
		return replicate.Fault{Err: untold}
	}
	return nil
}

// eraseHidden erases the dropped tables and the drafts that are not wanted, and returns the others.
func (s *Sink) eraseHidden(ctx context.Context, wanted []*replicate.Generation) (drafts []*lake.Writer, err error) {
	s.mu.Lock()
	unwanted := maps.Clone(s.hidden)
	for _, g := range wanted {
		if w := unwanted[g.ID]; w != nil {
			drafts = append(drafts, w)
			delete(unwanted, g.ID)
		}
	}
	others := slices.AppendSeq(slices.Clone(drafts), maps.Values(s.tables))
	maps.DeleteFunc(s.hidden, func(id string, _ *lake.Writer) bool { return unwanted[id] != nil })
	s.mu.Unlock()
	if len(unwanted) == 0 {
		return drafts, nil
	}
	// Only a writer that has not been deposed knows what is wanted.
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
