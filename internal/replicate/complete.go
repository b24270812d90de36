package replicate

import (
	"context"
	"errors"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
	"instep/internal/wait"
)

// lookupPatience is how long every table waits for one that is locked, before that one is reloaded.
const lookupPatience = 30 * time.Second

// complete writes the rows that the log gave only in part, with the missing values read from the
// source. Such a value may be from a later change, but the stream then holds that change too. A
// row that is no longer there is left to the change that removed it.
func (f *follower) complete(p *pending) error {
	table := p.to.Table
	keys := table.KeyIndexes()
	wanted := map[string][]int{}
	var key []byte
	for row := range p.partial.Len() {
		key = p.partial.AppendKey(key[:0], row, keys)
		wanted[string(key)] = append(wanted[string(key)], row)
	}
	whole := change.NewBatch(table)
	var values []schema.Value
	add := func(row int, found []schema.Value) error {
		values = p.partial.Row(row, values)
		for _, i := range p.unlogged[row] {
			values[i] = found[i]
		}
		whole.Add(p.partial.Ops[row], p.partial.Versions[row], time.UnixMicro(p.partial.Times[row]), values)
		if whole.Size() < flushSize/writers {
			return nil
		}
		defer whole.Reset()
		return f.writeLocked(f.ctx, p.to, whole)
	}
	take := func(found []schema.Value, _ uint64) error {
		key = appendKey(key[:0], found, keys)
		for _, row := range wanted[string(key)] {
			if err := add(row, found); err != nil {
				return err
			}
		}
		delete(wanted, string(key))
		return nil
	}
	dropped := true
	err := f.afterWriters(p, func(s Snapshot) error {
		dropped = false
		return s.Lookup(f.ctx, p.partial, take)
	})
	if dropped && err == nil {
		return f.salvage(p)
	}
	if whole.Len() > 0 {
		if err := f.sink.Write(f.ctx, p.to, whole); err != nil {
			return err
		}
	}
	return err
}

// dropSuperseded leaves only the partial rows that come after every whole row of their key.
func (p *pending) dropSuperseded() {
	keys := p.to.Table.KeyIndexes()
	last := map[string]change.Version{}
	var key []byte
	for row, version := range p.rows.Versions {
		key = p.rows.AppendKey(key[:0], row, keys)
		last[string(key)] = version
	}
	var kept []int
	for row, version := range p.partial.Versions {
		key = p.partial.AppendKey(key[:0], row, keys)
		if precedes(last[string(key)], version) {
			kept = append(kept, row)
		}
	}
	p.keepPartial(kept)
}

func appendKey(to []byte, values []schema.Value, columns []int) []byte {
	for _, i := range columns {
		to = schema.AppendElement(to, values[i])
	}
	return to
}

// afterWriters calls read with a snapshot that sees the transactions that wrote the partial rows.
func (f *follower) afterWriters(p *pending, read func(Snapshot) error) error {
	for deadline := time.Now().Add(lookupPatience); time.Now().Before(deadline); {
		snapshot, err := f.source.Open(f.ctx, p.to.Table)
		switch {
		case errors.Is(err, ErrBusy):
			continue
		case errors.Is(err, ErrChanged):
			return nil // it has been dropped, and the stream will say so
		case err != nil:
			return err
		case seesAll(snapshot, p.txs):
			defer snapshot.Close()
			return read(snapshot)
		}
		snapshot.Close()
		if err := wait.Sleep(f.ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	return Reloadf("values that the log leaves out could not be read for %s", lookupPatience)
}

func seesAll(s Snapshot, txs []uint64) bool {
	return !slices.ContainsFunc(txs, func(tx uint64) bool { return !s.Sees(tx) })
}

// open takes a snapshot of a table that is as the stream has described it, and waits for any lock.
func open(ctx context.Context, source Source, table *schema.Table) (Snapshot, error) {
	for {
		snapshot, err := openNow(ctx, source, table)
		if !errors.Is(err, ErrBusy) {
			return snapshot, err
		}
	}
}

func openNow(ctx context.Context, source Source, table *schema.Table) (Snapshot, error) {
	snapshot, err := source.Open(ctx, table)
	if err == nil && !snapshot.Matches() {
		snapshot.Close()
		return nil, ErrChanged
	}
	return snapshot, err
}
