package replicate

import (
	"slices"

	"instep/internal/replicate/contract"

	"golang.org/x/sync/errgroup"

	"instep/internal/change"
	"instep/internal/schema"
)

// writing is rows on their way to the sink. There is at most one, so the sink gets batches in order.
type writing struct {
	shares []share
	done   chan struct{}
}

// share is one table's part of a writing.
type share struct {
	table *table
	pending
	recalls bool
	err     error
}

// flush writes all pending rows.
func (f *follower) flush() error {
	err := f.beginFlush()
	if err == nil {
		err = f.endFlush()
	}
	f.spares = nil
	return err
}

// beginFlush starts writing the pending rows, and lets the stream go on meanwhile.
func (f *follower) beginFlush() error {
	if f.unwritten != nil && !contract.IsTransactional(f.sink) { // while the last rows are still on their way
		if err := f.frontier.advance(f.ctx, f.sink, f.checkpoint.Era, f.stream.Delivered()); err != nil {
			return err
		}
	}
	if err := f.endFlush(); err != nil {
		return err
	}
	if err := f.trace(); err != nil || f.unwritten == nil {
		return err
	}
	_, readsByKey := f.sink.(contract.KeyReader)
	w := &writing{done: make(chan struct{})}
	for _, t := range f.unwritten {
		if f.inTx {
			t.unfinishedTx = f.tx.ID
		}
		t.streamed = t.streamed && t.Phase == Streaming
		w.shares = append(w.shares, share{table: t, pending: t.pending, recalls: readsByKey && t.Phase == Streaming})
		t.pending = pending{}
	}
	f.writing = w
	f.unwritten = nil
	f.unwrittenSize = 0
	f.tasks.Go(func() {
		defer close(w.done)
		var group errgroup.Group
		group.SetLimit(writers)
		for i := range w.shares {
			group.Go(func() error {
				w.shares[i].err = f.write(&w.shares[i])
				return nil
			})
		}
		_ = group.Wait() // the errors are in the shares
	})
	return nil
}

// endFlush waits for the rows that are being written. A table whose rows could not be fails alone.
func (f *follower) endFlush() error {
	w := f.writing
	if w == nil {
		return nil
	}
	<-w.done
	f.writing, f.spares = nil, nil
	for _, s := range w.shares {
		if err := f.blame(s.table, s.err); err != nil {
			return err
		}
		if s.rows.Size() >= flushSize/writers {
			f.spares = append(f.spares, s.rows)
		}
	}
	return nil
}

// batchFor returns an empty batch. In a backlog that is a large one which has been written.
func (f *follower) batchFor(t *schema.Table) *change.Batch {
	i := slices.IndexFunc(f.spares, func(b *change.Batch) bool { return b.Table == t })
	if i < 0 {
		return change.NewBatch(t)
	}
	b := f.spares[i]
	f.spares = slices.Delete(f.spares, i, i+1)
	b.Reset()
	return b
}

func (f *follower) write(s *share) error {
	if s.partial != nil && s.recalls {
		if err := f.recall(&s.pending); err != nil {
			return err
		}
	}
	switch {
	case s.partial == nil:
		return f.writeWhole(s)
	case contract.IsLog(f.sink):
		missed := f.completeHistory(&s.pending)
		if err := f.writeWhole(s); err != nil {
			return err
		}
		return missed
	case f.copy.Typing.Rescales:
		return f.writeInOrder(s)
	}
	if err := f.complete(&s.pending); err != nil {
		return err
	}
	return f.writeWhole(s)
}

func (f *follower) writeWhole(s *share) error {
	if s.rows.Len() == 0 {
		return nil
	}
	return f.sink.Write(f.ctx, s.to, s.rows)
}

// writeInOrder writes no change after a later one of its key.
func (f *follower) writeInOrder(s *share) error {
	if slices.Contains(s.partial.Ops, change.Insert) { // a row with a new key may need what the old one held
		dropped, err := f.isDropped(&s.pending)
		if err != nil {
			return err
		}
		if dropped {
			return f.writeSalvaged(s)
		}
	}
	s.dropSuperseded()
	if err := f.writeWhole(s); err != nil || s.partial == nil {
		return err
	}
	return f.complete(&s.pending)
}

func (f *follower) writeSalvaged(s *share) error {
	if err := f.salvage(&s.pending); err != nil {
		return err
	}
	return f.writeWhole(s)
}
