package sink

import (
	"context"
	"errors"
	"maps"

	"golang.org/x/sync/errgroup"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// stagers is how many tables are staged at once.
const stagers = 4

// Prepare implements contract.Transactional.
func (s *Sink) Prepare(ctx context.Context, at change.Position, tables []contract.TableAtCommit) (map[schema.TableID]error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &placement{lake: s.lake, writers: &s.writers, faults: map[schema.TableID]error{}}
	for _, t := range tables {
		if err := p.add(ctx, t); err != nil {
			return nil, err
		}
	}
	if err := p.place(ctx); err != nil {
		return nil, err
	}
	s.prepared = p
	var group errgroup.Group
	group.SetLimit(stagers)
	for _, slot := range p.slots {
		group.Go(func() error { return slot.stage(ctx, s.config, at.Text) })
	}
	for _, draft := range p.drafts() {
		group.Go(func() error { return draft.Stage(ctx, at.Text) })
	}
	return p.faults, group.Wait()
}

// stage gives the slot's table its properties, and writes all that the commit needs.
func (s *slot) stage(ctx context.Context, config Config, position string) error {
	g := s.generation
	if !s.live {
		position = ""
		shown := s.writer.Table.Schema().Table().Without(func(c schema.Column) bool { return g.Table.Index(c.ID) < 0 })
		if _, err := s.writer.Evolve(ctx, shown, nil); err != nil {
			return err
		}
	}
	origin := lake.Origin{Owner: config.Owner, Generation: g.ID, Dropped: g.Dropped}
	if g.Dropped == nil {
		origin.SourceTable = s.source
	}
	s.writer.SetOrigin(origin)
	s.writer.Exclude(g.Table.ID, g.Excluded)
	s.writer.SetRetention(config.Retention)
	return s.writer.Stage(ctx, position)
}

// Commit implements contract.Sink.
func (s *Sink) Commit(ctx context.Context, records contract.Records) error {
	if err := s.commit(ctx, records); err != nil {
		return fatal(err)
	}
	return s.compact(ctx)
}

func (s *Sink) commit(ctx context.Context, records contract.Records) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.prepared
	s.prepared = nil
	if p == nil {
		return errors.New("a commit to the lake has not been prepared")
	}
	c := p.commit(s.fence, records)
	if err := s.lake.Commit(ctx, c); err != nil {
		return err
	}
	for _, id := range p.shown {
		s.writers.hidden[id].Close()
		delete(s.writers.hidden, id)
	}
	s.writers.tables = c.Tables
	maps.Copy(s.writers.hidden, c.Dropped)
	return nil
}
