package source

import (
	"context"

	"instep/internal/change"
)

// Horizon implements replicate.Source.
func (s *Source) Horizon(ctx context.Context) (func(change.Position) bool, error) {
	now, err := s.Now(ctx)
	return func(p change.Position) bool { return p.Order >= now }, err
}
