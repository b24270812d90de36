package sink

import (
	"context"

	"instep/internal/check"
	"instep/internal/clickhouse"
)

const privileges = "SELECT, INSERT, ALTER, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW"

// Check reports whether the server and the account can hold the copy.
func (s *Sink) Check(ctx context.Context) ([]check.Finding, error) {
	placement, err := s.checkPlacement(ctx)
	if err != nil {
		return nil, err
	}
	grants, err := s.db.CheckGrants(ctx, privileges+" ON "+clickhouse.Ident(s.db.Address.Database)+".*",
		"SELECT ON system.mutations", "SELECT ON system.processes")
	return append(grants, placement), err
}

// checkPlacement looks for the set-ups in which the copy's tables would be on several servers.
func (s *Sink) checkPlacement(ctx context.Context) (check.Finding, error) {
	f := check.Finding{Name: "the copy is on one server"}
	cloud, err := s.db.IsCloud(ctx)
	if cloud {
		f.Problem = clickhouse.ErrCloud.Error()
		f.Advice = "keep the copy on a server of your own, or in a lake, which ClickHouse reads with its Iceberg engine"
	}
	if cloud || err != nil {
		return f, err
	}
	database := s.db.Address.Database
	replicated, err := s.db.Strings(ctx, "SELECT name FROM system.databases WHERE engine = 'Replicated' AND name = "+clickhouse.Literal(database))
	if len(replicated) > 0 {
		f.Problem = database + " is a Replicated database, whose other replicas would show the copy's tables without their rows"
		f.Advice = "name a database that does not exist yet, and give each server a copy of its own"
	}
	return f, err
}
