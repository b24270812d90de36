package source

import (
	"context"

	"instep/internal/schema"
)

// Settle is AwaitWriters.
func (s *Source) Settle(ctx context.Context, table schema.TableID, waiting func(string)) error {
	return s.AwaitWriters(ctx, table, waiting)
}
