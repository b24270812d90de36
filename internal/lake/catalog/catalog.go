// Package catalog records which metadata file is each table's current one, in SQLite or Postgres.
//
// The tables iceberg_tables and iceberg_namespace_properties are laid out as Iceberg's JDBC catalog
// has them, under the catalog name instep. Those named instep_* hold the state of the copies, so that
// one transaction can move a copy's position and all of its tables.
package catalog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"modernc.org/sqlite"

	"instep/internal/liveness/pgwatch"
)

// Name is the catalog's name, which other engines must be given.
const Name = "instep"

// Catalog is a connection to a catalog. It is safe for concurrent use.
type Catalog struct {
	db       *sql.DB
	readOnly bool
	root     string // the lake's URL, if the catalog does not lie in the lake
	// listTables names the tables that exist, in this server's dialect.
	listTables string
	// lock keeps two migrations apart.
	lock    string
	scratch string // a folder to remove on closing
}

// Embedded opens the SQLite catalog in a file. Read-only, a missing file is an empty catalog.
func Embedded(ctx context.Context, path string, readOnly bool) (*Catalog, error) {
	c := &Catalog{readOnly: readOnly, listTables: "SELECT name FROM sqlite_schema", lock: "SELECT 1"}
	// With a write-ahead log, even a reader would write: it makes the log's index.
	options := "_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=synchronous(EXTRA)"
	if readOnly {
		options = "mode=ro&_pragma=busy_timeout(30000)"
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			options = "mode=memory"
		}
	}
	err := c.openFile(ctx, path, options)
	const readOnlyRollback = 776
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code() == readOnlyRollback {
		err = c.openRolledBack(ctx, path)
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("cannot open the catalog %s: %w", path, err)
	}
	return c, nil
}

func (c *Catalog) openFile(ctx context.Context, path, options string) (err error) {
	c.db, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: options}).String())
	if err != nil {
		return err
	}
	c.db.SetMaxOpenConns(1)
	_, err = c.tables(ctx, c.db)
	return err
}

// openRolledBack reads a catalog whose writer was killed within a commit. Undoing that commit is a
// write, so it is done in a copy. The journal is copied first: it undoes the commit even if another
// process has done so by the time the database is copied.
func (c *Catalog) openRolledBack(ctx context.Context, path string) (err error) {
	c.db.Close()
	c.scratch, err = os.MkdirTemp("", "instep-")
	if err != nil {
		return err
	}
	copied := filepath.Join(c.scratch, "catalog.db")
	if err := errors.Join(copyFile(path+"-journal", copied+"-journal"), copyFile(path, copied)); err != nil {
		return err
	}
	return c.openFile(ctx, copied, "")
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// Server is the address of a catalog in Postgres.
type Server struct{ config *pgx.ConnConfig }

// ParseServer reads a postgres:// URL. Its error never quotes the URL.
func ParseServer(address string) (*Server, error) {
	scheme, rest, _ := strings.Cut(address, "://")
	scheme = strings.ToLower(scheme)
	u, urlErr := url.Parse(address)
	config, err := pgx.ParseConfig(scheme + "://" + rest)
	if urlErr != nil || err != nil || scheme != "postgres" && scheme != "postgresql" || strings.Contains(u.EscapedPath()+u.EscapedFragment(), "@") {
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

// Close ends the connection.
func (c *Catalog) Close() {
	if c.db != nil {
		c.db.Close()
	}
	if c.scratch != "" {
		os.RemoveAll(c.scratch)
	}
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// query returns rows of text.
func query(ctx context.Context, q querier, text string, args ...any) (result [][]string, err error) {
	rows, err := q.QueryContext(ctx, text, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	for rows.Next() {
		row, into := make([]string, len(columns)), make([]any, len(columns))
		for i := range row {
			into[i] = &row[i]
		}
		if err := rows.Scan(into...); err != nil {
			return nil, err
		}
		result = append(result, row)
	}
	return result, rows.Err()
}

func (c *Catalog) tables(ctx context.Context, q querier) (map[string]bool, error) {
	rows, err := query(ctx, q, c.listTables)
	names := map[string]bool{}
	for _, row := range rows {
		names[row[0]] = true
	}
	return names, err
}
