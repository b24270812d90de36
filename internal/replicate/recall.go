package replicate

import (
	"slices"
	"time"

	"instep/internal/replicate/contract"

	"instep/internal/change"
	"instep/internal/schema"
)

// updates are partial rows that follow one another on one key, by their places.
type updates struct {
	// after is the place of the whole row that they follow, or -1 if that is in the copy.
	after int
	rows  []int
}

// recall completes updates from what their rows held before, and leaves the other partial rows to
// complete. Unlike the source, the copy cannot answer with a value from a later transaction.
//
// A row that changes its key is not recalled. What was read from the source under the old key may
// have been another row's, and no later change to the new key would mend that.
func (f *follower) recall(p *pending) error {
	table := p.to.Table
	all, inCopy, left := p.chainUpdates()
	whole := change.NewBatch(table)
	var values []schema.Value
	add := func(u *updates, before []schema.Value) error {
		before = slices.Clone(before)
		for _, row := range u.rows {
			values = p.partial.Row(row, values)
			for _, i := range p.unlogged[row] {
				values[i] = before[i]
			}
			copy(before, values)
		}
		last := u.rows[len(u.rows)-1]
		whole.Add(change.Update, p.partial.Versions[last], time.UnixMicro(p.partial.Times[last]), values)
		if whole.Size() < flushSize/writers {
			return nil
		}
		defer whole.Reset()
		return f.sink.Write(f.ctx, p.to, whole)
	}
	wanted, keys := change.NewBatch(table), table.KeyIndexes()
	for _, u := range inCopy {
		wanted.Add(change.Load, change.Version{}, time.Time{}, p.partial.Row(u.rows[0], values))
	}
	var key []byte
	err := f.sink.(contract.KeyReader).ReadByKey(f.ctx, p.to, wanted, func(found []schema.Value, _ uint64) error {
		key = appendKey(key[:0], found, keys)
		if u := inCopy[string(key)]; u != nil {
			delete(inCopy, string(key))
			return add(u, found)
		}
		return nil
	})
	for _, u := range all {
		if err == nil && u.after >= 0 {
			err = add(u, p.rows.Row(u.after, nil))
		}
	}
	if err == nil && whole.Len() > 0 {
		err = f.sink.Write(f.ctx, p.to, whole)
	}
	for _, u := range inCopy {
		left = append(left, u.rows...)
	}
	p.keepPartial(left)
	return err
}

// chainUpdates sorts the partial rows into those that can be recalled and those that are left.
func (p *pending) chainUpdates() (all []*updates, inCopy map[string]*updates, left []int) {
	table := p.to.Table
	keys := table.KeyIndexes()
	inCopy = map[string]*updates{}
	latest := map[string]*updates{} // nil where the key's last row is not known
	var key []byte
	next := 0
	for row := range p.partial.Len() {
		for v := p.partial.Versions[row]; next < p.rows.Len() && precedes(p.rows.Versions[next], v); next++ {
			key = p.rows.AppendKey(key[:0], next, keys)
			latest[string(key)] = nil
			if p.rows.Ops[next] != change.Delete {
				latest[string(key)] = &updates{after: next}
			}
		}
		key = p.partial.AppendKey(key[:0], row, keys)
		u, met := latest[string(key)]
		computed := slices.ContainsFunc(p.unlogged[row], func(i int) bool { return table.Columns[i].Formula != "" })
		if computed || p.partial.Ops[row] != change.Update || met && u == nil {
			left, latest[string(key)] = append(left, row), nil
			continue
		}
		if !met {
			u = &updates{after: -1}
			latest[string(key)], inCopy[string(key)] = u, u
		}
		u.rows = append(u.rows, row)
		if len(u.rows) == 1 {
			all = append(all, u)
		}
	}
	return all, inCopy, left
}

func precedes(a, b change.Version) bool {
	return a.Order < b.Order || a.Order == b.Order && a.Ordinal < b.Ordinal
}

func (p *pending) keepPartial(rows []int) {
	partial, unlogged := p.partial, p.unlogged
	p.partial, p.unlogged = nil, nil
	if rows != nil {
		p.partial = change.NewBatch(partial.Table)
	}
	var values []schema.Value
	for _, row := range rows {
		values = partial.Row(row, values)
		p.partial.Add(partial.Ops[row], partial.Versions[row], time.UnixMicro(partial.Times[row]), values)
		p.unlogged = append(p.unlogged, unlogged[row])
	}
}
