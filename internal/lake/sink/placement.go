package sink

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"

	"instep/internal/lake"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// slot is a name that readers are to see after a commit.
type slot struct {
	generation *contract.Generation
	source     schema.TableID
	// live says that it takes changes. Otherwise the table stays as it is, less its excluded columns.
	live bool
	// writer is that of the table which gets the name, once one has been found.
	writer *lake.Writer
}

// placement works out which table each name gets at a commit.
type placement struct {
	lake    *lake.Lake
	writers *writers

	slots []*slot
	// shown are the ids of the drafts that become tables.
	shown  []string
	faults map[schema.TableID]error
}

// add notes what a table is to show. Whatever may fail for this table alone is done here, while it can
// still be left as it is.
func (p *placement) add(ctx context.Context, t contract.TableAtCommit) error {
	if t.Current {
		err := classify(p.finalize(ctx, t.Live))
		if err == nil {
			p.slots = append(p.slots, &slot{generation: t.Live, source: t.ID, live: true})
			return nil
		}
		if !contract.ConcernsOneTable(err) {
			return err
		}
		p.faults[t.ID] = err
	}
	if t.Shown == nil {
		return nil
	}
	err := p.writers.checkName(ctx, p.lake, t.Shown.Table.Name)
	if contract.Is[contract.Fault](err) {
		return nil // its next load will say so
	}
	if err != nil {
		return err
	}
	p.slots = append(p.slots, &slot{generation: t.Shown, source: t.ID})
	return nil
}

// finalize readies a generation to be shown.
func (p *placement) finalize(ctx context.Context, g *contract.Generation) error {
	if err := p.writers.checkName(ctx, p.lake, g.Table.Name); err != nil {
		return err
	}
	w, err := p.writers.of(g)
	if err != nil {
		return err
	}
	if err := w.Finalize(ctx); err != nil {
		return err
	}
	if !w.IsDraft() {
		return nil
	}
	return scaleDraft(ctx, w, g.Table, p.writers.find(w.SharesFolder))
}

// place finds each slot its table. A table stays with its name where it can, so that the name keeps its
// history, and otherwise follows its generation. One that two slots need is cloned.
func (p *placement) place(ctx context.Context) (err error) {
	if err := p.rollBackStale(ctx); err != nil {
		return err
	}
	var drafted []*slot
	used := map[*lake.Writer]bool{}
	slices.SortStableFunc(p.slots, func(a, b *slot) int { return cmp.Compare(a.rank(), b.rank()) })
	for _, s := range p.slots {
		if s.live && p.writers.hidden[s.generation.ID] != nil {
			drafted = append(drafted, s)
			continue
		}
		s.writer = p.tableFor(s)
		if used[s.writer] {
			s.writer, err = s.writer.Clone(ctx, s.generation.Table.Name)
			if err != nil {
				return err
			}
		}
		used[s.writer] = s.writer != nil
	}
	for _, s := range drafted {
		s.writer, err = p.showDraft(ctx, s.generation, used)
		if err != nil {
			return err
		}
		p.shown = append(p.shown, s.generation.ID)
	}
	p.slots = slices.DeleteFunc(p.slots, func(s *slot) bool { return s.writer == nil })
	return nil
}

// rollBackStale takes a table that has failed, or is no longer live, back to its last commit. It may have
// taken a part of a transaction.
func (p *placement) rollBackStale(ctx context.Context) error {
	for name, w := range p.writers.tables {
		isLive := func(s *slot) bool { return s.live && s.source == w.Table.SourceTable() }
		if w.Failed() == nil && (!w.Changed() || slices.ContainsFunc(p.slots, isLive)) {
			continue
		}
		w.Close()
		t, err := p.lake.Table(ctx, name)
		if err != nil {
			return err
		}
		p.writers.tables[name] = t.Writer()
	}
	return nil
}

// rank puts the stale first, since such a one may have the name of the table that a live one had.
func (s *slot) rank() int {
	if s.live {
		return 1
	}
	return 0
}

// tableFor returns the table that has a slot's generation, or nil.
func (p *placement) tableFor(s *slot) *lake.Writer {
	sameGeneration := func(w *lake.Writer) bool { return w.Table.Generation() == s.generation.ID }
	sameSource := func(w *lake.Writer) bool { return w.Table.SourceTable() == s.source }
	if named := p.writers.tables[s.generation.Table.Name]; named != nil && sameGeneration(named) && (!s.live || sameSource(named)) {
		return named
	}
	if renamed := p.writers.find(func(w *lake.Writer) bool { return sameGeneration(w) && sameSource(w) }); renamed != nil {
		return renamed
	}
	return p.writers.find(sameGeneration)
}

// showDraft returns a table with a draft's rows. That is the table which it replaces, unless another slot has used that.
func (p *placement) showDraft(ctx context.Context, g *contract.Generation, used map[*lake.Writer]bool) (*lake.Writer, error) {
	draft := p.writers.hidden[g.ID]
	replaced := p.writers.find(draft.SharesFolder)
	switch {
	case replaced == nil:
		return draft.Publish(ctx)
	case !used[replaced] && replaced.CanAdopt(draft):
		used[replaced] = true
		return replaced, replaced.Adopt(ctx, draft)
	}
	return draft.Clone(ctx, g.Table.Name) // its own files are left to the sweep of their folder
}

// drafts returns those that stay hidden and can be stored.
func (p *placement) drafts() (drafts []*lake.Writer) {
	for id, w := range p.writers.hidden {
		if w.IsDraft() && w.Failed() == nil && !slices.Contains(p.shown, id) {
			drafts = append(drafts, w)
		}
	}
	return drafts
}

// commit describes the placement to the lake. A table that has got no name is dropped.
func (p *placement) commit(fence lake.Fence, records contract.Records) lake.Commit {
	c := lake.Commit{
		Fence:     fence,
		Records:   records,
		Tables:    map[schema.Name]*lake.Writer{},
		Drafts:    p.drafts(),
		Dropped:   map[string]*lake.Writer{},
		Forgotten: p.shown,
	}
	kept := map[*lake.Writer]bool{}
	for _, s := range p.slots {
		c.Tables[s.generation.Table.Name] = s.writer
		kept[s.writer] = true
	}
	for _, w := range p.writers.tables {
		if !kept[w] {
			c.Dropped["dropped "+rand.Text()] = w
		}
	}
	return c
}
