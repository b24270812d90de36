package sink

import (
	"context"
	"hash/maphash"
	"time"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/schema"
)

// Inserts whose keys have no other change before the commit are fresh. They wait in memory, and go
// into their table by a plain COPY, at less than half the cost of being staged and merged.
const (
	// freshMemory bounds them over all tables.
	freshMemory = 24 << 20
	// fewestFresh are worth a statement of their own.
	fewestFresh = 64
)

// holdFresh keeps the fresh rows of a generation's first batch, and tells which they are.
func (s *Sink) holdFresh(g *generation, b *change.Batch) (held []bool) {
	if g.stored.Hidden || g.pending() || len(b.Table.Key) == 0 || b.Len() < fewestFresh || s.freshSize+b.Size() > freshMemory {
		return nil
	}
	seed, keys := maphash.MakeSeed(), b.Table.KeyIndexes()
	first, held := make(map[uint64]int, b.Len()), make([]bool, b.Len())
	var key []byte
	for row, op := range b.Ops {
		key = b.AppendKey(key[:0], row, keys)
		hash := maphash.Bytes(seed, key)
		if other, met := first[hash]; met {
			held[other] = false
		} else {
			first[hash], held[row] = row, op == change.Insert
		}
	}
	fresh := change.NewBatch(b.Table)
	var values []schema.Value
	for row := range held {
		if held[row] {
			values = b.Row(row, values)
			fresh.Add(change.Insert, b.Versions[row], time.Time{}, values)
		}
	}
	if fresh.Len() < fewestFresh {
		return nil
	}
	g.fresh, s.freshSize = fresh, s.freshSize+fresh.Size()
	return held
}

// spill stages the fresh rows, before anything else happens to their generation.
func (s *Sink) spill(ctx context.Context, g *generation) error {
	fresh := g.fresh
	if fresh == nil {
		return nil
	}
	g.fresh, s.freshSize = nil, s.freshSize-fresh.Size()
	return s.stageRows(ctx, g, fresh, nil)
}

// insertFresh follows the other changes. If someone has put a row in its way, it merges after all.
func (c *commit) insertFresh(r *relation, d *difference, fresh *change.Batch) error {
	err := c.try(func() error {
		return copyIn(c.ctx, c.writer, r.String()+" ("+d.to.each(byName)+")", &copyText{batch: fresh, wants: change.Op.HasRow})
	})
	if postgres.Code(err) != uniqueViolation {
		return err
	}
	const table = "pg_temp.instep_fresh"
	err = c.run("CREATE TEMPORARY TABLE " + table + d.to.changeColumns())
	if err == nil {
		err = copyIn(c.ctx, c.writer, table, &copyText{batch: fresh, wants: change.Op.HasRow, versioned: true})
	}
	if err == nil {
		err = c.apply(r, d, "TABLE "+table)
	}
	if err != nil {
		return err
	}
	return c.run("DROP TABLE " + table)
}
