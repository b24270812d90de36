package lake

import (
	"context"
	"time"

	"instep/internal/lake/evolution"
	"instep/internal/lake/metadata"
	"instep/internal/schema"
)

// The old names of what has moved.
type (
	// Schema is evolution.Schema.
	Schema = evolution.Schema
	// Column is evolution.Column.
	Column = evolution.Column
	// Plan is evolution.Plan.
	Plan = evolution.Plan
	// Incompatible is evolution.Incompatible.
	Incompatible = evolution.Incompatible
	// Snapshot is metadata.Snapshot.
	Snapshot = metadata.Snapshot
	// Cause is metadata.Cause.
	Cause = metadata.Cause
	// Holders is NameHistory.
	Holders = NameHistory
)

// Holders is NameHistory.
func (l *Lake) Holders(ctx context.Context, name schema.Name) (NameHistory, error) {
	return l.NameHistory(ctx, name)
}

// Current is Table.Current.
func (w *Writer) Current() metadata.Snapshot { return w.Table.Current() }

// Owner is Table.Owner.
func (w *Writer) Owner() string { return w.Table.Owner() }

// Retention is Table.Retention.
func (w *Writer) Retention() time.Duration { return w.Table.Retention() }
