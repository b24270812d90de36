package memorydb

import (
	"context"

	"instep/internal/migrate"
)

// Agreeing is a migrate.Observer that agrees to every plan, and passes events to its function unless that is nil.
type Agreeing func(migrate.Event)

// Observe implements migrate.Observer.
func (a Agreeing) Observe(e migrate.Event) {
	if a != nil {
		a(e)
	}
}

// Confirm implements migrate.Observer.
func (Agreeing) Confirm(context.Context, *migrate.Plan) error { return nil }
