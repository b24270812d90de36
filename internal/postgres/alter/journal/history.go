package journal

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
)

// History remembers which files of a folder have run. Each schema has a history of its own, so that
// one folder can serve a schema for each tenant.
type History struct {
	server *session.Server
	schema string // "" until it is first needed
}

// NewHistory returns the history of the first schema in the URL's search_path, or else of public.
func NewHistory(server *session.Server) *History { return &History{server: server} }

func (h *History) findSchema(ctx context.Context) (string, error) {
	if h.schema != "" {
		return h.schema, nil
	}
	conn, err := h.server.Address.AsUser(ctx, h.server.Trace)
	if err != nil {
		return "", err
	}
	defer session.Close(conn)
	const sql = `SELECT coalesce((SELECT nullif((parse_ident(setting, false))[1], '$user') FROM pg_catalog.pg_settings
		WHERE name = 'search_path' AND source = 'client' AND setting NOT IN ('', '""') AND NOT starts_with(setting, '$user')), 'public')`
	err = conn.QueryRow(ctx, sql).Scan(&h.schema)
	return h.schema, err
}

// prefix begins the names of the domains whose comments hold the records.
func (h *History) prefix(ctx context.Context) (string, error) {
	schema, err := h.findSchema(ctx)
	return fmt.Sprintf("migration_%.6x_", sha256.Sum256([]byte(schema))), err
}

func recordName(prefix string, version migrate.Version) string {
	name := prefix + string(version)
	if len(name) > postgres.MaxName {
		return fmt.Sprintf("%s%.16x", prefix, sha256.Sum256([]byte(version)))
	}
	return name
}

func readRecords(ctx context.Context, q postgres.Querier, prefix string) ([]migrate.Record, error) {
	comments, err := readComments(ctx, q, "starts_with(t.typname, $1)", prefix)
	if err != nil {
		return nil, err
	}
	records := make([]migrate.Record, len(comments))
	for i, comment := range comments {
		if err := json.Unmarshal([]byte(comment), &records[i]); err != nil && records[i].Format <= migrate.HistoryFormat {
			return nil, fmt.Errorf("the record of a migration in the schema instep is damaged: %w", err)
		}
	}
	return records, nil
}

// Records implements migrate.History.
func (h *History) Records(ctx context.Context) ([]migrate.Record, error) {
	prefix, err := h.prefix(ctx)
	if err != nil {
		return nil, err
	}
	return readRecords(ctx, h.server.Pool, prefix)
}

// Remember implements migrate.History.
func (h *History) Remember(ctx context.Context, records ...migrate.Record) error {
	prefix, err := h.prefix(ctx)
	if err != nil {
		return err
	}
	return update(ctx, h.server, func(tx pgx.Tx) error {
		stored, err := readRecords(ctx, tx, prefix)
		if err != nil {
			return err
		}
		for _, r := range records {
			stays := func(was migrate.Record) bool {
				return was.Version == r.Version && (was.State != migrate.Begun || was.Salt != r.Salt)
			}
			if slices.ContainsFunc(stored, stays) {
				continue
			}
			name := recordName(prefix, r.Version)
			if err := ensureDomain(ctx, tx, name); err != nil {
				return err
			}
			if err := writeComment(ctx, tx, name, r); err != nil {
				return err
			}
		}
		return nil
	})
}

// OtherToolsTable implements migrate.History.
func (h *History) OtherToolsTable(ctx context.Context) (string, error) {
	schema, err := h.findSchema(ctx)
	if err != nil {
		return "", err
	}
	// Unless the URL chooses a schema, the role's own search_path may have led the other tool to any.
	const sql = `SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind = 'r' AND relname = ANY ($1) AND $2::name IN (nspname, 'public') AND pg_relation_size(c.oid) > 0 ORDER BY 1`
	tables, err := postgres.Texts(ctx, h.server.Pool, sql, migrate.OtherToolsTables, schema)
	if err != nil || len(tables) == 0 {
		return "", err
	}
	return tables[0], nil
}
