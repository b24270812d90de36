package toast

import (
	"instep/internal/change"
	"instep/internal/schema"
)

// chain is partial rows that follow one another on one row of the table, even as its key changes.
type chain struct {
	rows []int // places among the partial rows
	// whole is the place of the whole row that they follow, or -1.
	whole int
	// storedKey is the key under which the sink has the row that they follow, or nil.
	storedKey []schema.Value
	// last says that the batch has no later change to the row.
	last bool

	now     *present // only for a log
	written bool
}

// chains sorts the partial rows into chains.
func (r *Rows) chains() (all []*chain) {
	keys := r.To.Table.KeyIndexes()
	latest := map[string]*chain{}
	var key []byte
	var deleted *chain // the last that a Delete has ended. An Insert at the next ordinal is its new key.
	var deletedAt change.Version
	takeWhole := func(row int) {
		op := r.Whole.Ops[row]
		if !op.HasRow() {
			clear(latest)
			return
		}
		key = r.Whole.AppendKey(key[:0], row, keys)
		if op != change.Delete {
			latest[string(key)] = &chain{whole: row}
			return
		}
		deleted = latest[string(key)]
		deletedAt = r.Whole.Versions[row]
		if deleted == nil {
			deleted = &chain{whole: -1, storedKey: r.Whole.Row(row, nil)}
		}
		delete(latest, string(key))
	}
	next := 0
	for row, version := range r.partial.Versions {
		for ; next < r.Whole.Len() && r.Whole.Versions[next].Before(version); next++ {
			takeWhole(next)
		}
		key = r.partial.AppendKey(key[:0], row, keys)
		c := latest[string(key)]
		switch {
		case deleted != nil && version == change.Version{Order: deletedAt.Order, Ordinal: deletedAt.Ordinal + 1}:
			c = deleted
		case r.partial.Ops[row] == change.Insert:
			c = &chain{whole: -1}
		case c == nil:
			c = &chain{whole: -1, storedKey: r.partial.Row(row, nil)}
		}
		if c.rows == nil {
			all = append(all, c)
		}
		c.rows = append(c.rows, row)
		latest[string(key)] = c
	}
	for ; next < r.Whole.Len(); next++ {
		takeWhole(next)
	}
	for _, c := range latest {
		c.last = true
	}
	return all
}

func (c *chain) end() int { return c.rows[len(c.rows)-1] }
