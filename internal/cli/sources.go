package cli

import (
	"context"
	"fmt"

	"instep/internal/config"
	"instep/internal/postgres"
	pgsource "instep/internal/postgres/source"
)

// sourceOf chooses the engine that reads a pipeline's source for one copy.
func (a *app) sourceOf(file *config.Pipeline, copyName string, threads int) (func(context.Context) (sourceEngine, error), error) {
	if scheme := file.Source.Scheme; scheme != "postgres" && scheme != "postgresql" {
		return nil, fmt.Errorf("%s: a %s:// source is not supported; this instep copies from postgres://", file.SourceAt, scheme)
	}
	address, err := postgres.ParseAddress(file.Source.Address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.SourceAt, err)
	}
	return func(ctx context.Context) (sourceEngine, error) {
		return pgsource.Open(ctx, pgsource.Config{
			Address: address, Pipeline: file.Name, Copy: copyName, Patterns: file.Tables, Publications: file.Publications, Threads: threads, Trace: a.trace(),
		})
	}, nil
}
