package source

import (
	"context"

	"instep/internal/schema"
)

// Lists implements replicate.Source.
func (s *Source) Lists(name schema.Name) bool { return s.wants(name) }

// Has implements replicate.Source. A partition is no table of its own.
func (s *Source) Has(ctx context.Context, name schema.Name) (has bool, err error) {
	err = s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p') AND NOT c.relispartition)`, name.Schema, name.Table).Scan(&has)
	return has, err
}
