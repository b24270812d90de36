package replicate

import (
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
)

// salvage is complete for a table that the source has dropped since, whose last rows are yet to be
// set aside. An unchanged value comes from the row's earlier state, also across a change of key. A
// generated one can no longer be known, and is NULL. It must come before the batch's whole rows are
// written, and takes out those that it supersedes.
func (f *follower) salvage(p *pending) error {
	s := &salvager{follower: f, pending: p, keys: p.to.Table.KeyIndexes(), out: change.NewBatch(p.to.Table), written: map[string]bool{}}
	// A mark such as Drop would end every chain.
	unmarked := *p
	unmarked.rows = only(p.rows, func(row int) bool { return p.rows.Ops[row].HasRow() })
	chains := slices.DeleteFunc(unmarked.chains(), func(c *chain) bool { return !c.last })
	if err := s.writeFromCopy(chains); err != nil {
		return err
	}
	for _, c := range chains {
		var before []schema.Value
		if c.whole >= 0 {
			before = unmarked.rows.Row(c.whole, nil)
		}
		if err := s.write(c, before); err != nil {
			return err
		}
	}
	p.rows = only(p.rows, func(row int) bool {
		return !p.rows.Ops[row].HasRow() || !s.written[string(p.rows.AppendKey(nil, row, s.keys))]
	})
	return s.flush()
}

type salvager struct {
	follower *follower
	pending  *pending
	keys     []int
	out      *change.Batch
	written  map[string]bool // by key
}

// writeFromCopy writes the chains that begin from a row of the copy.
func (s *salvager) writeFromCopy(chains []*chain) error {
	byKey := map[string]*chain{}
	wanted := change.NewBatch(s.pending.to.Table)
	for _, c := range chains {
		if c.archived != nil {
			byKey[string(appendKey(nil, c.archived, s.keys))] = c
			wanted.Add(change.Load, change.Version{}, time.Time{}, c.archived)
		}
	}
	return s.follower.sink.Scan(s.follower.ctx, s.pending.to, wanted, func(found []schema.Value, _ uint64) error {
		if c := byKey[string(appendKey(nil, found, s.keys))]; c != nil {
			return s.write(c, found)
		}
		return nil
	})
}

// write writes a chain's last row, unless that has been done. Before is nil if it is not known.
func (s *salvager) write(c *chain, before []schema.Value) error {
	if c.written {
		return nil
	}
	c.written = true
	p := s.pending
	for _, row := range c.rows {
		values := p.partial.Row(row, nil)
		for _, i := range p.unlogged[row] {
			if before != nil && p.to.Table.Columns[i].Formula == "" {
				values[i] = before[i]
			}
		}
		before = values
	}
	s.written[string(appendKey(nil, before, s.keys))] = true
	s.out.Add(change.Update, p.partial.Versions[c.end()], time.UnixMicro(p.partial.Times[c.end()]), before)
	if s.out.Size() < flushSize/writers {
		return nil
	}
	return s.flush()
}

func (s *salvager) flush() error {
	if s.out.Len() == 0 {
		return nil
	}
	defer s.out.Reset()
	return s.follower.sink.Write(s.follower.ctx, s.pending.to, s.out)
}

// only returns some of a batch's rows.
func only(b *change.Batch, keep func(row int) bool) *change.Batch {
	kept := change.NewBatch(b.Table)
	for row, op := range b.Ops {
		if keep(row) {
			kept.Add(op, b.Versions[row], time.UnixMicro(b.Times[row]), b.Row(row, nil))
		}
	}
	return kept
}

// isDropped reports whether the source no longer has the table of some pending rows.
func (f *follower) isDropped(p *pending) (bool, error) {
	dropped := true
	err := f.afterWriters(p, func(Snapshot) error {
		dropped = false
		return nil
	})
	return dropped && err == nil, err
}
