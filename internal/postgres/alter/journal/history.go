package journal

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/session"
	"instep/internal/schema"
)

// History remembers which files of a folder have run. Each schema has a history of its own, so that
// one folder can serve a schema for each tenant.
type History struct {
	server *session.Server
	schema string    // "" until it is first needed
	lock   *toolLock // nil until it is taken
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

// prefix begins the names of the domains whose comments hold the records. The schema must have been found.
func (h *History) prefix() string {
	return fmt.Sprintf("migration_%.6x_", sha256.Sum256([]byte(h.schema)))
}

func recordName(prefix string, version history.Version) string {
	name := prefix + string(version)
	if len(name) > postgres.MaxName {
		return fmt.Sprintf("%s%.16x", prefix, sha256.Sum256([]byte(version)))
	}
	return name
}

func readRecords(ctx context.Context, q postgres.Querier, prefix string) ([]history.Record, error) {
	comments, err := readComments(ctx, q, "starts_with(t.typname, $1)", prefix)
	if err != nil {
		return nil, err
	}
	records := make([]history.Record, len(comments))
	for i, comment := range comments {
		if err := json.Unmarshal([]byte(comment), &records[i]); err != nil && records[i].Format <= history.Format {
			return nil, fmt.Errorf("the record of a migration in the schema instep is damaged: %w", err)
		}
	}
	return records, nil
}

// Records implements history.Store.
func (h *History) Records(ctx context.Context) ([]history.Record, error) {
	if _, err := h.findSchema(ctx); err != nil {
		return nil, err
	}
	return readRecords(ctx, h.server.Pool, h.prefix())
}

// Write implements history.Store.
func (h *History) Write(ctx context.Context, change history.Change) error {
	if _, err := h.findSchema(ctx); err != nil {
		return err
	}
	return update(ctx, h.server, func(tx pgx.Tx) error {
		records, err := readRecords(ctx, tx, h.prefix())
		if err != nil {
			return err
		}
		stored := map[history.Version]history.Record{}
		for _, r := range records {
			stored[r.Version] = r
		}
		for _, r := range change.Forget {
			if was, found := stored[r.Version]; !found || was.Salt != r.Salt {
				continue
			}
			delete(stored, r.Version)
			if err := postgres.ExecAll(ctx, tx, h.ForgetSQL(r)); err != nil {
				return err
			}
		}
		for _, r := range change.Remember {
			if was, found := stored[r.Version]; found && (was == r || !r.Replaces(was)) {
				continue
			}
			name := recordName(h.prefix(), r.Version)
			if err := ensureDomain(ctx, tx, name); err != nil {
				return err
			}
			if err := writeComment(ctx, tx, name, r); err != nil {
				return err
			}
		}
		return postgres.ExecAll(ctx, tx, change.ToolSQL...)
	})
}

// Place implements history.Store.
func (h *History) Place() string { return "the schema " + postgres.JournalSchema }

// ForgetSQL implements history.Store.
func (h *History) ForgetSQL(r history.Record) string {
	return "DROP DOMAIN " + domain(recordName(h.prefix(), r.Version))
}

// OtherToolsTables implements history.Store.
func (h *History) OtherToolsTables(ctx context.Context) ([]schema.Name, error) {
	chosen, err := h.findSchema(ctx)
	if err != nil {
		return nil, err
	}
	// Unless the URL chooses a schema, the role's own search_path may have led the other tool to any.
	const sql = `SELECT nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relkind = 'r' AND relname = ANY ($1) AND $2::name IN (nspname, 'public') AND pg_relation_size(c.oid) > 0 ORDER BY 1, 2`
	return readNames(ctx, h.server.Pool, sql, migrate.OtherToolsTables, chosen)
}

func readNames(ctx context.Context, q postgres.Querier, sql string, args ...any) ([]schema.Name, error) {
	rows, _ := q.Query(ctx, sql, args...) // CollectRows has the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[schema.Name])
}

// Close gives up another tool's lock, if it has been taken.
func (h *History) Close() { h.lock.release() }
