package replicate

import (
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
)

const (
	// flushSize bounds the rows in hand, whatever the size of a transaction. As many again may be on their way to the sink.
	flushSize = 8 << 20
	// flushEvery trades the delay before a change is visible against the number of small writes.
	flushEvery = 200 * time.Millisecond
	// writers is how many tables are written at once.
	writers = 4
	// A change takes this many ordinals: its old row, its new row, and a mark that follows it.
	ordinalsPerChange = 3
	// mostRecent bounds the transactions that are remembered for a keyless table's snapshot.
	mostRecent = 1 << 20
)

// pending are a table's rows that have not been written.
type pending struct {
	to   *Generation // nil if there are none
	rows *change.Batch
	// partial are rows with values still to be read, and unlogged the places of those values.
	partial  *change.Batch
	unlogged [][]int
	// txs are the transactions that wrote them, and orders the orders of their versions.
	txs, orders []uint64
	// unfinishedTx is the transaction that may have more changes to come, or 0.
	unfinishedTx uint64
	// streamed says that no load was under way when the first row came.
	streamed bool
}

// writerOf is the transaction of a partial row.
func (p *pending) writerOf(row int) uint64 {
	i, _ := slices.BinarySearch(p.orders, p.partial.Versions[row].Order)
	return p.txs[i]
}

// Begin implements change.Handler.
func (f *follower) Begin(tx change.Tx) {
	f.inTx = true
	f.tx = tx
	f.ordinal = 0
}

// Commit implements change.Handler.
func (f *follower) Commit(order uint64) error {
	f.inTx, f.order = false, order
	if len(f.replaced) > 0 {
		f.passOnNames()
	}
	for _, t := range f.dropping {
		if err := f.setAside(t); err != nil {
			return err
		}
	}
	f.dropping = nil
	return f.between()
}

func (f *follower) version(offset uint64) change.Version {
	return change.Version{Order: f.checkpoint.Era<<eraShift | f.tx.Order, Ordinal: f.ordinal + offset}
}

// Row implements change.Handler.
func (f *follower) Row(id schema.TableID, decoder change.Decoder) error {
	f.ordinal += ordinalsPerChange
	t := f.tables[id]
	if t == nil {
		return nil
	}
	if t.Phase == Waiting && t.cancel != nil && len(t.Copied.Key) == 0 {
		t.recent = appendNew(t.recent, f.tx.ID)
		if len(t.recent) > mostRecent {
			t.abandon()
		}
	}
	if t.Live == nil || t.snapshot != nil && t.snapshot.Sees(f.tx.ID) {
		return nil
	}
	rows, err := decoder.Decode(t.Live.Table)
	if err != nil {
		f.fail(t, err)
		return nil
	}
	if err := f.collect(t); err != nil || t.Live == nil {
		return err
	}
	for i, row := range rows {
		batch := t.rows
		if len(row.Unlogged) > 0 {
			if t.partial == nil {
				t.partial = change.NewBatch(t.to.Table)
			}
			batch, t.txs, t.unlogged = t.partial, appendNew(t.txs, f.tx.ID), append(t.unlogged, slices.Clone(row.Unlogged))
			t.orders = appendNew(t.orders, f.version(0).Order)
			f.unwrittenSize += 64
		}
		f.unwrittenSize -= batch.Size()
		batch.Add(row.Op, f.version(uint64(i)), f.tx.Time, row.Values)
		f.unwrittenSize += batch.Size()
	}
	f.copy.Stats.Changes.Add(1)
	if f.unwrittenSize >= flushSize {
		return f.beginFlush()
	}
	return nil
}

func appendNew(txs []uint64, tx uint64) []uint64 {
	if len(txs) > 0 && txs[len(txs)-1] == tx {
		return txs
	}
	return append(txs, tx)
}

// mark adds a row that is about the whole table.
func (f *follower) mark(t *table, op change.Op) error {
	if err := f.collect(t); err != nil || t.Live == nil {
		return err
	}
	t.rows.Add(op, f.version(ordinalsPerChange-1), f.tx.Time, nil)
	return nil
}

// collect readies the table's batch for rows of its live generation, if it has one afterwards.
func (f *follower) collect(t *table) error {
	if t.to == t.Live {
		return nil
	}
	if t.to != nil {
		if err := f.flush(); err != nil {
			return err
		}
	}
	if t.Live == nil {
		return nil
	}
	if f.unwritten == nil && len(f.suspected) == 0 {
		f.flushAt = time.Now().Add(flushEvery)
	}
	t.to, t.rows, f.unwritten = t.Live, f.batchFor(t.Live.Table), append(f.unwritten, t)
	t.streamed = t.Phase == Streaming
	return nil
}
