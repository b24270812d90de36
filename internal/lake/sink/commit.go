package sink

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"instep/internal/change"
	"instep/internal/lake"
	"instep/internal/replicate"
	"instep/internal/schema"
)

// stagers is how many tables are readied at once.
const stagers = 4

// want is a generation that readers are to see.
type want struct {
	*replicate.Generation
	holder schema.TableID
	// live says that it takes changes. Otherwise the table stays as it is, less its excluded columns.
	live bool
	// table shows it, once one has been found.
	table *lake.Writer
}

// placement works out which table each name gets at a commit.
type placement struct {
	*Sink
	wants []*want
	// shown are the ids of the drafts that become tables.
	shown  []string
	faults map[schema.TableID]error
}

// Prepare implements replicate.Sink.
func (s *Sink) Prepare(ctx context.Context, at change.Position, standings []replicate.Standing) (map[schema.TableID]error, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &placement{Sink: s, faults: map[schema.TableID]error{}}
	for _, t := range standings {
		if err := p.add(ctx, t); err != nil {
			return nil, err
		}
	}
	if err := p.place(ctx); err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(stagers)
	for _, w := range p.wants {
		group.Go(func() error { return p.stage(ctx, w, at.Text) })
	}
	s.next = p
	for _, draft := range p.drafts() {
		group.Go(func() error { return draft.Stage(ctx, at.Text) })
	}
	return p.faults, group.Wait()
}

// add notes what a table is to show. Whatever may fail for this table alone is done here, while it can
// still be left as it is.
func (p *placement) add(ctx context.Context, t replicate.Standing) error {
	if t.Current {
		err := p.ready(ctx, t.Live)
		if err == nil {
			p.wants = append(p.wants, &want{Generation: t.Live, holder: t.ID, live: true})
			return nil
		}
		err = blame(err)
		if !errors.Is(err, replicate.ErrReload) && !is[replicate.Fault](err) {
			return err
		}
		p.faults[t.ID] = err
	}
	if t.Shown == nil {
		return nil
	}
	if p.tables[t.Shown.Table.Name] == nil {
		if err := p.taken(ctx, t.Shown.Table.Name); is[replicate.Fault](err) {
			return nil // its next load will say so
		} else if err != nil {
			return err
		}
	}
	p.wants = append(p.wants, &want{Generation: t.Shown, holder: t.ID})
	return nil
}

func (p *placement) ready(ctx context.Context, g *replicate.Generation) error {
	if p.tables[g.Table.Name] == nil {
		if err := p.taken(ctx, g.Table.Name); err != nil {
			return err
		}
	}
	w, err := p.writerOf(g)
	if err != nil {
		return err
	}
	if err := w.Settle(ctx); err != nil || !w.IsDraft() {
		return err
	}
	return scaleDraft(ctx, w, g.Table, p.find(w.Shares))
}

// place finds each want its table. A table stays with its name where it can, so that the name keeps its
// history, and otherwise follows its generation. One that two want is cloned.
func (p *placement) place(ctx context.Context) (err error) {
	for name, w := range p.tables {
		if w.Failed() != nil || w.Changed() && !slices.ContainsFunc(p.wants, func(o *want) bool { return o.live && o.holder == w.Holder() }) {
			// It is stale, and may have taken a part of a transaction. It goes back to its last commit.
			w.Close()
			t, err := p.lake.Table(ctx, name)
			if err != nil {
				return err
			}
			p.tables[name] = t.Writer()
		}
	}
	var drafted []*want
	used := map[*lake.Writer]bool{}
	slices.SortStableFunc(p.wants, func(a, b *want) int { return cmp.Compare(rank(a), rank(b)) })
	for _, w := range p.wants {
		if w.live && p.hidden[w.ID] != nil {
			drafted = append(drafted, w)
			continue
		}
		w.table = p.tableOf(w)
		if used[w.table] {
			w.table, err = w.table.Clone(ctx, w.Table.Name)
			if err != nil {
				return err
			}
		}
		used[w.table] = w.table != nil
	}
	for _, w := range drafted {
		draft := p.hidden[w.ID]
		switch home := p.find(draft.Shares); {
		case home == nil:
			w.table, err = draft.Publish(ctx)
		case !used[home] && home.Fits(draft):
			w.table = home
			used[home] = true
			err = home.Adopt(ctx, draft)
		default: // its own files are left to the sweep of their folder
			w.table, err = draft.Clone(ctx, w.Table.Name)
		}
		if err != nil {
			return err
		}
		p.shown = append(p.shown, w.ID)
	}
	p.wants = slices.DeleteFunc(p.wants, func(w *want) bool { return w.table == nil })
	return nil
}

// rank puts the stale first, since such a one may have the name of the table that a live one had.
func rank(w *want) int {
	if w.live {
		return 1
	}
	return 0
}

func (p *placement) tableOf(w *want) *lake.Writer {
	if named := p.tables[w.Table.Name]; named != nil && named.Generation() == w.ID && (!w.live || named.Holder() == w.holder) {
		return named
	}
	if held := p.find(func(t *lake.Writer) bool { return t.Generation() == w.ID && t.Holder() == w.holder }); held != nil {
		return held
	}
	return p.find(func(t *lake.Writer) bool { return t.Generation() == w.ID })
}

func (p *placement) stage(ctx context.Context, w *want, position string) error {
	if !w.live {
		position = ""
		shown := w.table.Schema().Table().Without(func(c schema.Column) bool { return w.Table.Index(c.ID) < 0 })
		if _, err := w.table.Evolve(ctx, shown, nil); err != nil {
			return err
		}
	}
	if w.Dropped == nil {
		w.table.Own(p.Owner, w.ID, w.holder)
	} else {
		w.table.Own(p.Owner, w.ID, "")
		w.table.SetAside(*w.Dropped)
	}
	w.table.Exclude(w.Table.ID, w.Excluded)
	w.table.SetRetention(p.Retention)
	return w.table.Stage(ctx, position)
}

// drafts returns those that stay hidden and can be stored.
func (p *placement) drafts() (drafts []*lake.Writer) {
	for id, w := range p.hidden {
		if w.IsDraft() && w.Failed() == nil && !slices.Contains(p.shown, id) {
			drafts = append(drafts, w)
		}
	}
	return drafts
}

// Commit implements replicate.Sink.
func (s *Sink) Commit(ctx context.Context, records replicate.Records) error {
	if err := s.commit(ctx, records); err != nil {
		return fatal(err)
	}
	return s.maintain(ctx)
}

func (s *Sink) commit(ctx context.Context, records replicate.Records) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.next
	s.next = nil
	if p == nil {
		return errors.New("a commit to the lake has not been prepared")
	}
	c := lake.Commit{Fence: s.fence, Records: records, Tables: map[schema.Name]*lake.Writer{}, Drafts: p.drafts(), Dropped: map[string]*lake.Writer{}, Forgotten: p.shown}
	kept := map[*lake.Writer]bool{}
	for _, w := range p.wants {
		c.Tables[w.Table.Name], kept[w.table] = w.table, true
	}
	for _, w := range s.tables {
		if !kept[w] {
			c.Dropped["dropped "+rand.Text()] = w
		}
	}
	if err := s.lake.Commit(ctx, c); err != nil {
		return err
	}
	for _, id := range p.shown {
		s.hidden[id].Close()
		delete(s.hidden, id)
	}
	s.tables = c.Tables
	maps.Copy(s.hidden, c.Dropped)
	return nil
}
