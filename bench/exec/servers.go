package main

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"instep/internal/testdb"
)

const database = "bench"

// server has default durability.
type server struct {
	name  string
	url   string // of the database
	admin *sql.DB
	open  func(database string) (*sql.DB, error)
	close func()
	// drop removes the database, and whatever instep knows of it.
	drop string
	// table makes the table t, and widen rebuilds it.
	table func(rows int) []string
	widen string
}

func startServer(ctx context.Context, name string) (*server, error) {
	switch name {
	case "postgres":
		return startPostgres(ctx)
	case "mysql":
		return startMySQL(ctx)
	}
	return nil, fmt.Errorf("-servers takes postgres and mysql, and not %q", name)
}

func startPostgres(ctx context.Context) (*server, error) {
	p, err := testdb.StartPostgres(ctx, "18", "shared_buffers=2GB", "max_wal_size=16GB", "checkpoint_timeout=1h")
	if err != nil {
		return nil, err
	}
	return &server{
		name:  "Postgres",
		url:   strings.Replace(p.URL(database), "postgres:", "postgresql:", 1),
		admin: p.DB,
		open:  p.Open,
		close: p.Close,
		drop:  "DROP DATABASE IF EXISTS " + database + " WITH (FORCE)",
		table: func(rows int) []string {
			return []string{
				fmt.Sprintf("CREATE TABLE t AS SELECT i AS id, (random() * %d)::int AS k, md5(i::text) AS c, repeat('-', 60) AS pad FROM generate_series(1, %[1]d) i", rows),
				"ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ON t (k); CREATE INDEX ON t (c)",
				"VACUUM ANALYZE t",
				"CHECKPOINT",
			}
		},
		widen: "ALTER TABLE t ALTER k TYPE bigint",
	}, nil
}

func startMySQL(ctx context.Context) (*server, error) {
	m, err := testdb.StartMySQL(ctx, "--innodb-buffer-pool-size=2G", "--loose-innodb-redo-log-capacity=2G", "--cte-max-recursion-depth=4294967295")
	if err != nil {
		return nil, err
	}
	return &server{
		name:  "MySQL",
		url:   m.URL(database),
		admin: m.DB,
		open:  m.Open,
		close: m.Close,
		drop:  "DROP DATABASE IF EXISTS " + database + "; DROP DATABASE IF EXISTS instep",
		table: func(rows int) []string {
			return []string{
				"CREATE TABLE t (id INT PRIMARY KEY, k INT NOT NULL, c CHAR(32) NOT NULL, pad CHAR(60) NOT NULL)",
				fmt.Sprintf(`INSERT INTO t WITH RECURSIVE numbers (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < %d)
					SELECT i, RAND() * %[1]d, MD5(i), REPEAT('-', 60) FROM numbers`, rows),
				"ALTER TABLE t ADD INDEX (k), ADD INDEX (c)",
				"ANALYZE TABLE t",
			}
		},
		widen: "ALTER TABLE t MODIFY k BIGINT NOT NULL",
	}, nil
}

// newDatabase replaces the database with an empty one.
func (s *server) newDatabase(ctx context.Context) (*sql.DB, error) {
	for _, statement := range []string{s.drop, "CREATE DATABASE " + database} {
		if _, err := s.admin.ExecContext(ctx, statement); err != nil {
			return nil, err
		}
	}
	return s.open(database)
}
