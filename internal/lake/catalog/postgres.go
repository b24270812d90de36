package catalog

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"instep/internal/liveness/pgwatch"
)

// Server is the address of a catalog in Postgres.
type Server struct{ config *pgx.ConnConfig }

// ParseServer reads a postgres:// URL. Its error never quotes the URL.
func ParseServer(address string) (*Server, error) {
	scheme, rest, _ := strings.Cut(address, "://")
	scheme = strings.ToLower(scheme)
	u, urlErr := url.Parse(address)
	config, err := pgx.ParseConfig(scheme + "://" + rest)
	isPostgres := scheme == "postgres" || scheme == "postgresql"
	if urlErr != nil || err != nil || !isPostgres || strings.Contains(u.EscapedPath()+u.EscapedFragment(), "@") {
		return nil, errors.New("the catalog is not postgres://user:password@host:port/database; percent-encode @ / ? # % in the password")
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 10 * time.Second
	}
	config.RuntimeParams["application_name"] = "instep lake"
	config.RuntimeParams["default_transaction_isolation"] = "read committed"
	// A writer that freezes within a commit must not keep its successor out.
	config.RuntimeParams["idle_in_transaction_session_timeout"] = "30s"
	pgwatch.Watch(&config.Config)
	return &Server{config}, nil
}

// Open connects to the catalog of the lake at root.
func (s *Server) Open(ctx context.Context, root string, readOnly bool) (*Catalog, error) {
	config := s.config.Copy()
	if readOnly {
		config.RuntimeParams["default_transaction_read_only"] = "on"
	}
	c := &Catalog{
		readOnly: readOnly, root: root,
		listTables: "SELECT tablename FROM pg_tables WHERE schemaname = ANY (current_schemas(false))",
		lock:       "SELECT pg_advisory_xact_lock(hashtext('instep lake'))",
	}
	// The source forgets its log once a commit returns, so that commit must be on the disk.
	c.db = stdlib.OpenDB(*config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'")
		return err
	}))
	c.db.SetMaxOpenConns(2)
	if err := c.db.PingContext(ctx); err != nil {
		c.Close()
		if e, ok := errors.AsType[*pgconn.PgError](err); ok {
			err = e
		}
		return nil, fmt.Errorf("cannot connect to the catalog at %s:%d: %w", config.Host, config.Port, err)
	}
	return c, nil
}
