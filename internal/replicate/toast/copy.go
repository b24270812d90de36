package toast

import (
	"context"
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// updates are partial rows that follow one another on one key, by their places.
type updates struct {
	// after is the place of the whole row that they follow, or -1 if that is in the copy.
	after int
	rows  []int
}

// fillFromCopy writes the updates that can be completed from what their rows held before, and leaves the
// other partial rows in r. Unlike the source, the copy cannot answer with a value from a later transaction.
//
// It leaves a row that changes its key. What was read from the source under the old key may have been
// another row's, and no later change to the new key would correct that.
func (w Writer) fillFromCopy(ctx context.Context, reader contract.KeyReader, r *Rows) error {
	table := r.To.Table
	all, inCopy, left := r.chainUpdates()
	out := w.unlocked(ctx, r.To)
	var values []schema.Value
	add := func(u *updates, before []schema.Value) error {
		before = slices.Clone(before)
		for _, row := range u.rows {
			values = r.partial.Row(row, values)
			for _, i := range r.unlogged[row] {
				values[i] = before[i]
			}
			copy(before, values)
		}
		last := u.rows[len(u.rows)-1]
		return out.Add(change.Update, r.partial.Versions[last], r.partial.Time(last), values)
	}
	wanted := change.NewBatch(table)
	for _, u := range inCopy {
		wanted.AddValues(r.partial.Row(u.rows[0], values))
	}
	keys := table.KeyIndexes()
	var key []byte
	err := reader.ReadByKey(ctx, r.To, wanted, func(found []schema.Value, _ uint64) error {
		key = schema.AppendKey(key[:0], found, keys)
		u := inCopy[string(key)]
		if u == nil {
			return nil
		}
		delete(inCopy, string(key))
		return add(u, found)
	})
	if err != nil {
		return err
	}
	for _, u := range all {
		if u.after < 0 {
			continue
		}
		if err := add(u, r.Whole.Row(u.after, nil)); err != nil {
			return err
		}
	}
	for _, u := range inCopy {
		left = append(left, u.rows...)
	}
	r.keepPartial(left)
	return out.Flush()
}

// chainUpdates sorts the partial rows into those that the copy can complete and those that are left.
func (r *Rows) chainUpdates() (all []*updates, inCopy map[string]*updates, left []int) {
	table := r.To.Table
	keys := table.KeyIndexes()
	inCopy = map[string]*updates{}
	latest := map[string]*updates{} // nil where the key's last row is not known
	var key []byte
	next := 0
	for row := range r.partial.Len() {
		for v := r.partial.Versions[row]; next < r.Whole.Len() && r.Whole.Versions[next].Before(v); next++ {
			key = r.Whole.AppendKey(key[:0], next, keys)
			latest[string(key)] = nil
			if r.Whole.Ops[next] != change.Delete {
				latest[string(key)] = &updates{after: next}
			}
		}
		key = r.partial.AppendKey(key[:0], row, keys)
		u, met := latest[string(key)]
		computed := slices.ContainsFunc(r.unlogged[row], func(i int) bool { return table.Columns[i].Formula != "" })
		if computed || r.partial.Ops[row] != change.Update || met && u == nil {
			left = append(left, row)
			latest[string(key)] = nil
			continue
		}
		if !met {
			u = &updates{after: -1}
			latest[string(key)] = u
			inCopy[string(key)] = u
		}
		u.rows = append(u.rows, row)
		if len(u.rows) == 1 {
			all = append(all, u)
		}
	}
	return all, inCopy, left
}
