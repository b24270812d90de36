package lake

import (
	"context"

	"instep/internal/change"
	"instep/internal/lake/content"
	"instep/internal/lake/evolution"
	"instep/internal/lake/metadata"
)

// Scan gives the rows of a snapshot, in the schema that the table had then.
func (t *Table) Scan(ctx context.Context, s metadata.Snapshot, emit content.Emit) error {
	_, files, err := t.lake.readSnapshot(ctx, s)
	if err != nil {
		return err
	}
	return t.lake.content().ScanLive(ctx, files.Data, t.Schemas[s.Version-1].Columns, emit)
}

// View is the rows that a writer had at one moment, committed or not. The writer can be used while they are read.
type View struct {
	table  *Table
	schema *evolution.Schema
	data   []*content.File
}

// View returns the rows as the writer has left them.
func (w *Writer) View(ctx context.Context) (*View, error) {
	v := &View{table: &w.Table}
	err := w.do(ctx, func() error {
		if err := w.reconcile(ctx); err != nil {
			return err
		}
		v.schema = w.Table.Schema()
		for _, f := range w.tx.files.Data {
			if !f.Removed && f.Role != content.Tombstones {
				v.data = append(v.data, f.Frozen())
			}
		}
		return nil
	})
	return v, err
}

// Scan gives the rows that have the keys of a batch's rows, or all if it is nil.
func (v *View) Scan(ctx context.Context, keys *change.Batch, emit content.Emit) error {
	if keys == nil {
		return v.scanAll(ctx, v.schema.Columns, emit)
	}
	err := v.table.lake.content().ScanKeys(ctx, v.data, v.schema, keys, emit)
	return v.table.conflictIfSwept(ctx, err)
}

// ScanColumns gives the columns at some places, of all rows.
func (v *View) ScanColumns(ctx context.Context, places []int, emit content.Emit) error {
	var columns []evolution.Column
	for _, i := range places {
		columns = append(columns, v.schema.Columns[i])
	}
	return v.scanAll(ctx, columns, emit)
}

func (v *View) scanAll(ctx context.Context, columns []evolution.Column, emit content.Emit) error {
	err := v.table.lake.content().ScanLive(ctx, v.data, columns, emit)
	return v.table.conflictIfSwept(ctx, err)
}
