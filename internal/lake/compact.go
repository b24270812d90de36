package lake

import (
	"context"
	"math/bits"
	"slices"
	"time"

	"instep/internal/change"
	"instep/internal/schema"
)

// rewrite replaces files by new ones of the current version, which hold their live rows. It reads
// them in a version, and passes each row through convert unless that is nil.
func (w *Writer) rewrite(ctx context.Context, files []*file, as *Schema, convert func([]schema.Value) ([]schema.Value, error)) error {
	batch := change.NewBatch(w.Schema().Table())
	write := func() error {
		defer batch.Reset()
		_, err := w.store(ctx, &w.added, plain, batch, nil)
		return err
	}
	err := w.lake.scanLive(ctx, files, as.Columns, func(row []schema.Value, _ uint64) (err error) {
		if convert != nil {
			row, err = convert(row)
			if err != nil {
				return err
			}
		}
		batch.Add(change.Insert, change.Version{}, time.Time{}, row)
		if batch.Size() < groupSize {
			return nil
		}
		return write()
	})
	if err == nil && batch.Len() > 0 {
		err = write()
	}
	if err != nil {
		return err
	}
	for _, f := range files {
		f.removed = true
	}
	return w.seal(ctx, &w.added)
}

func (w *Writer) compact(ctx context.Context, files []*file) error {
	if err := w.rewrite(ctx, files, w.Schema(), nil); err != nil {
		return err
	}
	return w.snapshot(ctx, Compacted)
}

// Compact leaves no deleted row, and no two small files.
func (w *Writer) Compact(ctx context.Context) error {
	return w.do(ctx, func() error {
		if err := w.flush(ctx); err != nil {
			return err
		}
		files := slices.DeleteFunc(slices.Clone(w.data), func(f *file) bool { return f.dead.count == 0 && f.size >= fileSize/2 })
		if len(files) == 0 || len(files) == 1 && files[0].dead.count == 0 {
			return nil
		}
		return w.compact(ctx, files)
	})
}

const (
	// Files are merged once so many are of one order of size, so a row is written again only a few times.
	mergeWidth = 8
	// With so many, or with half of a file deleted, compaction no longer waits for its budget.
	overdueWidth = 128
	// fewDeleted is the number of deleted rows that is not worth a rewrite.
	fewDeleted = 1000
)

// CompactSome takes one step of compaction, if one is due that reads at most so many bytes. It
// reports whether it did.
func (w *Writer) CompactSome(ctx context.Context, budget int64) (did bool, err error) {
	if s := w.Current(); !w.read && s.Files() < mergeWidth && s.count("total-position-deletes") < fewDeleted {
		return false, nil
	}
	err = w.do(ctx, func() error {
		if err := w.flush(ctx); err != nil {
			return err
		}
		files := w.due(budget)
		did = len(files) > 0
		if did {
			return w.compact(ctx, files)
		}
		return nil
	})
	return did, err
}

func (w *Writer) due(budget int64) (files []*file) {
	var size int64
	take := func(group []*file, overdue bool) {
		var more int64
		for i, f := range group {
			more += f.size
			if size+more >= fileSize {
				group = group[:i+1]
				break
			}
		}
		if size < fileSize && (overdue || size+more <= budget) {
			files, size = append(files, group...), size+more
		}
	}
	var tiers [22][]*file
	for _, f := range w.data {
		if tier := (bits.Len64(uint64(f.size>>16)) + 2) / 3; f.size < fileSize/2 {
			tiers[tier] = append(tiers[tier], f)
		}
	}
	for _, tier := range tiers {
		if len(tier) >= mergeWidth {
			take(tier, len(tier) >= overdueWidth)
		}
	}
	for _, f := range w.data {
		if f.dead.count >= fewDeleted && f.dead.count >= f.rows/5 && !slices.Contains(files, f) {
			take([]*file{f}, f.dead.count >= f.rows/2)
		}
	}
	slices.SortStableFunc(files, func(a, b *file) int { return int(a.sequence - b.sequence) })
	return files
}
