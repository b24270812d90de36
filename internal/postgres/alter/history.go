package alter

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
)

// historySchema is the first schema of the URL's search_path, or else public. Each has a history of
// its own, so that one folder can serve a schema for each tenant.
func (s *Server) historySchema(ctx context.Context) (string, error) {
	if s.migrated != "" {
		return s.migrated, nil
	}
	conn, err := s.Address.AsUser(ctx, s.Trace)
	if err != nil {
		return "", err
	}
	defer closeConn(conn)
	err = conn.QueryRow(ctx, `SELECT coalesce((SELECT nullif((parse_ident(setting, false))[1], '$user') FROM pg_catalog.pg_settings
		WHERE name = 'search_path' AND source = 'client' AND setting NOT IN ('', '""') AND NOT starts_with(setting, '$user')), 'public')`).Scan(&s.migrated)
	return s.migrated, err
}

// recordPrefix begins the names of the domains whose comments hold the records, as others hold runs.
func (s *Server) recordPrefix(ctx context.Context) (string, error) {
	schema, err := s.historySchema(ctx)
	return fmt.Sprintf("migration_%.6x_", sha256.Sum256([]byte(schema))), err
}

func readRecords(ctx context.Context, q postgres.Querier, prefix string) ([]migrate.Record, error) {
	comments, err := readComments(ctx, q, "starts_with(t.typname, $1)", prefix)
	records := make([]migrate.Record, len(comments))
	for i, comment := range comments {
		if err := json.Unmarshal([]byte(comment), &records[i]); err != nil && records[i].Format <= migrate.HistoryFormat {
			return nil, fmt.Errorf("the record of a migration in the schema instep is damaged: %w", err)
		}
	}
	return records, err
}

// Records implements migrate.History.
func (s *Server) Records(ctx context.Context) ([]migrate.Record, error) {
	prefix, err := s.recordPrefix(ctx)
	if err != nil {
		return nil, err
	}
	return readRecords(ctx, s.pool, prefix)
}

// Remember implements migrate.History.
func (s *Server) Remember(ctx context.Context, records ...migrate.Record) error {
	prefix, err := s.recordPrefix(ctx)
	if err != nil {
		return err
	}
	return s.inJournal(ctx, func(tx pgx.Tx) error {
		stored, err := readRecords(ctx, tx, prefix)
		for _, r := range records {
			if err != nil || slices.ContainsFunc(stored, func(was migrate.Record) bool {
				return was.Version == r.Version && (was.State != migrate.Begun || was.Salt != r.Salt)
			}) {
				continue
			}
			name := prefix + string(r.Version)
			if len(name) > postgres.MaxName {
				name = fmt.Sprintf("%s%.16x", prefix, sha256.Sum256([]byte(r.Version)))
			}
			err = ensureDomain(ctx, tx, name)
			if err == nil {
				err = writeComment(ctx, tx, name, r)
			}
		}
		return err
	})
}

// Rival implements migrate.History.
func (s *Server) Rival(ctx context.Context) (string, error) {
	schema, err := s.historySchema(ctx)
	if err != nil {
		return "", err
	}
	// Unless the URL chooses a schema, the role's own search_path may have led the other tool to any.
	tables, err := postgres.Texts(ctx, s.pool, `SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind = 'r' AND relname = ANY ($1) AND $2::name IN (nspname, 'public') AND pg_relation_size(c.oid) > 0 ORDER BY 1`, migrate.RivalTables, schema)
	return append(tables, "")[0], err
}

// SessionReset implements migrate.History.
func (s *Server) SessionReset(context.Context) (string, error) { return "RESET ALL; RESET ROLE", nil }
