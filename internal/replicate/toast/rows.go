package toast

import (
	"slices"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/schema"
)

// Rows are the changes to one generation that have not been written yet. The zero value has none.
type Rows struct {
	To    *contract.Generation // nil if there are none
	Whole *change.Batch
	// OpenTx is the transaction that may have more changes to come, or 0.
	OpenTx uint64
	// Streamed says that no backfill was under way while they came.
	Streamed bool

	// partial are the rows with values still to be read, and unlogged the places of those values.
	partial  *change.Batch
	unlogged [][]int
	// txs are the transactions that wrote the partial rows, and orders the orders of their versions.
	txs, orders []uint64
}

// NextPartial notes what the next partial row lacks, and returns the batch to which the caller must add it.
func (r *Rows) NextPartial(unlogged []int, tx, order uint64) *change.Batch {
	if r.partial == nil {
		r.partial = change.NewBatch(r.To.Table)
	}
	r.unlogged = append(r.unlogged, slices.Clone(unlogged))
	r.txs = appendNew(r.txs, tx)
	r.orders = appendNew(r.orders, order)
	return r.partial
}

func appendNew(list []uint64, n uint64) []uint64 {
	if len(list) > 0 && list[len(list)-1] == n {
		return list
	}
	return append(list, n)
}

// writerOf is the transaction of a partial row.
func (r *Rows) writerOf(row int) uint64 {
	i, _ := slices.BinarySearch(r.orders, r.partial.Versions[row].Order)
	return r.txs[i]
}

// dropSuperseded leaves only the partial rows that come after every whole row of their key.
func (r *Rows) dropSuperseded() {
	keys := r.To.Table.KeyIndexes()
	last := map[string]change.Version{}
	var key []byte
	for row, version := range r.Whole.Versions {
		key = r.Whole.AppendKey(key[:0], row, keys)
		last[string(key)] = version
	}
	var kept []int
	for row, version := range r.partial.Versions {
		key = r.partial.AppendKey(key[:0], row, keys)
		if last[string(key)].Before(version) {
			kept = append(kept, row)
		}
	}
	r.keepPartial(kept)
}

// keepPartial leaves only the partial rows in some places.
func (r *Rows) keepPartial(rows []int) {
	partial, unlogged := r.partial, r.unlogged
	r.partial, r.unlogged = nil, nil
	if rows != nil {
		r.partial = change.NewBatch(partial.Table)
	}
	var values []schema.Value
	for _, row := range rows {
		values = partial.Row(row, values)
		r.partial.Add(partial.Ops[row], partial.Versions[row], partial.Time(row), values)
		r.unlogged = append(r.unlogged, unlogged[row])
	}
}
