package sink

import (
	"context"
	"hash/maphash"
	"time"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/schema"
)

// Inserts whose keys have no other change before the commit are direct. They wait in memory, and go
// into their table by a plain COPY, at less than half the cost of being staged and merged.
const (
	// directMemory bounds them over all tables.
	directMemory = 24 << 20
	// fewestDirect are worth a statement of their own.
	fewestDirect = 64
)

// holdDirect keeps the direct rows of a generation's first batch, and tells which they are.
func (w *session) holdDirect(g *generation, b *change.Batch) (held []bool) {
	if g.stored.Hidden || g.pending() || len(b.Table.Key) == 0 || b.Len() < fewestDirect || w.directSize+b.Size() > directMemory {
		return nil
	}
	seed := maphash.MakeSeed()
	keys := b.Table.KeyIndexes()
	first := make(map[uint64]int, b.Len()) // the first row of each key, by its hash
	held = make([]bool, b.Len())
	var key []byte
	for row, op := range b.Ops {
		key = b.AppendKey(key[:0], row, keys)
		hash := maphash.Bytes(seed, key)
		if other, met := first[hash]; met {
			held[other] = false
		} else {
			first[hash] = row
			held[row] = op == change.Insert
		}
	}
	direct := change.NewBatch(b.Table)
	var values []schema.Value
	for row := range held {
		if held[row] {
			values = b.Row(row, values)
			direct.Add(change.Insert, b.Versions[row], time.Time{}, values)
		}
	}
	if direct.Len() < fewestDirect {
		return nil
	}
	g.direct = direct
	w.directSize += direct.Size()
	return held
}

// spill stages the direct rows, before anything else happens to their generation.
func (w *session) spill(ctx context.Context, g *generation) error {
	direct := g.direct
	if direct == nil {
		return nil
	}
	g.direct = nil
	w.directSize -= direct.Size()
	return w.stageRows(ctx, g, direct, nil)
}

// insertDirect follows the other changes. If someone has put a row in its way, it merges after all.
func (tx transaction) insertDirect(r *relation, d *difference, rows *change.Batch) error {
	err := tx.try(func() error {
		return copyIn(tx.ctx, tx.conn, r.String()+" ("+d.to.each(byName)+")", &copyText{batch: rows, wants: change.Op.HasRow})
	})
	if postgres.Code(err) != postgres.UniqueViolation {
		return err
	}
	const table = "pg_temp.instep_fresh"
	if err := tx.run("CREATE TEMPORARY TABLE " + table + d.to.changeColumns()); err != nil {
		return err
	}
	if err := copyIn(tx.ctx, tx.conn, table, &copyText{batch: rows, wants: change.Op.HasRow, versioned: true}); err != nil {
		return err
	}
	if err := tx.apply(r, d, "TABLE "+table); err != nil {
		return err
	}
	return tx.run("DROP TABLE " + table)
}
