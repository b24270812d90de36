// Package upsert turns changes by key into new rows and position deletes.
//
// A new row is written at once. Every change gets the next number, under which its key and version
// are noted. To resolve the changes, their keys are sorted: of a key's changes the highest version stays,
// and an index finds the row from before. Nothing here grows in memory with the number of changes.
//
// In a keyless table only deletions are noted, and each deletes one equal row.
package upsert

import (
	"context"
	"slices"

	"instep/internal/change"
	"instep/internal/lake/content"
	"instep/internal/lake/evolution"
	"instep/internal/lake/keyindex"
	"instep/internal/schema"
)

// Writer applies changes to a set of files. Its methods take the table's current schema. It is not safe for concurrent use.
type Writer struct {
	files  *content.Set
	reader content.Reader
	output *content.Writer

	rows numbering
	// stored finds the rows of the indexed files.
	stored keyindex.Index
	// pending has the keys of the changes that are not resolved, and versions their versions.
	pending    keyindex.Index
	versions   versionLog
	unresolved bool
}

// NewWriter returns a writer whose new rows go through output, which must add to the same files.
func NewWriter(files *content.Set, reader content.Reader, output *content.Writer) *Writer {
	return &Writer{files: files, reader: reader, output: output}
}

// Close frees the temporary files.
func (w *Writer) Close() {
	w.stored.Close()
	w.pending.Close()
	w.versions.reset(0)
}

// ResetIndex is for when the rows' keys or roles are no longer those that the index was made of.
func (w *Writer) ResetIndex() {
	w.stored.Close()
	w.rows = numbering{}
	for _, f := range w.files.Data {
		f.Indexed = false
	}
}

// Selection is some rows of a batch.
type Selection struct {
	// Skip is true for each row that is not among them.
	Skip  []bool
	Count int64
}

// Select returns the rows of a batch that are of some operations.
func Select(b *change.Batch, ops ...change.Op) Selection {
	s := Selection{Skip: make([]bool, b.Len())}
	for i, op := range b.Ops {
		s.Skip[i] = !slices.Contains(ops, op)
		if !s.Skip[i] {
			s.Count++
		}
	}
	return s
}

// Upsert writes some rows of a batch. Resolve will delete the rows that they replace.
func (w *Writer) Upsert(ctx context.Context, s *evolution.Schema, b *change.Batch, rows Selection) error {
	if rows.Count == 0 {
		return nil
	}
	f, err := w.output.Append(ctx, s, content.Plain, b, rows.Skip)
	if err != nil || !s.Keyed() {
		return err
	}
	f.Indexed = true
	first := w.rows.assign(f, f.Rows-rows.Count, rows.Count)
	return w.notePending(ctx, s, b, rows, first)
}

// Delete notes some rows of a batch as deletions, for Resolve. During a load it also keeps them as
// tombstones, since the rows that they concern may be loaded later.
func (w *Writer) Delete(ctx context.Context, s *evolution.Schema, b *change.Batch, rows Selection, loading bool) error {
	if rows.Count == 0 {
		return nil
	}
	if loading {
		_, err := w.output.Append(ctx, s, content.Tombstones, b, rows.Skip)
		if err != nil || !s.Keyed() {
			return err
		}
	}
	first := w.rows.assign(nil, 0, rows.Count)
	return w.notePending(ctx, s, b, rows, first)
}

// notePending notes the keys and versions of changes that have consecutive numbers.
func (w *Writer) notePending(ctx context.Context, s *evolution.Schema, b *change.Batch, rows Selection, number int64) error {
	if !w.unresolved {
		w.unresolved = true
		w.versions.reset(number)
	}
	_, places := s.Identity()
	var key []byte
	for row, skipped := range rows.Skip {
		if skipped {
			continue
		}
		key = b.AppendKey(key[:0], row, places)
		if err := w.pending.Add(ctx, keyindex.NewEntry(key, number)); err != nil {
			return err
		}
		if err := w.versions.add(b.Versions[row]); err != nil {
			return err
		}
		number++
	}
	return nil
}

// UpsertFiles takes rows that have been written already, as if Upsert had been given them in their order.
// No other change may be pending.
func (w *Writer) UpsertFiles(ctx context.Context, s *evolution.Schema, written []*content.File) error {
	w.unresolved = s.Keyed()
	w.versions.reset(w.rows.next)
	for _, f := range written {
		f = &content.File{Key: f.Key, Rows: f.Rows, Size: f.Size, Version: f.Version, Metrics: f.Metrics, Indexed: s.Keyed()}
		w.files.Data = append(w.files.Data, f)
		if !s.Keyed() {
			continue
		}
		if err := w.indexFile(ctx, s, &w.pending, f, allRows); err != nil {
			return err
		}
		for range f.Rows {
			if err := w.versions.add(change.Version{}); err != nil {
				return err
			}
		}
	}
	return nil
}

// scope says which rows of a file are indexed.
type scope int

const (
	liveRows scope = iota
	allRows
)

// indexFile numbers a file's rows, and adds them to an index.
func (w *Writer) indexFile(ctx context.Context, s *evolution.Schema, index *keyindex.Index, f *content.File, which scope) error {
	columns, _ := s.Identity()
	first := w.rows.assign(f, 0, f.Rows)
	var key []byte
	return w.reader.ScanFile(ctx, f, evolution.ParquetFields(columns), func(position int64, row []schema.Value) error {
		if which == liveRows && f.Deleted.Has(position) {
			return nil
		}
		key = content.AppendKey(key[:0], row)
		return index.Add(ctx, keyindex.NewEntry(key, first+position))
	})
}
