package toast

import (
	"context"
	"errors"
	"time"

	"instep/internal/change"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/rowio"
	"instep/internal/schema"
	"instep/internal/wait"
)

// lookupTimeout is how long every table waits for one that is locked, before that one is reloaded.
const lookupTimeout = 30 * time.Second

// errDropped says that the source no longer has a table. The stream will say so too.
var errDropped = errors.New("the table has been dropped")

// fillFromSource writes the partial rows with the missing values read from the source. A row that is
// no longer there is left to the change that removed it.
func (w Writer) fillFromSource(ctx context.Context, r *Rows) error {
	snapshot, err := openAfterWriters(ctx, w.Source, r)
	if errors.Is(err, errDropped) {
		return w.fillDropped(ctx, r)
	}
	if err != nil {
		return err
	}
	locked := true
	out := rowio.NewWriter(r.To.Table, func(b *change.Batch) error {
		if !locked {
			return w.Sink.Write(ctx, r.To, b)
		}
		defer b.Reset() // a write that has failed is not tried again below
		return rowio.WriteLocked(ctx, w.Sink, r.To, b)
	})
	missed := r.lookUp(ctx, snapshot, out)
	snapshot.Close()
	locked = false
	if err := out.Flush(); err != nil {
		return err
	}
	return missed
}

// lookUp completes each partial row from the source's row of its key.
func (r *Rows) lookUp(ctx context.Context, snapshot contract.Snapshot, out *rowio.Writer) error {
	keys := r.To.Table.KeyIndexes()
	wanted := map[string][]int{}
	var key []byte
	for row := range r.partial.Len() {
		key = r.partial.AppendKey(key[:0], row, keys)
		wanted[string(key)] = append(wanted[string(key)], row)
	}
	var values []schema.Value
	return snapshot.Lookup(ctx, r.partial, func(found []schema.Value, _ uint64) error {
		key = schema.AppendKey(key[:0], found, keys)
		for _, row := range wanted[string(key)] {
			values = r.partial.Row(row, values)
			for _, i := range r.unlogged[row] {
				values[i] = found[i]
			}
			if err := out.Add(r.partial.Ops[row], r.partial.Versions[row], r.partial.Time(row), values); err != nil {
				return err
			}
		}
		delete(wanted, string(key))
		return nil
	})
}

// openAfterWriters takes a snapshot that sees the transactions that wrote the partial rows. It may return errDropped.
func openAfterWriters(ctx context.Context, source contract.Source, r *Rows) (contract.Snapshot, error) {
	for deadline := time.Now().Add(lookupTimeout); time.Now().Before(deadline); {
		snapshot, err := source.Open(ctx, r.To.Table)
		switch {
		case errors.Is(err, contract.ErrBusy):
			continue
		case errors.Is(err, contract.ErrChanged):
			return nil, errDropped
		case err != nil:
			return nil, err
		case rowio.SeesAll(snapshot, r.txs):
			return snapshot, nil
		}
		snapshot.Close()
		if err := wait.Sleep(ctx, 5*time.Millisecond); err != nil {
			return nil, err
		}
	}
	return nil, contract.Reloadf("values that the log leaves out could not be read for %s", lookupTimeout)
}
