package sink

import (
	"context"

	"instep/internal/check"
	"instep/internal/clickhouse"
)

const privileges = "SELECT, INSERT, ALTER, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW"

// Check reports whether the server and the account can hold the copy.
func (s *Sink) Check(ctx context.Context) ([]check.Finding, error) {
	return s.db.CheckGrants(ctx, privileges+" ON "+clickhouse.Ident(s.db.Address.Database)+".*",
		"SELECT ON system.mutations", "SELECT ON system.processes")
}
