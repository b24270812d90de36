package lake

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"instep/internal/change"
	"instep/internal/lake/content"
	"instep/internal/lake/metadata"
	"instep/internal/lake/upsert"
	"instep/internal/schema"
)

// Writer changes one table. Nothing that it does counts until it is committed, and it can go on from
// there. After an error it refuses all else. Only Load may run beside its other methods.
type Writer struct {
	// Table is the table as the writer has left it. Its Name and Location are those in the catalog.
	Table Table

	mu      sync.Mutex
	tx      *transaction
	upserts *upsert.Writer
	// filesRead says that tx has the files of the last snapshot. They are read when they are first needed.
	filesRead bool
	// loading says that it is a draft which still takes loaded rows.
	loading bool
	failed  error
}

// Writer begins a change from this state of the table.
func (t *Table) Writer() *Writer { return newWriter(t.clone(), "") }

func newWriter(t Table, draftID string) *Writer {
	w := &Writer{Table: t, loading: draftID != ""}
	w.tx = newTransaction(&w.Table, draftID)
	w.upserts = upsert.NewWriter(&w.tx.files, t.lake.content(), w.tx.output)
	return w
}

// emptyWriter begins a table or a draft that has no schema yet, and is not in the catalog.
func (l *Lake) emptyWriter(folder, draftID string) *Writer {
	w := newWriter(Table{lake: l, folder: folder, meta: metadata.New(l.warehouse.LocationOf(folder))}, draftID)
	w.filesRead = true
	w.tx.meta.SetNumber(metadata.SweptProperty, time.Now().UnixMilli())
	return w
}

// recoverable wraps an error after which the writer can go on.
type recoverable struct{ err error }

func (h recoverable) Error() string { return h.err.Error() }

var errClosed = errors.New("the table is no longer being written")

// do runs a step under the lock, with the table's files read. An error of the step ends the writer.
func (w *Writer) do(ctx context.Context, step func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed == nil && !w.filesRead {
		w.failed = w.Table.conflictIfSwept(ctx, w.readFiles(ctx))
	}
	if w.failed != nil {
		return w.failed
	}
	err := step()
	if h, ok := errors.AsType[recoverable](err); ok {
		return h.err
	}
	w.failed = w.Table.conflictIfSwept(ctx, err)
	return w.failed
}

func (w *Writer) readFiles(ctx context.Context) error {
	list, files, err := w.Table.lake.readSnapshot(ctx, w.Table.Current())
	if err != nil {
		return err
	}
	if w.IsDraft() {
		for _, f := range files.Data {
			f.Role = content.RoleOf(f.Key)
		}
	}
	w.tx.manifests = list
	w.tx.files = files
	w.filesRead = true
	return nil
}

// untouched reports whether the files need no reading, since no step has concerned them. They may be damaged.
func (w *Writer) untouched() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failed == nil && !w.filesRead && !w.Table.Moved()
}

// Failed is the error that has ended the writer, if one has.
func (w *Writer) Failed() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failed
}

// Changed reports whether the table has taken rows or a schema since its last commit.
func (w *Writer) Changed() bool { return w.tx.changed }

// Close frees the writer's temporary files. What it has not committed is lost.
func (w *Writer) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failed = errClosed
	w.tx.output.Abandon()
	w.upserts.Close()
}

// discard closes a writer that surely has not committed, and removes its files.
func (w *Writer) discard(ctx context.Context) {
	w.Close()
	w.tx.warehouse.Discard(context.WithoutCancel(ctx), w.tx.names.Uncommitted...)
}

// Origin says where the rows of a copy's table come from.
type Origin struct {
	// Owner is the copy, and Generation the id of its load.
	Owner, Generation string
	// SourceTable is empty if Dropped is set.
	SourceTable schema.TableID
	// Dropped says what the table was called before its source dropped it, if that has happened.
	Dropped *schema.Dropped
}

// SetOrigin stores it in the table's properties.
func (w *Writer) SetOrigin(o Origin) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tx.meta.Set(metadata.OwnerProperty, o.Owner)
	w.tx.meta.Set(metadata.GenerationProperty, o.Generation)
	w.tx.meta.Set(metadata.SourceTableProperty, string(o.SourceTable))
	if o.Dropped != nil {
		text, _ := json.Marshal(o.Dropped) // strings and a time
		w.tx.meta.Set(metadata.DroppedProperty, string(text))
	}
}

// Apply takes the inserts, updates and deletes of a batch that has the table's columns. Until the
// writer's next other step they may come in any order; later ones count as later.
func (w *Writer) Apply(ctx context.Context, b *change.Batch) error {
	rows := upsert.Select(b, change.Insert, change.Update)
	deletions := upsert.Select(b, change.Delete)
	if rows.Count+deletions.Count == 0 {
		return nil
	}
	return w.do(ctx, func() error {
		w.tx.changed = true
		if err := w.upserts.Upsert(ctx, w.Table.Schema(), b, rows); err != nil {
			return err
		}
		return w.upserts.Delete(ctx, w.Table.Schema(), b, deletions, w.loading)
	})
}

// flush resolves the changes so far, and makes a snapshot of them if there are any.
func (w *Writer) flush(ctx context.Context) error {
	if err := w.upserts.Resolve(ctx, w.Table.Schema()); err != nil {
		return err
	}
	return w.tx.snapshotIfChanged(ctx)
}
