package replicate

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"instep/internal/change"
	"instep/internal/replicate/cascade"
	"instep/internal/replicate/contract"
	"instep/internal/replicate/progress"
	"instep/internal/replicate/rowio"
	"instep/internal/replicate/running"
	"instep/internal/replicate/state"
	"instep/internal/replicate/toast"
	"instep/internal/schema"
)

const (
	// flushSize bounds the rows in hand, whatever the size of a transaction. As many again may be on their way to the sink.
	flushSize = tablesAtOnce * rowio.BatchSize
	// flushEvery trades the delay before a change is visible against the number of small writes.
	flushEvery = 200 * time.Millisecond
	// tablesAtOnce is how many tables are written at once.
	tablesAtOnce = 4
	// partialRowSize is about what it takes to remember which values a row lacks.
	partialRowSize = 64
)

// writer gathers the stream's rows, and writes them while it gathers the next. At most one flush is
// under way, so the sink gets a table's batches in order.
type writer struct {
	toast      toast.Writer
	sink       contract.Sink
	stream     contract.Stream
	tables     *running.Tables
	cursor     *running.Cursor
	tasks      *running.Tasks
	cascades   *cascade.Tracker
	writeAhead *state.WriteAhead
	stats      *progress.Stats

	// unwritten are the tables with rows in hand, size is the size of those, and flushAt is when they are due.
	unwritten []*running.Table
	size      int
	flushAt   time.Time
	underWay  *flush          // or nil
	spares    []*change.Batch // large ones that have been written
}

// flush is rows on their way to the sink.
type flush struct {
	writes []tableWrite
	done   chan struct{}
}

// tableWrite is one table's part of a flush.
type tableWrite struct {
	table     *running.Table // which only the stream's goroutine may look into
	rows      toast.Rows
	streaming bool
	err       error
}

// addChange takes the change that the stream is at. This is the hot path.
func (w *writer) addChange(ctx context.Context, t *running.Table, decoder change.Decoder) error {
	tx := &w.cursor.Tx
	if t.AwaitsSnapshot() {
		t.NoteWriter(tx.ID)
	}
	if t.State.Live == nil || t.Attempt.Snapshot != nil && t.Attempt.Snapshot.Sees(tx.ID) {
		return nil
	}
	rows, err := decoder.Decode(t.State.Live.Table)
	if err != nil {
		w.tables.Fail(t, err)
		return nil
	}
	if t.Rows.To != t.State.Live {
		if err := w.beginRows(ctx, t); err != nil || t.State.Live == nil {
			return err
		}
	}
	for i, row := range rows {
		version := w.cursor.RowVersion(i)
		batch := t.Rows.Whole
		if len(row.Unlogged) > 0 {
			batch = t.Rows.NextPartial(row.Unlogged, tx.ID, version.Order)
			w.size += partialRowSize
		}
		w.size -= batch.Size()
		batch.Add(row.Op, version, tx.Time, row.Values)
		w.size += batch.Size()
	}
	w.stats.Changes.Add(1)
	if w.size >= flushSize {
		return w.beginFlush(ctx)
	}
	return nil
}

// addMark adds a row that is about the whole table, if that has a live generation.
func (w *writer) addMark(ctx context.Context, t *running.Table, op change.Op) error {
	if t.Rows.To != t.State.Live {
		if err := w.beginRows(ctx, t); err != nil {
			return err
		}
	}
	if t.State.Live != nil {
		t.Rows.Whole.Add(op, w.cursor.MarkVersion(), w.cursor.Tx.Time, nil)
	}
	return nil
}

// beginRows readies a table for rows of its live generation. Writing those of an earlier one may leave it with none.
func (w *writer) beginRows(ctx context.Context, t *running.Table) error {
	if t.Rows.To != nil {
		if err := w.flush(ctx); err != nil {
			return err
		}
	}
	live := t.State.Live
	if live == nil {
		return nil
	}
	if w.unwritten == nil {
		w.flushAt = time.Now().Add(flushEvery)
	}
	t.Rows = toast.Rows{To: live, Whole: w.emptyBatch(live.Table), Streamed: t.IsStreaming()}
	w.unwritten = append(w.unwritten, t)
	return nil
}

// emptyBatch returns a spare batch in a backlog, and otherwise a new one.
func (w *writer) emptyBatch(t *schema.Table) *change.Batch {
	i := slices.IndexFunc(w.spares, func(b *change.Batch) bool { return b.Table == t })
	if i < 0 {
		return change.NewBatch(t)
	}
	b := w.spares[i]
	w.spares = slices.Delete(w.spares, i, i+1)
	b.Reset()
	return b
}

func (w *writer) isDue(now time.Time) bool { return w.unwritten != nil && now.After(w.flushAt) }

// flush writes all rows in hand.
func (w *writer) flush(ctx context.Context) error {
	if err := w.beginFlush(ctx); err != nil {
		return err
	}
	err := w.endFlush()
	w.spares = nil
	return err
}

// beginFlush starts writing the rows in hand, and lets the stream go on meanwhile.
func (w *writer) beginFlush(ctx context.Context) error {
	if w.unwritten != nil && !contract.IsTransactional(w.sink) { // while the last rows are still on their way
		if err := w.writeAhead.Advance(ctx, w.sink, w.cursor.Era, w.stream.Delivered()); err != nil {
			return err
		}
	}
	if err := w.endFlush(); err != nil {
		return err
	}
	if err := w.propagateCascades(ctx); err != nil || w.unwritten == nil {
		return err
	}
	f := &flush{done: make(chan struct{})}
	for _, t := range w.unwritten {
		if w.cursor.InTx {
			t.Rows.OpenTx = w.cursor.Tx.ID
		}
		t.Rows.Streamed = t.Rows.Streamed && t.IsStreaming()
		f.writes = append(f.writes, tableWrite{table: t, rows: t.Rows, streaming: t.IsStreaming()})
		t.Rows = toast.Rows{}
	}
	w.underWay = f
	w.unwritten = nil
	w.size = 0
	w.tasks.Go(func() { f.run(ctx, w.toast) })
	return nil
}

func (f *flush) run(ctx context.Context, to toast.Writer) {
	defer close(f.done)
	var group errgroup.Group
	group.SetLimit(tablesAtOnce)
	for i := range f.writes {
		write := &f.writes[i]
		group.Go(func() error {
			write.err = to.Write(ctx, &write.rows, write.streaming)
			return nil
		})
	}
	_ = group.Wait() // the errors are in the writes
}

// endFlush waits for the rows that are being written. A table whose rows could not be fails alone.
func (w *writer) endFlush() error {
	f := w.underWay
	if f == nil {
		return nil
	}
	<-f.done
	w.underWay = nil
	w.spares = nil
	for _, write := range f.writes {
		if err := w.tables.HandleError(write.table, write.err); err != nil {
			return err
		}
		if write.rows.Whole.Size() >= rowio.BatchSize {
			w.spares = append(w.spares, write.rows.Whole)
		}
	}
	return nil
}

// propagateCascades must come before rows are written or a definition changes.
func (w *writer) propagateCascades(ctx context.Context) error {
	if !w.cascades.HasSuspects() {
		return nil
	}
	if err := w.endFlush(); err != nil {
		return err
	}
	return w.cascades.Propagate(ctx)
}
