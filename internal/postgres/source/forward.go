package source

import (
	"context"

	"instep/internal/change"
	"instep/internal/postgres"
	"instep/internal/postgres/announce"
	"instep/internal/schema"
)

// Notice is announce.Notice.
type Notice = announce.Notice

// OldestVersion is announce.OldestVersion.
const OldestVersion = announce.OldestVersion

// Describe is announce.Describe.
func Describe(ctx context.Context, q postgres.Querier, oid uint32, version int) (change.Definition, error) {
	return announce.Describe(ctx, q, oid, version)
}

// Settle is AwaitWriters.
func (s *Source) Settle(ctx context.Context, table schema.TableID, waiting func(string)) error {
	return s.AwaitWriters(ctx, table, waiting)
}
