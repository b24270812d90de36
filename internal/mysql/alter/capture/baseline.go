package capture

import (
	"context"
	"slices"

	"instep/internal/mysql"
	"instep/internal/mysql/alter/shadow"
)

// baseline is a table as its capture found it. The capture is right only as long as that holds.
type baseline struct {
	db      *mysql.DB
	table   *shadow.Table
	watches []*watch // what must be followed beside the table
	storage string   // the table's StorageID once the capture had begun
}

// readWatches checks that the table is as the rebuild found it, and works out what else must be followed.
func (b *baseline) readWatches(ctx context.Context) (err error) {
	if err := b.table.CheckSource(ctx); err != nil {
		return err
	}
	b.watches, err = findWatches(ctx, b.db, b.table)
	return err
}

// checkDefinitions fails if DDL has changed the table, or the cascades that reach it.
func (b *baseline) checkDefinitions(ctx context.Context) error {
	if err := b.table.CheckSource(ctx); err != nil {
		return err
	}
	return b.checkWatches(ctx)
}

// checkWatches fails if cascades can now reach the table by a way that is not watched.
func (b *baseline) checkWatches(ctx context.Context) error {
	now, err := findWatches(ctx, b.db, b.table)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(now, b.watches, (*watch).equal) {
		return shadow.ChangedMeanwhile(b.table.Source(), "the foreign keys that cascade to it differ")
	}
	return nil
}

// checkStorage finds a TRUNCATE, which fires no trigger and is not counted as a write.
func (b *baseline) checkStorage(ctx context.Context) error {
	now, err := b.db.StorageID(ctx, b.table.Spec.Before)
	if err != nil {
		return err
	}
	if now != b.storage {
		return shadow.ChangedMeanwhile(b.table.Source(), "it was truncated, rebuilt or replaced")
	}
	return nil
}
